//! A hosted provider as far as its cache and its tools go: what it derives from a request's JSON.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};
use turnstep::{
    Capabilities, Delta, HttpModel, Model, ModelError, Native, Part, Piece, Provider, Reply,
    Request, ToolAppender, Wire, async_trait, testing::ScriptedModel,
};

/// The wires that can append changes to the tools, each with a model that takes them.
pub(crate) const APPENDING: [(Wire, &str); 2] =
    [(Wire::Responses, "gpt-6.1-sol"), (Wire::Messages, "claude-opus-5-5")];

/// Encodes as a real model does, and answers from a script unless it has an objection.
#[derive(Clone)]
pub(crate) struct Hosted {
    wire: HttpModel,
    script: ScriptedModel,
    objection: fn(&Body) -> Option<ModelError>,
    bodies: Arc<Mutex<Vec<Body>>>,
}

impl Hosted {
    pub(crate) fn new((wire, name): (Wire, &str), script: ScriptedModel) -> Self {
        let wire = Provider::new(wire, "http://127.0.0.1:1").model(name).unwrap();
        Self { wire, script, objection: |_| None, bodies: Arc::default() }
    }

    pub(crate) fn searching((wire, name): (Wire, &str), script: ScriptedModel) -> Self {
        let provider = Provider::new(wire, "http://127.0.0.1:1").web_search(true);
        Self { wire: provider.model(name).unwrap(), ..Self::new((wire, name), script) }
    }

    pub(crate) fn refusing(self, objection: fn(&Body) -> Option<ModelError>) -> Self {
        Self { objection, ..self }
    }

    /// Every request so far, refused ones included.
    pub(crate) fn bodies(&self) -> Vec<Body> {
        self.bodies.lock().clone()
    }
}

#[async_trait]
impl Model for Hosted {
    fn name(&self) -> &str {
        self.wire.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.wire.capabilities()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.wire.encode(piece, out);
    }

    fn tool_appender(&self) -> Option<&dyn ToolAppender> {
        self.wire.tool_appender()
    }

    fn takes_answer_schema(&self, schema: &Value) -> bool {
        self.wire.takes_answer_schema(schema)
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let body = Body(String::from_utf8(request.to_vec()).unwrap());
        let objection = (self.objection)(&body);
        self.bodies.lock().push(body);
        let nothing = Request::encode(&self.script, Default::default(), &[]);
        objection.map_or(Ok(()), Err)?;
        self.script.send(&nothing, on_delta).await
    }
}

/// Puts signed thinking before a reply, which goes back only to Claude.
pub(crate) fn after_thought(mut reply: Reply) -> Reply {
    let data = json!({ "type": "thinking", "thinking": "Hm.", "signature": "SEALED" });
    let native = Some(Native::new("messages/claude-opus-5-5", data));
    reply.parts.insert(0, Part::Reasoning { text: "Hm.".to_owned(), native });
    reply
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Body(pub(crate) String);

impl Body {
    /// Keys are sorted, since their order depends on the features of `serde_json`.
    pub(crate) fn json(&self) -> Value {
        let mut json: Value = serde_json::from_str(&self.0).unwrap();
        json.sort_all_objects();
        json
    }

    /// The marker that the request's world blocks have.
    pub(crate) fn marker(&self) -> &str {
        let (_, rest) = self.0.split_once(r#"marker=\""#).unwrap();
        rest.split_once('\\').unwrap().0
    }

    pub(crate) fn items(&self) -> Vec<Value> {
        let mut json = self.json();
        let key = if json["input"].is_array() { "input" } else { "messages" };
        serde_json::from_value(json[key].take()).unwrap()
    }

    /// Whether a cache that `earlier` filled serves all of it. Marks are no part of the prompt.
    pub(crate) fn extends(&self, earlier: &Self) -> bool {
        let prompt = |body: &Self| {
            let bare = Self(body.0.replace(r#","cache_control":{"type":"ephemeral"}"#, ""));
            let json = bare.json();
            let head = ["model", "tools", "system", "instructions"].map(|key| json[key].clone());
            [head.to_vec(), bare.items()].concat()
        };
        prompt(self).starts_with(&prompt(earlier))
    }

    /// The description of each tool that the model can call, by its name.
    pub(crate) fn tools(&self) -> BTreeMap<String, String> {
        let (json, items, mut tools) = (self.json(), self.items(), BTreeMap::new());
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let entry = |tool: &Value| (text(&tool["name"]), text(&tool["description"]));
        let loaded = list(&json["tools"]).into_iter().filter(|it| it["defer_loading"] != true);
        tools.extend(loaded.map(|it| entry(it.get("function").unwrap_or(&it))));
        for (place, item) in items.iter().enumerate() {
            if item["type"] == "additional_tools" {
                assert!(json.get("tools").is_none(), "no item can redefine a top-level tool");
                tools.extend(list(&item["tools"]).iter().map(entry));
            }
            if item["role"] == "system" && place > 0 {
                assert_eq!(items[place - 1]["role"], "user");
                assert!(items.get(place + 1).is_none_or(|next| next["role"] == "assistant"));
                for block in list(&item["content"]) {
                    if block["type"] == "tool_addition" {
                        tools.extend([entry(&block["tool"]["definition"])]);
                    } else if block["type"] == "tool_removal" {
                        tools.remove(&text(&block["tool"]["name"])).unwrap();
                    }
                }
            }
        }
        if let Some(choice) = json.get("tool_choice") {
            let allowed: Vec<_> =
                list(&choice["tools"]).iter().map(|it| text(&it["name"])).collect();
            assert!(allowed.iter().all(|name| tools.contains_key(name)));
            tools.retain(|name, _| allowed.contains(name));
        }
        assert!(self.0.matches("cache_control").count() <= 4);
        tools
    }

    /// Returns those of the [`tools`](Self::tools) that come from the bank.
    pub(crate) fn bank_tools(&self) -> BTreeMap<String, String> {
        self.tools().into_iter().filter(|(name, _)| name.starts_with("mcp__bank")).collect()
    }
}
