//! Ollama's own API. Its other three cannot ask for a window, and cut a longer prompt in silence.

mod decode;

use serde_json::{Map, Value, json};
use turn_core::{Attachment, Capabilities, Head, Item, Part, Reply, ToolResult};

use super::{
    codec::{Codec, Decoder, Placed, Settings},
    function_tool::Tool,
    json::List,
    legal::{self, Attached, Output},
};

/// The keys that the other APIs take at the top, and Ollama's own under `options`.
const SAMPLING: [&str; 6] =
    ["frequency_penalty", "presence_penalty", "seed", "temperature", "top_k", "top_p"];

pub(super) struct Ollama;

impl Codec for Ollama {
    fn path(&self) -> &'static str {
        "/api/chat"
    }

    fn options(&self, _: &Capabilities) -> Vec<(&'static str, Value)> {
        // The first would cut the prompt before the reply, and the second during it.
        vec![("truncate", false.into()), ("shift", false.into())]
    }

    fn effort(&self, effort: &str) -> Placed {
        (&["think"], think(&effort.into()))
    }

    fn answer_schema(&self, schema: &Value) -> Option<Placed> {
        Some((&["format"], schema.clone()))
    }

    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let mut body = settings.open(Head { cache_key: None, ..head }, out);
        if !head.tools.is_empty() {
            body.field("tools", &head.tools.iter().map(Tool::new).collect::<Vec<_>>());
        }
        body.open_messages(head.system, None);
    }

    fn item(&self, settings: &Settings, item: &Item, list: &mut List<'_>) {
        if let Some(content) = legal::user_text(item) {
            list.push(&json!({ "role": "user", "content": content }));
        } else if let Item::Reply(reply) = item {
            push_reply(settings, reply, list);
        } else if let Item::Results(results) = item {
            for result in results {
                push_result(settings, result, list);
            }
        } else if let Item::Attachments(files) = item {
            push_files(settings, files, list);
        }
    }

    fn decoder(&self, _: &Settings) -> Box<dyn Decoder> {
        Box::<decode::Lines>::default()
    }
}

/// An extra body that was written for one of the other APIs, in the keys of this one.
pub(super) fn translated(extra_body: &Map<String, Value>, window: usize) -> Map<String, Value> {
    let mut options =
        extra_body.get("options").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut body = Map::new();
    for (key, value) in extra_body.clone() {
        let (map, key, value) = match &*key {
            key if SAMPLING.contains(&key) => (&mut options, key, value),
            "max_tokens" | "max_completion_tokens" | "max_output_tokens" => {
                (&mut options, "num_predict", value)
            }
            "stop" | "stop_sequences" if value.is_string() => {
                (&mut options, "stop", json!([value]))
            }
            "stop" | "stop_sequences" => (&mut options, "stop", value),
            "reasoning_effort" => (&mut body, "think", think(&value)),
            "reasoning" => (&mut body, "think", think(&value["effort"])),
            "thinking" => (&mut body, "think", (value["type"] != "disabled").into()),
            "response_format" => (&mut body, "format", format(&value)),
            "text" => (&mut body, "format", format(&value["format"])),
            key => (&mut body, key, value),
        };
        map.extend((!value.is_null()).then(|| (key.to_owned(), value)));
    }
    options.insert("num_ctx".to_owned(), window.into());
    body.insert("options".to_owned(), options.into());
    body
}

fn think(effort: &Value) -> Value {
    if effort == "none" { false.into() } else { effort.clone() }
}

fn format(format: &Value) -> Value {
    match format["type"].as_str() {
        Some("json_object") => "json".into(),
        _ => format.get("json_schema").unwrap_or(format)["schema"].clone(),
    }
}

fn push_reply(settings: &Settings, reply: &Reply, list: &mut List<'_>) {
    let thinking = legal::parts(reply).filter_map(|part| match part {
        Part::Reasoning { text, native } => settings.own(native).map(|_| text.as_str()),
        _ => None,
    });
    let calls = reply.calls().map(|call| {
        let arguments = serde_json::from_str::<Value>(&legal::arguments(&call.arguments)).ok();
        json!({ "id": call.id, "function": { "name": call.name, "arguments": arguments } })
    });
    if legal::parts(reply).next().is_some() {
        list.push(&json!({
            "role": "assistant",
            "content": reply.to_text(),
            "thinking": thinking.collect::<String>(),
            "tool_calls": calls.collect::<Value>(),
        }));
    }
}

fn push_files(settings: &Settings, files: &[Attachment], list: &mut List<'_>) {
    let (mut lines, mut images) = (Vec::new(), Vec::new());
    for attached in legal::attached(files, &settings.capabilities) {
        match attached {
            Attached::Text(text) => lines.push(text),
            Attached::Image(image) => images.push(image.data),
            Attached::Pdf { .. } => {}
        }
    }
    list.push(&json!({ "role": "user", "content": lines.join("\n"), "images": images }));
}

fn push_result(settings: &Settings, result: &ToolResult, list: &mut List<'_>) {
    let Output { text, images } =
        Output::with_error_in_text(&result.output, settings.capabilities.images);
    let images: Value = images.iter().map(|image| image.data).collect();
    list.push(&json!({ "role": "tool", "tool_call_id": result.call_id, "content": text, "images": images }));
}
