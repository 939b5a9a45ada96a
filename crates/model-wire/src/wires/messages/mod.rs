//! Encodes requests for Anthropic's Messages.

mod block;
mod decode;

use memchr::memmem;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};
use turn_core::{Bytes, Head, Request, ToolChanges, ToolSpec};

use crate::{
    codec::{AppendingCodec, Codec, Decoder},
    profile::Profile,
    request::{
        Field, Target, answer_schema,
        json::{self, List, Object},
        key_order::Ordered,
        message::{
            AssistantPart, CallResult, Media, Message, SystemMessages, UserPart, WireRules,
            is_blank,
        },
    },
};

/// The name of a deferred tool that is never loaded.
const PLACEHOLDER_TOOL: &str = "turnstep_reserved";
const TOOL_CHANGE_BETAS: &str = "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15";
const MIN_THINKING_BUDGET: u64 = 1024;

pub(super) struct Messages;

impl Codec for Messages {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn rules(&self) -> WireRules {
        WireRules {
            images_in_results: true,
            flags_errors: true,
            system_messages: SystemMessages::Nowhere,
        }
    }

    fn base_options(&self, profile: &Profile) -> Vec<(&'static str, Value)> {
        let mut options = Vec::new();
        if !profile.parallel_calls {
            options.push((
                "tool_choice",
                json!({ "type": "auto", "disable_parallel_tool_use": true }),
            ));
        }
        options
    }

    fn answer_schema(&self, schema: &Value) -> Option<Field> {
        let schema = answer_schema::for_anthropic(schema)?;
        Some(("output_config.format", json!({ "type": "json_schema", "schema": schema })))
    }

    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>) {
        write_head(target, head, None, out);
    }

    fn messages(&self, _: &Target, messages: &[Message<'_>], list: &mut List<'_>) {
        let are_both_system = |a: &Message<'_>, b: &Message<'_>| {
            matches!((a, b), (Message::System(_), Message::System(_)))
        };
        for group in messages.chunk_by(are_both_system) {
            let role = match group[0] {
                Message::System(_) => "system",
                Message::Assistant(_) => "assistant",
                Message::User(_) | Message::Results(_) => "user",
            };
            list.push(&WireMessage { role, content: group.iter().flat_map(blocks).collect() });
        }
    }

    fn decoder(&self, _: &Target) -> Box<dyn Decoder> {
        Box::<decode::MessagesDecoder>::default()
    }

    fn appending(&self) -> Option<&dyn AppendingCodec> {
        Some(self)
    }
}

impl AppendingCodec for Messages {
    /// Only this form has system messages, so the plain form suits a gateway that rejects them.
    fn rules(&self) -> WireRules {
        WireRules { system_messages: SystemMessages::BeforeReplies, ..Codec::rules(self) }
    }

    /// Anthropic rewords its own prompt once any tool is deferred or appended. So the head has a
    /// deferred tool from the start. Otherwise the first change would void the cache.
    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>) {
        let spec = ToolSpec::new(PLACEHOLDER_TOOL, "Never on offer.", json!({ "type": "object" }));
        write_head(target, head, Some(Tool { defer_loading: true, ..Tool::new(&spec) }), out);
    }

    /// Only one system message may come before a reply. So this starts that message with any updates
    /// about the world, and leaves it open for the changes.
    fn messages_before_changes(
        &self,
        target: &Target,
        messages: &[Message<'_>],
        mut list: List<'_>,
    ) {
        let last_other = messages.iter().rposition(|it| !matches!(it, Message::System(_)));
        let (others, updates) = messages.split_at(last_other.map_or(0, |index| index + 1));
        self.messages(target, others, &mut list);
        let mut message = list.open_object();
        message.field("role", &"system");
        message.open_list("content", &updates.iter().flat_map(blocks).collect::<Vec<_>>());
    }

    fn changes(
        &self,
        target: &Target,
        changes: &ToolChanges<'_>,
        is_last: bool,
        out: &mut Vec<u8>,
    ) {
        // Anthropic looks for its cache only up to 20 blocks before a mark, and a server can bring
        // more tools than that. So the first of several changes has a mark of its own.
        let has_several = changes.removed.len() + changes.defined.len() > 1;
        let mut mark = target.cache_mark().filter(|_| is_last && has_several);
        let mut content = List::new(out, true);
        for name in &changes.removed {
            let tool = ChangedTool::ToolReference { name };
            content.push(&Block::ToolRemoval { tool, cache_control: mark.take() });
        }
        for spec in &changes.defined {
            let tool = ChangedTool::ToolDefinition { definition: Tool::new(spec) };
            content.push(&Block::ToolAddition { tool, cache_control: mark.take() });
        }
        json::close(out, None);
    }

    /// A gateway that rejects this form may reject its header too, so the header is sent only with
    /// requests that use the form. Those start their tools with the placeholder or, if the head has
    /// none of our tools, contain an added tool.
    fn header(&self, request: &Request) -> Option<(&'static str, &'static str)> {
        const FIRST_TOOL: &[u8] = br#""tools":[{"name":""#;
        let head = request.chunks().first()?;
        let adds_a_tool =
            |chunk: &Bytes| memmem::find(chunk, br#"{"type":"tool_addition""#).is_some();
        let first_tool = memmem::find(head, FIRST_TOOL).map(|at| &head[at + FIRST_TOOL.len()..]);
        let uses_this_form = match first_tool {
            Some(name) if name.starts_with(PLACEHOLDER_TOOL.as_bytes()) => true,
            Some(name) if !name.starts_with(br#"web_search""#) => false,
            _ => request.chunks().iter().any(adds_a_tool),
        };
        uses_this_form.then_some(("anthropic-beta", TOOL_CHANGE_BETAS))
    }
}

/// The end of the head gets a cache mark, which serves other sessions too and outlives a compaction.
fn write_head(target: &Target, head: Head<'_>, placeholder: Option<Tool<'_>>, out: &mut Vec<u8>) {
    let schema = head.answer_schema.and_then(|schema| Messages.answer_schema(schema));
    let mut options = target.options(head, schema);
    fit_thinking_budget(&mut options);
    let mut body = Object::open(out, &options);

    let mut tools: Vec<_> = head.tools.iter().map(Tool::new).collect();
    if !is_blank(head.system) {
        body.field(
            "system",
            &[Block::Text {
                text: head.system,
                citations: None,
                cache_control: target.cache_mark(),
            }],
        );
    } else if let Some(last) = tools.last_mut() {
        last.cache_control = target.cache_mark();
    }
    // Anthropic rejects a request whose only tool is deferred.
    let placeholder = placeholder.filter(|_| !tools.is_empty());
    let tools = target.with_provider_tools(placeholder.into_iter().chain(tools));
    if !tools.is_empty() {
        body.field("tools", &tools);
    }
    body.open_list("messages", &[] as &[WireMessage<'_>]);
}

/// The budget for thinking must be less than `max_tokens`, which the user may have lowered.
fn fit_thinking_budget(options: &mut Map<String, Value>) {
    let Some(max_tokens) = options.get("max_tokens").and_then(Value::as_u64) else { return };
    let budget = options.get_mut("thinking").and_then(|thinking| thinking.get_mut("budget_tokens"));
    let Some(budget) = budget.filter(|budget| budget.as_u64() >= Some(max_tokens)) else { return };
    if max_tokens / 2 >= MIN_THINKING_BUDGET {
        *budget = (max_tokens / 2).into();
    } else {
        options.remove("thinking");
    }
}

fn blocks<'a>(message: &'a Message<'_>) -> Vec<Block<'a>> {
    match message {
        Message::System(text) => vec![Block::text(text)],
        Message::User(parts) => parts.iter().map(Block::user_part).collect(),
        Message::Assistant(parts) => parts.iter().filter_map(Block::assistant_part).collect(),
        Message::Results(results) => results.iter().map(Block::result).collect(),
    }
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Ordered<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    defer_loading: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<&'a Value>,
}

impl<'a> Tool<'a> {
    fn new(ToolSpec { name, description, schema, .. }: &'a ToolSpec) -> Self {
        let input_schema = Ordered(schema);
        Self { name, description, input_schema, defer_loading: false, cache_control: None }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChangedTool<'a> {
    ToolDefinition { definition: Tool<'a> },
    ToolReference { name: &'a str },
}

#[derive(Serialize)]
struct WireMessage<'a> {
    role: &'a str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        citations: Option<&'a Value>,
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
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: Vec<Self>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    ToolAddition {
        tool: ChangedTool<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    ToolRemoval {
        tool: ChangedTool<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<&'a Value>,
    },
    /// A thinking block or a block of the provider's own tool, exactly as it arrived.
    #[serde(untagged)]
    Native(&'a Value),
}

impl<'a> Block<'a> {
    fn text(text: &'a str) -> Self {
        Self::Text { text, citations: None, cache_control: None }
    }

    fn user_part(part: &'a UserPart<'_>) -> Self {
        match part {
            UserPart::Text(text) => Self::text(text),
            UserPart::Image(image) => Self::Image { source: image.into() },
            UserPart::Pdf { file, .. } => Self::Document { source: file.into() },
        }
    }

    fn assistant_part(part: &'a AssistantPart<'_>) -> Option<Self> {
        Some(match part {
            AssistantPart::Reasoning { data, .. } | AssistantPart::ProviderTool { data, .. } => {
                Self::Native(data)
            }
            AssistantPart::Text { text, citations, .. } => {
                Self::Text { text, citations: *citations, cache_control: None }
            }
            AssistantPart::Call(call) => Self::ToolUse {
                id: &call.id,
                name: &call.name,
                // The text is sent as it is, which keeps the order of its keys and its long numbers.
                input: serde_json::from_str(&call.arguments).ok()?,
            },
        })
    }

    fn result(result: &'a CallResult<'_>) -> Self {
        let images = result.images.iter().map(|image| Self::Image { source: image.into() });
        Self::ToolResult {
            tool_use_id: &result.call_id,
            content: [Self::text(&result.text)].into_iter().chain(images).collect(),
            is_error: result.is_error,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: &'a str,
}

impl<'a> From<&Media<'a>> for Source<'a> {
    fn from(&Media { media_type, data }: &Media<'a>) -> Self {
        Self { media_type, data }
    }
}
