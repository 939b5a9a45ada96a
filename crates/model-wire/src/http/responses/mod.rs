//! OpenAI's Responses: how a request is written.

mod decode;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use turn_core::{Capabilities, Head, Item, Part, ToolChanges, ToolResult, ToolSpec};

use super::{
    answer_schema,
    codec::{Appending, Codec, Decoder, Placed, Settings},
    json::List,
    known::Fact,
    legal::{self, Attached, Output},
};
use crate::Wire;

const MAX_ID: usize = 64;

pub(super) struct Responses;

impl Codec for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn options(&self, _: &Capabilities) -> Vec<(&'static str, Value)> {
        vec![("store", false.into()), ("include", json!(["reasoning.encrypted_content"]))]
    }

    fn effort(&self, effort: &str) -> Placed {
        (&["reasoning", "effort"], effort.into())
    }

    fn answer_schema(&self, schema: &Value) -> Option<Placed> {
        let mut format = answer_schema::named(schema);
        format["type"] = "json_schema".into();
        Some((&["text", "format"], format))
    }

    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let mut body = settings.open(head, out);
        let system = as_an_item(settings, head.system, settings.known.has(Fact::TakesBreakpoints));
        let system = system.filter(|_| settings.known.has(Fact::CachesAtBreakpoints));
        // Some compatible servers know no developer.
        if system.is_none() && !legal::is_blank(head.system) {
            body.field("instructions", &head.system);
        }
        if !head.tools.is_empty() {
            body.field("tools", &head.tools.iter().map(Tool::new).collect::<Vec<_>>());
        }
        body.open_list_with("input", system);
    }

    fn item(&self, settings: &Settings, item: &Item, list: &mut List<'_>) {
        if let Some(text) = legal::user_text(item) {
            list.push(&Input::Message {
                role: "user",
                content: [Content::text(text)],
                phase: None,
            });
        } else if let Item::Reply(reply) = item {
            legal::parts(reply).for_each(|part| push_part(settings, part, list));
        } else if let Item::Results(results) = item {
            for result in results {
                push_result(settings, result, list);
            }
        } else if let Item::Attachments(files) = item {
            let content = legal::attached(files, &settings.capabilities).map(Content::from);
            list.push(&Input::Parts { role: "user", content: content.collect() });
        }
    }

    fn decoder(&self, settings: &Settings) -> Box<dyn Decoder> {
        let token_limit = settings.options.get("max_output_tokens").and_then(Value::as_u64);
        Box::new(decode::Events::new(token_limit))
    }

    fn appending(&self) -> Option<&dyn Appending> {
        Some(self)
    }
}

impl Appending for Responses {
    /// An item cannot redefine a tool of the top level, so even the first are in an item.
    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let first = defining(head.tools).into_iter().chain(as_an_item(settings, head.system, true));
        settings.open(head, out).open_list_with("input", first);
    }

    fn changes(&self, _: &Settings, changes: &ToolChanges<'_>, _: bool, list: &mut List<'_>) {
        if let Some(item) = defining(changes.defined.iter().copied()) {
            list.push(&item);
        }
        if !changes.removed.is_empty() {
            let names: Vec<&str> = changes.removed.iter().map(|name| &***name).collect();
            let text =
                format!("These tools were removed, and cannot be called: {}", names.join(", "));
            list.push(&Input::Message {
                role: "developer",
                content: [Content::text(&text)],
                phase: None,
            });
        }
    }

    /// No item takes a definition back. Earlier models refuse a choice of tools from an item.
    fn choice(&self, settings: &Settings, callable: &[ToolSpec]) -> Option<Value> {
        let is_the_users = settings.options.contains_key("tool_choice");
        if is_the_users || !settings.known.has(Fact::AppendsTools(Wire::Responses)) {
            return None;
        }
        let tools: Vec<_> =
            callable.iter().map(|tool| json!({ "type": "function", "name": tool.name })).collect();
        Some(if tools.is_empty() {
            "none".into()
        } else {
            json!({ "type": "allowed_tools", "mode": "auto", "tools": tools })
        })
    }
}

fn defining<'a>(tools: impl IntoIterator<Item = &'a ToolSpec>) -> Option<Input<'a>> {
    let tools: Vec<_> = tools.into_iter().map(Tool::new).collect();
    (!tools.is_empty()).then_some(Input::AdditionalTools { role: "developer", tools })
}

/// A mark on the system prompt serves other sessions too, and outlives a compaction.
fn as_an_item<'a>(settings: &Settings, system: &'a str, may_mark: bool) -> Option<Input<'a>> {
    let is_marked = may_mark && settings.known.has(Fact::CachesAtBreakpoints);
    let prompt_cache_breakpoint = is_marked.then(|| json!({ "mode": "explicit" }));
    let content = [Content::InputText { text: system.into(), prompt_cache_breakpoint }];
    (!legal::is_blank(system)).then_some(Input::Message { role: "developer", content, phase: None })
}

fn push_part(settings: &Settings, part: &Part, list: &mut List<'_>) {
    match part {
        Part::Reasoning { native, .. } => {
            if let Some(item) = settings.own(native) {
                list.push(item);
            }
        }
        Part::Text { text, native } => list.push(&Input::Message {
            role: "assistant",
            content: [Content::OutputText { text }],
            phase: settings.own(native).and_then(|data| data.get("phase")),
        }),
        Part::Call { call, .. } => list.push(&Input::FunctionCall {
            call_id: legal::id(&call.id, MAX_ID),
            name: legal::name(&call.name),
            arguments: legal::arguments(&call.arguments),
        }),
        _ => {}
    }
}

fn push_result(settings: &Settings, result: &ToolResult, list: &mut List<'_>) {
    let Output { text, images } =
        &Output::with_error_in_text(&result.output, settings.capabilities.images);
    let output = if images.is_empty() {
        CallOutput::Text(text)
    } else {
        let images = images.iter().map(|image| Content::InputImage { image_url: image.url() });
        CallOutput::Parts([Content::text(text)].into_iter().chain(images).collect())
    };
    list.push(&Input::FunctionCallOutput { call_id: legal::id(&result.call_id, MAX_ID), output });
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
    strict: bool,
}

impl<'a> Tool<'a> {
    fn new(spec: &'a ToolSpec) -> Self {
        // Strict mode is the default, and would make every optional argument required.
        let ToolSpec { name, description, schema, .. } = spec;
        Self { name, description, parameters: schema, strict: false }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    Message {
        role: &'a str,
        content: [Content<'a>; 1],
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a Value>,
    },
    #[serde(rename = "message")]
    Parts {
        role: &'a str,
        content: Vec<Content<'a>>,
    },
    AdditionalTools {
        role: &'a str,
        tools: Vec<Tool<'a>>,
    },
    FunctionCall {
        call_id: Cow<'a, str>,
        name: Cow<'a, str>,
        arguments: Cow<'a, str>,
    },
    FunctionCallOutput {
        call_id: Cow<'a, str>,
        output: CallOutput<'a>,
    },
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
        text: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        prompt_cache_breakpoint: Option<Value>,
    },
    InputImage {
        image_url: String,
    },
    InputFile {
        filename: Cow<'a, str>,
        file_data: String,
    },
    OutputText {
        text: &'a str,
    },
}

impl<'a> Content<'a> {
    fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::InputText { text: text.into(), prompt_cache_breakpoint: None }
    }
}

impl<'a> From<Attached<'a>> for Content<'a> {
    fn from(attached: Attached<'a>) -> Self {
        match attached {
            Attached::Text(text) => Self::text(text),
            Attached::Image(image) => Self::InputImage { image_url: image.url() },
            Attached::Pdf { name, file } => {
                Self::InputFile { filename: name, file_data: file.url() }
            }
        }
    }
}
