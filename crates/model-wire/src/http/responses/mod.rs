//! OpenAI's Responses: how a request is written.

mod decode;

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use turn_core::{Capabilities, Head, Item, Part, ToolResult, ToolSpec};

use super::{
    codec::{Codec, Decoder, Settings},
    json::List,
    legal::{self, Output},
};

const MAX_ID: usize = 64;

pub(super) struct Responses;

impl Codec for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn options(&self, _: &Capabilities) -> Vec<(&'static str, Value)> {
        vec![("store", false.into()), ("include", json!(["reasoning.encrypted_content"]))]
    }

    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>) {
        let mut body = settings.open(head, out);
        if !legal::is_blank(head.system) {
            body.field("instructions", &head.system);
        }
        if !head.tools.is_empty() {
            body.field("tools", &head.tools.iter().map(Tool::new).collect::<Vec<_>>());
        }
        body.open_list("input");
    }

    fn item(&self, settings: &Settings, item: &Item, list: &mut List<'_>) {
        if let Some(text) = legal::user_text(item) {
            let content = [Content::InputText { text }];
            list.push(&Input::Message { role: "user", content, phase: None });
        } else if let Item::Reply(reply) = item {
            legal::parts(reply).for_each(|part| push_part(settings, part, list));
        } else if let Item::Results(results) = item {
            results.iter().for_each(|result| push_result(settings, result, list));
        }
    }

    fn decoder(&self, settings: &Settings) -> Box<dyn Decoder> {
        let token_limit = settings.options.get("max_output_tokens").and_then(Value::as_u64);
        Box::new(decode::Events::new(token_limit))
    }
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
        CallOutput::Parts([Content::InputText { text }].into_iter().chain(images).collect())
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
        let ToolSpec { name, description, schema } = spec;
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
    InputText { text: &'a str },
    InputImage { image_url: String },
    OutputText { text: &'a str },
}
