//! Converts a transcript's messages into the client's.

use serde_json::{Value, json};
use turn_core::Attachment;
use turn_loop::{
    OpenApproval,
    journal::{Message, MessageCall, MessagePart, MessageStatus, Role},
};

use crate::{
    chats::CallErrorText,
    tool_part::{ToolPart, ToolState},
};

/// The client sends its answers only once every other call of the step has an outcome. So a call that
/// waits behind an open one is shown with this as its error, until it runs.
const WAITING: &str = "Waiting for an answer about another call.";
pub(crate) const NO_RESULT: &str = "The call has no result, because its turn ended.";

/// One part of a `UIMessage`.
#[derive(Clone)]
pub(crate) enum Part {
    StepStart,
    Text(TextPart),
    Tool(ToolPart),
    /// A part that never changes. It has the same JSON as the chunk that adds it.
    Fixed(Value),
}

#[derive(Clone)]
pub(crate) struct TextPart {
    pub(crate) kind: TextKind,
    pub(crate) text: String,
    /// The id of its chunks, while more of them may follow.
    pub(crate) stream_id: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TextKind {
    Text,
    Reasoning,
}

impl TextKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Reasoning => "reasoning",
        }
    }
}

impl Part {
    pub(crate) fn source(url: &str, title: &str) -> Self {
        Self::Fixed(json!({ "type": "source-url", "sourceId": url, "url": url, "title": title }))
    }

    pub(crate) fn data(kind: &str, data: &Value) -> Self {
        Self::Fixed(json!({ "type": format!("data-{kind}"), "data": data }))
    }

    fn text(kind: TextKind, text: &str) -> Self {
        Self::Text(TextPart { kind, text: text.to_owned(), stream_id: None })
    }

    fn file(Attachment { name, media_type, data, .. }: &Attachment) -> Self {
        let url = format!("data:{media_type};base64,{data}");
        Self::Fixed(
            json!({ "type": "file", "mediaType": media_type, "filename": name, "url": url }),
        )
    }

    fn into_json(self) -> Value {
        match self {
            Self::StepStart => json!({ "type": "step-start" }),
            Self::Text(part) => {
                json!({ "type": part.kind.name(), "text": part.text, "state": "done" })
            }
            Self::Tool(part) => part.to_json(),
            Self::Fixed(json) => json,
        }
    }
}

/// Returns `message` as a `UIMessage`. `open` is what it is waiting for.
pub(crate) fn to_json(
    message: &Message,
    open: &[OpenApproval],
    error_text: &CallErrorText,
) -> Value {
    let parts: Vec<_> =
        parts_of(message, open, error_text).into_iter().map(Part::into_json).collect();
    let role = if message.role == Role::User { "user" } else { "assistant" };
    json!({ "id": message.id, "role": role, "metadata": metadata_of(message), "parts": parts })
}

/// The metadata leaves out the cost and the error, which are the operator's business.
pub(crate) fn metadata_of(message: &Message) -> Value {
    let status = match message.status {
        MessageStatus::Failed(_) => json!("failed"),
        ref status => json!(status),
    };
    json!({ "status": status, "createdAt": message.at })
}

pub(crate) fn parts_of(
    message: &Message,
    open: &[OpenApproval],
    error_text: &CallErrorText,
) -> Vec<Part> {
    let without_result = match message.status {
        MessageStatus::Running | MessageStatus::Paused if open.is_empty() => ToolState::Running,
        MessageStatus::Running | MessageStatus::Paused => ToolState::Error(WAITING.to_owned()),
        _ => ToolState::Error(NO_RESULT.to_owned()),
    };
    let mut open: Vec<_> = open.iter().collect();
    let mut parts = Vec::new();
    for part in &message.parts {
        parts.push(match part {
            MessagePart::StepStart => Part::StepStart,
            MessagePart::Text(text) => Part::text(TextKind::Text, text),
            MessagePart::Reasoning(text) => Part::text(TextKind::Reasoning, text),
            MessagePart::Attachment(file) => Part::file(file),
            MessagePart::Call(call) => {
                let own = open.iter().position(|open| open.call_id() == call.call.id);
                Part::Tool(match own {
                    Some(index) => ToolPart::waiting_for(open.remove(index)),
                    None => tool_part(call, &without_result, error_text),
                })
            }
            MessagePart::ProviderCall(call) => Part::Tool(ToolPart::new(
                &call.id,
                &call.name,
                &call.arguments,
                ToolState::RunByProvider,
            )),
            MessagePart::Citation(citation) => Part::source(&citation.url, &citation.title),
            MessagePart::UiData { kind, data, .. } => Part::data(kind, data),
            // The client is not shown a quote, which the server added for the model.
            _ => continue,
        });
    }
    // The rest are about calls inside an agent or a script, or are a hook's questions.
    parts.extend(open.into_iter().map(|open| Part::Tool(ToolPart::waiting_for(open))));
    parts
}

fn tool_part(
    call: &MessageCall,
    without_result: &ToolState,
    error_text: &CallErrorText,
) -> ToolPart {
    let state = match &call.output {
        Some(_) if call.is_error && call.is_denied => ToolState::Denied,
        Some(error) if call.is_error => ToolState::Error(error_text(&call.call.name, error)),
        Some(output) => ToolState::Output(output.clone()),
        None => without_result.clone(),
    };
    ToolPart::new(&call.call.id, &call.call.name, &call.call.arguments, state)
}
