//! Encodes requests for OpenAI's Chat Completions, which most compatible servers also speak.

mod calls;
mod decode;
mod reasoning;

use serde::Serialize;
use serde_json::{Map, Value, json};
use turn_core::Head;

use super::function_tool::Tool;
use crate::{
    codec::{Codec, Decoder},
    profile::Profile,
    request::{
        Field, Target, answer_schema,
        json::{List, Object},
        message::{self, AssistantPart, Message, SystemMessages, UserPart, WireRules, is_blank},
    },
};

pub(super) struct Chat;

impl Codec for Chat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn rules(&self) -> WireRules {
        WireRules {
            images_in_results: false,
            flags_errors: false,
            system_messages: SystemMessages::Anywhere,
        }
    }

    fn base_options(&self, profile: &Profile) -> Vec<(&'static str, Value)> {
        let mut options = Vec::new();
        if profile.stream_options {
            options.push(("stream_options", json!({ "include_usage": true })));
        }
        if !profile.parallel_calls {
            options.push(("parallel_tool_calls", false.into()));
        }
        options
    }

    fn answer_schema(&self, schema: &Value) -> Option<Field> {
        let format = answer_schema::for_openai(schema);
        Some(("response_format", json!({ "type": "json_schema", "json_schema": format })))
    }

    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>) {
        let schema = head.answer_schema.and_then(|schema| self.answer_schema(schema));
        let mut body = Object::open(out, &target.options(head, schema));
        if !head.tools.is_empty() {
            body.field("tools", &head.tools.iter().map(Tool::new).collect::<Vec<_>>());
        }
        // Only a content part can carry a cache mark.
        let content = match target.cache_mark() {
            Some(mark) => json!([{ "type": "text", "text": head.system, "cache_control": mark }]),
            None => head.system.into(),
        };
        let system = (!is_blank(head.system)).then_some(ChatMessage::System { content });
        body.open_list("messages", system.as_slice());
    }

    fn messages(&self, target: &Target, messages: &[Message<'_>], list: &mut List<'_>) {
        for message in messages {
            match message {
                Message::System(text) => {
                    list.push(&ChatMessage::System { content: (*text).into() })
                }
                Message::User(parts) => {
                    list.push(&ChatMessage::User { content: UserContent::new(parts) })
                }
                Message::Assistant(parts) => list.push(&assistant_message(target, parts)),
                Message::Results(results) => {
                    for result in results {
                        list.push(&ChatMessage::Tool {
                            tool_call_id: &result.call_id,
                            content: &result.text,
                        });
                    }
                }
            }
        }
    }

    fn decoder(&self, _: &Target) -> Box<dyn Decoder> {
        Box::<decode::ChatDecoder>::default()
    }
}

fn assistant_message<'a>(target: &Target, parts: &'a [AssistantPart<'_>]) -> ChatMessage<'a> {
    let tool_calls = message::calls(parts).map(|call| Call {
        id: &call.id,
        function: Function { name: &call.name, arguments: &call.arguments },
        extra_content: call.signature.as_deref(),
    });
    ChatMessage::Assistant {
        content: Some(message::assistant_text(parts)).filter(|text| !text.is_empty()),
        reasoning: reasoning::fields(target, parts),
        tool_calls: tool_calls.collect(),
    }
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage<'a> {
    System {
        content: Value,
    },
    User {
        content: UserContent<'a>,
    },
    Assistant {
        content: Option<String>,
        #[serde(flatten)]
        reasoning: Map<String, Value>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

/// Some servers and chat templates accept only a string, so parts are used only for files.
#[derive(Serialize)]
#[serde(untagged)]
enum UserContent<'a> {
    Text(String),
    Parts(Vec<ContentPart<'a>>),
}

impl<'a> UserContent<'a> {
    fn new(parts: &'a [UserPart<'_>]) -> Self {
        if parts.iter().all(|part| matches!(part, UserPart::Text(_))) {
            return Self::Text(message::user_text(parts));
        }
        let parts = parts.iter().map(|part| match part {
            UserPart::Text(text) => ContentPart::Text { text },
            UserPart::Image(image) => {
                ContentPart::ImageUrl { image_url: ImageUrl { url: image.to_data_url() } }
            }
            UserPart::Pdf { name, file } => {
                ContentPart::File { file: File { filename: name, file_data: file.to_data_url() } }
            }
        });
        Self::Parts(parts.collect())
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: ImageUrl },
    File { file: File<'a> },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

#[derive(Serialize)]
struct File<'a> {
    filename: &'a str,
    file_data: String,
}
