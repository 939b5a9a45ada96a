//! Anthropic's Messages: how a request is written.

mod decode;

use std::borrow::Cow;

use memchr::memmem;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use turn_core::{
    Bytes, Capabilities, Head, Item, Part, Request, ToolChanges, ToolResult, ToolSpec,
};

use super::{
    answer_schema,
    codec::{Appending, Codec, Decoder, Placed, Settings},
    json::List,
    legal::{self, Attached, Image, Output},
};

const RESERVED: &str = "turnstep_reserved";
const BETAS: &str = "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15";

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

    fn effort(&self, effort: &str) -> Placed {
        (&["output_config", "effort"], effort.into())
    }

    fn answer_schema(&self, schema: &Value) -> Option<Placed> {
        let format = json!({ "type": "json_schema", "schema": answer_schema::closed(schema)? });
        Some((&["output_config", "format"], format))
    }

    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        write_head(settings, head, None, out);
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
            Item::Attachments(files) => {
                ("user", legal::attached(files, &settings.capabilities).map(Block::from).collect())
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

    fn appending(&self) -> Option<&dyn Appending> {
        Some(self)
    }
}

impl Appending for Messages {
    /// The provider words its prompt in another way once any tool is deferred or appended. So one is
    /// deferred from the start and never loaded, or the first change would cost the cache.
    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let spec = ToolSpec::new(RESERVED, "Never on offer.", json!({ "type": "object" }));
        write_head(settings, head, Some(Tool { defer_loading: true, ..Tool::new(&spec) }), out);
    }

    fn changes(
        &self,
        settings: &Settings,
        changes: &ToolChanges<'_>,
        is_last: bool,
        list: &mut List<'_>,
    ) {
        let removed = changes.removed.iter().map(|name| Changed::ToolReference { name });
        let defined =
            changes.defined.iter().map(|it| Changed::ToolDefinition { definition: Tool::new(it) });
        // The cache is sought only 20 blocks back from a mark, and a server may bring more tools.
        let mut mark = settings
            .cache_mark()
            .filter(|_| is_last && changes.removed.len() + changes.defined.len() > 1);
        let blocks = removed.chain(defined).map(|tool| match tool {
            Changed::ToolReference { .. } => {
                Block::ToolRemoval { tool, cache_control: mark.take() }
            }
            Changed::ToolDefinition { .. } => {
                Block::ToolAddition { tool, cache_control: mark.take() }
            }
        });
        list.push(&Message { role: "system", content: blocks.collect() });
    }

    /// A gateway that refuses this form may refuse its header too. The first tools tell the form, or
    /// if the head has none, a change does.
    fn header(&self, request: &Request) -> Option<(&'static str, &'static str)> {
        let head = request.chunks().first()?;
        let has_a_change = |chunk: &Bytes| memmem::find(chunk, br#"{"role":"system""#).is_some();
        let is_of_this_form = match memmem::find(head, br#""tools":[{"name":""#) {
            Some(at) => head[at..].split(|&it| it == b'"').nth(5) == Some(RESERVED.as_bytes()),
            None => request.chunks().iter().any(has_a_change),
        };
        is_of_this_form.then_some(("anthropic-beta", BETAS))
    }
}

/// A mark at the head's end serves other sessions too, and outlives a compaction.
fn write_head(settings: &Settings, head: Head<'_>, deferred: Option<Tool<'_>>, out: &mut Vec<u8>) {
    let (mut body, cache_control) = (settings.open(head, out), settings.cache_mark());
    let mut tools: Vec<_> = head.tools.iter().map(Tool::new).collect();
    if !legal::is_blank(head.system) {
        body.field("system", &[Block::Text { text: head.system.into(), cache_control }]);
    } else if let Some(last) = tools.last_mut() {
        last.cache_control = cache_control;
    }
    // A request whose only tool is deferred is refused.
    if !tools.is_empty() {
        body.field("tools", &deferred.into_iter().chain(tools).collect::<Vec<_>>());
    }
    body.open_list("messages");
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    defer_loading: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<&'a Value>,
}

impl<'a> Tool<'a> {
    fn new(ToolSpec { name, description, schema, .. }: &'a ToolSpec) -> Self {
        Self { name, description, input_schema: schema, defer_loading: false, cache_control: None }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Changed<'a> {
    ToolDefinition { definition: Tool<'a> },
    ToolReference { name: &'a str },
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
    Document {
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
    ToolAddition {
        tool: Changed<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    ToolRemoval {
        tool: Changed<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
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

    fn result(settings: &Settings, ToolResult { call_id, output, .. }: &'a ToolResult) -> Self {
        // An error may hold only text.
        let sees_images = settings.capabilities.images && !output.is_error;
        let Output { text, images } = Output::new(output, sees_images);
        let images = images.into_iter().map(Attached::Image).map(Self::from);
        Self::ToolResult {
            tool_use_id: legal::name(call_id),
            content: [Self::text(text)].into_iter().chain(images).collect(),
            is_error: output.is_error,
        }
    }
}

impl<'a> From<Attached<'a>> for Block<'a> {
    fn from(attached: Attached<'a>) -> Self {
        let source = |Image { media_type, data }| Source { media_type, data };
        match attached {
            Attached::Text(text) => Self::text(text),
            Attached::Image(image) => Self::Image { source: source(image) },
            Attached::Pdf { file, .. } => Self::Document { source: source(file) },
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}
