//! OpenAI's Chat Completions: how a request is written.

mod calls;
mod decode;
mod reasoning;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};
use turn_core::{Capabilities, Head, Item, Part, Reply, ToolResult};

use super::{
    answer_schema,
    codec::{Codec, Decoder, Placed, Settings},
    function_tool::Tool,
    json::List,
    known::Fact,
    legal::{self, Attached, Output},
};

const MAX_ID: usize = 40;

pub(super) struct Chat;

impl Codec for Chat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn options(&self, _: &Capabilities) -> Vec<(&'static str, Value)> {
        vec![("stream_options", json!({ "include_usage": true }))]
    }

    fn effort(&self, effort: &str) -> Placed {
        (&["reasoning_effort"], effort.into())
    }

    fn answer_schema(&self, schema: &Value) -> Option<Placed> {
        let format = json!({ "type": "json_schema", "json_schema": answer_schema::named(schema) });
        Some((&["response_format"], format))
    }

    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let mut body = settings.open(head, out);
        if !head.tools.is_empty() {
            body.field("tools", &head.tools.iter().map(Tool::new).collect::<Vec<_>>());
        }
        let mark = settings.cache_mark().filter(|_| settings.known.has(Fact::CachesOnlyIfMarked));
        body.open_messages(head.system, mark);
    }

    fn item(&self, settings: &Settings, item: &Item, list: &mut List<'_>) {
        if let Some(content) = legal::user_text(item) {
            list.push(&Message::User { content });
        } else if let Item::Reply(reply) = item {
            push_reply(settings, reply, list);
        } else if let Item::Results(results) = item {
            push_results(settings, results, list);
        } else if let Item::Attachments(files) = item {
            let content = legal::attached(files, &settings.capabilities).map(Content::from);
            list.push(&Message::Parts { content: content.collect() });
        }
    }

    fn decoder(&self, _: &Settings) -> Box<dyn Decoder> {
        Box::<decode::Chunks>::default()
    }
}

fn push_reply(settings: &Settings, reply: &Reply, list: &mut List<'_>) {
    let tool_calls = reply.parts.iter().filter_map(|part| match part {
        Part::Call { call, native } => Some(Call {
            id: legal::id(&call.id, MAX_ID),
            function: Invocation {
                name: legal::name(&call.name),
                arguments: legal::arguments(&call.arguments),
            },
            extra_content: settings.own(native),
        }),
        _ => None,
    });
    let tool_calls: Vec<_> = tool_calls.collect();
    let content = Some(reply.to_text()).filter(|text| !legal::is_blank(text));
    if content.is_some() || !tool_calls.is_empty() {
        let reasoning = reasoning::fields(settings, &reply.parts);
        list.push(&Message::Assistant { content, reasoning, tool_calls });
    }
}

/// A tool's message holds only text, and nothing may come between two of them, so the images
/// follow the last one as the user's.
fn push_results(settings: &Settings, results: &[ToolResult], list: &mut List<'_>) {
    let mut content = Vec::new();
    for result in results {
        let output = Output::with_error_in_text(&result.output, settings.capabilities.images);
        let tool_call_id = &legal::id(&result.call_id, MAX_ID);
        list.push(&Message::Tool { tool_call_id, content: &output.text });
        for (number, image) in (1..).zip(output.images) {
            content.push(Content::Text { text: format!("Image {number} of {tool_call_id}:") });
            content.push(Content::ImageUrl { image_url: Link { url: image.url() } });
        }
    }
    if !content.is_empty() {
        list.push(&Message::Parts { content });
    }
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Message<'a> {
    User {
        content: &'a str,
    },
    #[serde(rename = "user")]
    Parts {
        content: Vec<Content>,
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
    id: Cow<'a, str>,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    arguments: Cow<'a, str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content {
    Text { text: String },
    ImageUrl { image_url: Link },
    File { file: File },
}

impl From<Attached<'_>> for Content {
    fn from(attached: Attached<'_>) -> Self {
        match attached {
            Attached::Text(text) => Self::Text { text },
            Attached::Image(image) => Self::ImageUrl { image_url: Link { url: image.url() } },
            Attached::Pdf { name, file } => {
                Self::File { file: File { filename: name.into(), file_data: file.url() } }
            }
        }
    }
}

#[derive(Serialize)]
struct File {
    filename: String,
    file_data: String,
}

#[derive(Serialize)]
struct Link {
    url: String,
}
