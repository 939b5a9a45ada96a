//! A request that the scripted model received, with accessors that work for every wire API.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::Value;

pub(crate) const WIRES: [&str; 3] = ["responses", "chat", "messages"];

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

/// One piece of a request's history.
#[derive(Debug)]
pub(crate) enum Entry {
    Text(String),
    Call { id: String },
    Result { id: String, text: String },
}

impl Request {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub(crate) fn has(&self, text: &str) -> bool {
        self.body.contains(text)
    }

    pub(crate) fn offers(&self, tool: &str) -> bool {
        let is_match = |spec: &Value| spec.get("function").unwrap_or(spec)["name"] == tool;
        self.json()["tools"].as_array().is_some_and(|specs| specs.iter().any(is_match))
    }

    /// Returns the text of each call's result, in order.
    pub(crate) fn results(&self) -> Vec<String> {
        let text = |entry| if let Entry::Result { text, .. } = entry { Some(text) } else { None };
        self.history().into_iter().filter_map(text).collect()
    }

    /// Returns the text after the last result, which is where a Step says what has changed.
    pub(crate) fn news(&self) -> String {
        let text = |entry| if let Entry::Text(text) = entry { Some(text) } else { None };
        self.history().into_iter().rev().map_while(text).collect()
    }

    pub(crate) fn history(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        self.items().iter().for_each(|item| collect(item, &mut entries));
        entries
    }

    /// Asserts what providers demand: each call has exactly one result right after it, and no id is used
    /// twice.
    #[track_caller]
    pub(crate) fn assert_well_formed(&self) {
        let (mut open, mut seen) = (VecDeque::new(), BTreeSet::new());
        for entry in self.history() {
            let is_in_order = match entry {
                Entry::Text(_) => open.is_empty(),
                Entry::Call { id } => {
                    open.push_back(id.clone());
                    seen.insert(id)
                }
                Entry::Result { id, .. } => open.pop_front() == Some(id),
            };
            assert!(is_in_order, "{:#?}", self.history());
        }
        assert!(open.is_empty(), "{open:?} have no result");
        if self.path.ends_with("/messages") {
            let items = self.items();
            assert_eq!([&items[0]["role"], &items[items.len() - 1]["role"]], ["user"; 2]);
            assert!(items.iter().all(|item| item["content"] != Value::Array(Vec::new())));
        }
    }

    fn items(&self) -> Vec<Value> {
        let json = self.json();
        json.get("input").unwrap_or(&json["messages"]).as_array().unwrap().clone()
    }
}

fn collect(item: &Value, entries: &mut Vec<Entry>) {
    let field = |names: &[&str]| names.iter().find_map(|name| item.get(name));
    let id = field(&["call_id", "tool_call_id", "tool_use_id", "id"]).map(text);
    match (id, field(&["output", "content"])) {
        (Some(id), _) if field(&["name", "function"]).is_some() => entries.push(Entry::Call { id }),
        (Some(id), Some(output)) if item["role"] != "assistant" => {
            // An update about the world may have been added to the end of the result.
            let text = text(output);
            let (text, news) = text.split_at(text.find("\n\n<world ").unwrap_or(text.len()));
            entries.push(Entry::Result { id, text: text.to_owned() });
            entries.extend((!news.is_empty()).then(|| Entry::Text(news.trim_start().to_owned())));
        }
        (_, Some(Value::Array(blocks))) => blocks.iter().for_each(|it| collect(it, entries)),
        (_, content) => entries.push(Entry::Text(text(content.unwrap_or(item)))),
    }
    item["tool_calls"].as_array().into_iter().flatten().for_each(|it| collect(it, entries));
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).collect(),
        block => block["text"].as_str().unwrap_or_default().to_owned(),
    }
}
