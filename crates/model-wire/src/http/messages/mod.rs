//! Anthropic's Messages: how a request is written.

mod decode;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use turn_core::{Capabilities, Head, Item, Part, ToolResult, ToolSpec};

use super::{
    codec::{Codec, Decoder, Settings},
    json::List,
    legal::{self, Image, Output},
};

pub(super) struct Messages;

impl Codec for Messages {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn options(&self, capabilities: &Capabilities) -> Vec<(&'static str, Value)> {
        // A marker at the top moves with the conversation's end, so no item is ever rewritten.
        vec![
            ("max_tokens", capabilities.max_output_tokens.into()),
            ("cache_control", json!({ "type": "ephemeral" })),
        ]
    }

    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let mut body = settings.open(head, out);
        // A second marker, at the head's end, serves other sessions and outlives a compaction.
        // It copies the first, because a marker may not last longer than an earlier one.
        let cache_control = settings.options.get("cache_control");
        let mut tools: Vec<_> = head.tools.iter().map(Tool::new).collect();
        if !legal::is_blank(head.system) {
            body.field("system", &[Block::Text { text: head.system.into(), cache_control }]);
        } else if let Some(last) = tools.last_mut() {
            last.cache_control = cache_control;
        }
        if !tools.is_empty() {
            body.field("tools", &tools);
        }
        body.open_list("messages");
    }

    fn item(&self, settings: &Settings, item: &Item, list: &mut List<'_>) {
        let (role, content): (_, Vec<_>) = match item {
            Item::Reply(reply) => {
                let blocks = legal::parts(reply).filter_map(|part| Block::part(settings, part));
                ("assistant", blocks.collect())
            }
            Item::Results(results) => {
                ("user", results.iter().map(|result| Block::result(settings, result)).collect())
            }
            _ => ("user", legal::user_text(item).into_iter().map(Block::text).collect()),
        };
        if !content.is_empty() {
            list.push(&Message { role, content });
        }
    }

    fn decoder(&self, _: &Settings) -> Box<dyn Decoder> {
        Box::<decode::Events>::default()
    }
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<&'a Value>,
}

impl<'a> Tool<'a> {
    fn new(ToolSpec { name, description, schema }: &'a ToolSpec) -> Self {
        Self { name, description, input_schema: schema, cache_control: None }
    }
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'a str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    Image {
        source: Source<'a>,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: Cow<'a, str>,
        input: Box<RawValue>,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: Vec<Self>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    /// A thinking block, just as it came.
    #[serde(untagged)]
    Native(&'a Value),
}

impl<'a> Block<'a> {
    fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text { text: text.into(), cache_control: None }
    }

    fn part(settings: &Settings, part: &'a Part) -> Option<Self> {
        match part {
            Part::Reasoning { native, .. } => settings.own(native).map(Self::Native),
            Part::Text { text, .. } => Some(Self::text(text)),
            Part::Call { call, .. } => Some(Self::ToolUse {
                id: legal::name(&call.id),
                name: legal::name(&call.name),
                // The text goes as it is, which keeps the order of its keys and its long numbers.
                input: RawValue::from_string(legal::arguments(&call.arguments).into()).ok()?,
            }),
            _ => None,
        }
    }

    fn result(settings: &Settings, ToolResult { call_id, output }: &'a ToolResult) -> Self {
        // An error may hold only text.
        let sees_images = settings.capabilities.images && !output.is_error;
        let Output { text, images } = Output::new(output, sees_images);
        let images = images
            .into_iter()
            .map(|Image { media_type, data }| Self::Image { source: Source { media_type, data } });
        Self::ToolResult {
            tool_use_id: legal::name(call_id),
            content: [Self::text(text)].into_iter().chain(images).collect(),
            is_error: output.is_error,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}
