//! Encodes requests for Ollama's own API.
//!
//! Ollama also speaks the three wires, but they cannot ask for a context window. A prompt that is
//! longer than the default window would be cut without an error.

mod decode;
pub(crate) mod extra_body;

use serde_json::{Value, json};
use turn_core::Head;

use super::function_tool::Tool;
use crate::{
    codec::{Codec, Decoder},
    profile::Profile,
    request::{
        Field, Target,
        json::{List, Object},
        message::{
            self, AssistantPart, CallResult, Message, SystemMessages, UserPart, WireRules, is_blank,
        },
    },
};

pub(crate) struct Ollama;

impl Codec for Ollama {
    fn path(&self) -> &'static str {
        "/api/chat"
    }

    fn rules(&self) -> WireRules {
        WireRules {
            images_in_results: true,
            flags_errors: false,
            system_messages: SystemMessages::Anywhere,
        }
    }

    fn base_options(&self, _: &Profile) -> Vec<(&'static str, Value)> {
        // The first would cut the prompt before the reply, and the second during it.
        vec![("truncate", false.into()), ("shift", false.into())]
    }

    fn answer_schema(&self, schema: &Value) -> Option<Field> {
        Some(("format", schema.clone()))
    }

    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>) {
        let schema = head.answer_schema.and_then(|schema| self.answer_schema(schema));
        let mut body = Object::open(out, &target.options(head, schema));
        if !head.tools.is_empty() {
            body.field("tools", &head.tools.iter().map(Tool::new).collect::<Vec<_>>());
        }
        let system = (!is_blank(head.system)).then(|| system_message(head.system));
        body.open_list("messages", system.as_slice());
    }

    fn messages(&self, _: &Target, messages: &[Message<'_>], list: &mut List<'_>) {
        for message in messages {
            match message {
                Message::System(text) => list.push(&system_message(text)),
                Message::User(parts) => list.push(&user_message(parts)),
                Message::Assistant(parts) => list.push(&assistant_message(parts)),
                Message::Results(results) => {
                    for result in results {
                        list.push(&tool_message(result));
                    }
                }
            }
        }
    }

    fn decoder(&self, _: &Target) -> Box<dyn Decoder> {
        Box::<decode::OllamaDecoder>::default()
    }
}

fn system_message(text: &str) -> Value {
    json!({ "role": "system", "content": text })
}

fn user_message(parts: &[UserPart<'_>]) -> Value {
    let images = parts.iter().filter_map(|part| match part {
        UserPart::Image(image) => Some(image.data),
        _ => None,
    });
    let images: Value = images.collect();
    json!({ "role": "user", "content": message::user_text(parts), "images": images })
}

fn assistant_message(parts: &[AssistantPart<'_>]) -> Value {
    let thinking = parts.iter().filter_map(|part| match part {
        AssistantPart::Reasoning { text, .. } => Some(*text),
        _ => None,
    });
    let calls = message::calls(parts).map(|call| {
        let arguments = serde_json::from_str::<Value>(&call.arguments).ok();
        json!({ "id": call.id, "function": { "name": call.name, "arguments": arguments } })
    });
    json!({
        "role": "assistant",
        "content": message::assistant_text(parts),
        "thinking": thinking.collect::<String>(),
        "tool_calls": calls.collect::<Value>(),
    })
}

fn tool_message(result: &CallResult<'_>) -> Value {
    json!({
        "role": "tool",
        "tool_call_id": result.call_id,
        "tool_name": result.tool_name,
        "content": result.text,
        "images": result.images.iter().map(|image| image.data).collect::<Value>(),
    })
}
