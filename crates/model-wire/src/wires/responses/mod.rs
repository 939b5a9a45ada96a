//! Encodes requests for OpenAI's Responses.

mod arguments;
mod decode;
mod tool;

use serde::Serialize;
use serde_json::{Value, json};
use turn_core::{Head, ToolChanges, ToolSpec};

use self::tool::Tool;
use crate::{
    codec::{AppendingCodec, Codec, Decoder},
    profile::{Breakpoint, Profile},
    request::{
        Field, Target, answer_schema,
        json::{List, Object},
        message::{
            AssistantPart, CallResult, Message, SystemMessages, UserPart, WireRules, is_blank,
        },
    },
};

/// Without this notice, a model may take the tools that follow it for the whole list.
const EARLIER_TOOLS_REMAIN: &str = "The following tools are new or redefined. All earlier tools \
                                    remain available, unless you were told of their removal.";

pub(super) struct Responses;

impl Codec for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn rules(&self) -> WireRules {
        WireRules {
            images_in_results: true,
            flags_errors: false,
            system_messages: SystemMessages::Anywhere,
        }
    }

    fn base_options(&self, profile: &Profile) -> Vec<(&'static str, Value)> {
        let mut options =
            vec![("store", false.into()), ("include", json!(["reasoning.encrypted_content"]))];
        if !profile.parallel_calls {
            options.push(("parallel_tool_calls", false.into()));
        }
        options
    }

    fn answer_schema(&self, schema: &Value) -> Option<Field> {
        let mut format = answer_schema::for_openai(schema);
        format["type"] = "json_schema".into();
        Some(("text.format", format))
    }

    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>) {
        let mut body = open_body(target, head, out);
        let mut first_items = Vec::new();
        if target.profile.developer_prompt {
            let has_breakpoint = target.profile.cache_breakpoint == Breakpoint::Always;
            first_items.extend(system_prompt(head.system, has_breakpoint));
        } else if !is_blank(head.system) {
            body.field("instructions", &head.system);
        }
        list_tools(target, head.tools, &mut body);
        body.open_list("input", &first_items);
    }

    fn messages(&self, _: &Target, messages: &[Message<'_>], list: &mut List<'_>) {
        for message in messages {
            match message {
                Message::System(text) => list.push(&Input::developer(text)),
                Message::User(parts) => {
                    let content = parts.iter().map(Content::user_part).collect();
                    list.push(&Input::Message { role: "user", content, phase: None });
                }
                Message::Assistant(parts) => {
                    for part in parts {
                        list.push(&Input::assistant_part(part));
                    }
                }
                Message::Results(results) => {
                    for result in results {
                        list.push(&Input::result(result));
                    }
                }
            }
        }
    }

    fn decoder(&self, target: &Target) -> Box<dyn Decoder> {
        let in_extra_body = target.option("max_output_tokens").and_then(Value::as_u64);
        let token_limit = target.max_output_tokens.map(|tokens| tokens as u64).or(in_extra_body);
        Box::new(decode::ResponsesDecoder::new(token_limit))
    }

    fn appending(&self) -> Option<&dyn AppendingCodec> {
        Some(self)
    }
}

impl AppendingCodec for Responses {
    fn rules(&self) -> WireRules {
        Codec::rules(self)
    }

    /// An item cannot redefine a top-level tool, so even the first tools are in an item.
    fn head(&self, target: &Target, head: Head<'_>, out: &mut Vec<u8>) {
        let has_breakpoint = target.profile.cache_breakpoint != Breakpoint::Never;
        let system = system_prompt(head.system, has_breakpoint);
        let first_items: Vec<_> =
            additional_tools(target, head.tools).into_iter().chain(system).collect();
        let mut body = open_body(target, head, out);
        list_tools(target, &[], &mut body);
        body.open_list("input", &first_items);
    }

    fn messages_before_changes(
        &self,
        target: &Target,
        messages: &[Message<'_>],
        mut list: List<'_>,
    ) {
        self.messages(target, messages, &mut list);
    }

    fn changes(&self, target: &Target, changes: &ToolChanges<'_>, _: bool, out: &mut Vec<u8>) {
        let mut list = List::new(out, false);
        if let Some(item) = additional_tools(target, changes.defined.iter().copied()) {
            list.push(&Input::developer(EARLIER_TOOLS_REMAIN));
            list.push(&item);
        }
        if !changes.removed.is_empty() {
            let names: Vec<&str> = changes.removed.iter().map(|name| &***name).collect();
            let text =
                format!("These tools were removed, and cannot be called: {}", names.join(", "));
            list.push(&Input::developer(&text));
        }
    }

    /// No item can withdraw a definition, so the request lists the tools that remain.
    fn tool_choice(&self, target: &Target, callable: &[ToolSpec]) -> Option<Value> {
        if !target.profile.allowed_tools || target.option("tool_choice").is_some() {
            return None;
        }
        let ours = callable.iter().map(|spec| Tool::new(target, spec).reference());
        let providers = target.provider_tools.iter().map(|tool| json!({ "type": tool["type"] }));
        let tools: Vec<_> = ours.chain(providers).collect();
        if tools.is_empty() {
            return Some("none".into());
        }
        Some(json!({ "type": "allowed_tools", "mode": "auto", "tools": tools }))
    }
}

fn open_body<'a>(target: &Target, head: Head<'_>, out: &'a mut Vec<u8>) -> Object<'a> {
    let schema = head.answer_schema.and_then(|schema| Responses.answer_schema(schema));
    Object::open(out, &target.options(head, schema))
}

/// Writes the top-level list of tools, which also has the provider's own.
fn list_tools(target: &Target, ours: &[ToolSpec], body: &mut Object<'_>) {
    let tools = target.with_provider_tools(ours.iter().map(|spec| Tool::new(target, spec)));
    if !tools.is_empty() {
        body.field("tools", &tools);
    }
}

fn additional_tools<'a>(
    target: &Target,
    tools: impl IntoIterator<Item = &'a ToolSpec>,
) -> Option<Input<'a>> {
    let tools: Vec<_> = tools.into_iter().map(|spec| Tool::new(target, spec)).collect();
    (!tools.is_empty()).then_some(Input::AdditionalTools { role: "developer", tools })
}

/// A breakpoint on the system prompt serves other sessions too, and outlives a compaction.
fn system_prompt(text: &str, has_breakpoint: bool) -> Option<Input<'_>> {
    let prompt_cache_breakpoint = has_breakpoint.then(|| json!({ "mode": "explicit" }));
    let content = vec![Content::InputText { text, prompt_cache_breakpoint }];
    (!is_blank(text)).then_some(Input::Message { role: "developer", content, phase: None })
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    Message {
        role: &'a str,
        content: Vec<Content<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a Value>,
    },
    AdditionalTools {
        role: &'a str,
        tools: Vec<Tool<'a>>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: CallOutput<'a>,
    },
    CustomToolCall {
        call_id: &'a str,
        name: &'a str,
        input: &'a str,
    },
    CustomToolCallOutput {
        call_id: &'a str,
        output: CallOutput<'a>,
    },
    /// A reasoning item or a call of the provider's own tool, exactly as it arrived.
    #[serde(untagged)]
    Native(&'a Value),
}

impl<'a> Input<'a> {
    fn developer(text: &'a str) -> Self {
        Self::Message { role: "developer", content: vec![Content::text(text)], phase: None }
    }

    fn assistant_part(part: &'a AssistantPart<'_>) -> Self {
        match part {
            AssistantPart::Reasoning { data, .. } | AssistantPart::ProviderTool { data, .. } => {
                Self::Native(data)
            }
            AssistantPart::Text { text, data, citations } => Self::Message {
                role: "assistant",
                content: vec![Content::OutputText { text, annotations: *citations }],
                phase: data.and_then(|data| data.get("phase")),
            },
            AssistantPart::Call(call) => match &call.free_form_text {
                Some(input) => Self::CustomToolCall { call_id: &call.id, name: &call.name, input },
                None => Self::FunctionCall {
                    call_id: &call.id,
                    name: &call.name,
                    arguments: &call.arguments,
                },
            },
        }
    }

    fn result(CallResult { call_id, text, images, is_free_form, .. }: &'a CallResult<'_>) -> Self {
        let output = if images.is_empty() {
            CallOutput::Text(text)
        } else {
            let images =
                images.iter().map(|image| Content::InputImage { image_url: image.to_data_url() });
            CallOutput::Parts([Content::text(text)].into_iter().chain(images).collect())
        };
        if *is_free_form {
            Self::CustomToolCallOutput { call_id, output }
        } else {
            Self::FunctionCallOutput { call_id, output }
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum CallOutput<'a> {
    Text(&'a str),
    Parts(Vec<Content<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    InputText {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        prompt_cache_breakpoint: Option<Value>,
    },
    InputImage {
        image_url: String,
    },
    InputFile {
        filename: &'a str,
        file_data: String,
    },
    OutputText {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        annotations: Option<&'a Value>,
    },
}

impl<'a> Content<'a> {
    fn text(text: &'a str) -> Self {
        Self::InputText { text, prompt_cache_breakpoint: None }
    }

    fn user_part(part: &'a UserPart<'_>) -> Self {
        match part {
            UserPart::Text(text) => Self::text(text),
            UserPart::Image(image) => Self::InputImage { image_url: image.to_data_url() },
            UserPart::Pdf { name, file } => {
                Self::InputFile { filename: name, file_data: file.to_data_url() }
            }
        }
    }
}
