//! The messages of a [`Transcript`](super::Transcript).

use serde::Serialize;
use serde_json::Value;
use turn_core::{Attachment, Citation, Part, Reply, ToolCall, ToolResult, Usage};

/// What the user wrote, or everything that the assistant did in reply.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// The id, which never changes. It is the prompt's [`message_id`](crate::Prompt::message_id) if that
    /// was set. Otherwise it is the turn's number, a dot and a position, such as `3.1`.
    pub id: String,
    /// Who wrote the message.
    pub role: Role,
    /// The number of its turn. That is 0 for the history that the session was started from.
    pub turn: u64,
    /// When that turn began, in milliseconds since 1970.
    pub at: u64,
    /// What the message holds, in order.
    pub parts: Vec<MessagePart>,
    /// How far the message has come.
    pub status: MessageStatus,
    /// What it cost to write the message.
    pub usage: Usage,
}

/// Who wrote a [`Message`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The user.
    User,
    /// The model, with its tools.
    Assistant,
}

/// How far a [`Message`] has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageStatus {
    /// Nothing more will be added.
    Complete,
    /// Its turn is running, or its process was killed.
    Running,
    /// Its turn is paused or suspended.
    Paused,
    /// Its turn was cancelled.
    Cancelled,
    /// Its turn failed with this error.
    Failed(String),
    /// Its turn was still open when the next one began.
    Abandoned,
    /// The user's message got no reply, and the model does not see it.
    HandedBack,
}

/// One part of a [`Message`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessagePart {
    /// The model began to reply, at first or after the results of its calls.
    StepStart,
    /// Text.
    Text(String),
    /// Text that was [quoted](crate::Prompt::quote) after the user's own words.
    Quote(String),
    /// The model's reasoning.
    Reasoning(String),
    /// A file that the user attached.
    Attachment(Attachment),
    /// A call of a tool, and its result.
    Call(MessageCall),
    /// A call of one of the provider's own tools.
    ProviderCall(ToolCall),
    /// A web page that the text cites.
    Citation(Citation),
    /// What a tool returned for the user interface alone.
    #[non_exhaustive]
    UiData {
        /// What the data is, such as `chart`.
        kind: String,
        /// The data.
        data: Value,
    },
}

/// A call in a [`Message`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MessageCall {
    /// The call, with the arguments that the tool received.
    #[serde(flatten)]
    pub call: ToolCall,
    /// The text of its result, once it has one.
    pub output: Option<String>,
    /// Whether it failed or was refused.
    pub is_error: bool,
    /// Whether the user's last answer about it was no.
    pub is_denied: bool,
}

impl Message {
    /// Returns the id of the assistant's first message in the turn with this number. A stream can name
    /// its message with this as soon as the turn has started.
    pub fn reply_id(turn: u64) -> String {
        Self::id_at(turn, 1)
    }

    /// Returns the text parts, with a blank line between them.
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            MessagePart::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n\n")
    }

    /// Returns whether the model made a call after the last [`MessagePart::StepStart`]. If it did, its
    /// next reply starts a new step.
    pub fn has_calls_in_last_step(&self) -> bool {
        self.parts[self.last_step_start()..].iter().any(|part| matches!(part, MessagePart::Call(_)))
    }

    pub(super) fn id_at(turn: u64, position: usize) -> String {
        format!("{turn}.{position}")
    }

    pub(super) fn add_reply(&mut self, reply: &Reply) {
        // A reply that follows one without calls continues it, perhaps in the middle of a word.
        if self.parts.is_empty() || self.has_calls_in_last_step() {
            self.parts.push(MessagePart::StepStart);
        }
        for part in &reply.parts {
            match (part, self.parts.last_mut()) {
                (Part::Text { text, .. } | Part::Reasoning { text, .. }, _) if text.is_empty() => {}
                (Part::Text { text, .. }, Some(MessagePart::Text(earlier)))
                | (Part::Reasoning { text, .. }, Some(MessagePart::Reasoning(earlier))) => {
                    earlier.push_str(text);
                }
                (Part::Text { text, .. }, _) => self.parts.push(MessagePart::Text(text.clone())),
                (Part::Reasoning { text, .. }, _) => {
                    self.parts.push(MessagePart::Reasoning(text.clone()));
                }
                (Part::Call { call, .. }, _) => self.parts.push(MessagePart::Call(MessageCall {
                    call: call.clone(),
                    output: None,
                    is_error: false,
                    is_denied: false,
                })),
                (Part::ProviderCall { call, .. }, _) => {
                    self.parts.push(MessagePart::ProviderCall(call.clone()));
                }
                _ => {}
            }
        }
        self.parts.extend(reply.citations().cloned().map(MessagePart::Citation));
    }

    /// Removes an answer that was not accepted. Returns whether it was given as text.
    pub(super) fn withdraw_answer(&mut self) -> bool {
        let is_text = !self.has_calls_in_last_step();
        if is_text {
            self.parts.truncate(self.last_step_start());
        }
        is_text
    }

    pub(super) fn add_result(&mut self, result: &ToolResult) {
        if let Some(call) = self.call_mut(&result.call_id) {
            call.output = Some(result.output.to_text());
            call.is_error = result.output.is_error;
        }
    }

    /// Returns the call with this id, if it belongs to the last reply.
    pub(super) fn call_mut(&mut self, id: &str) -> Option<&mut MessageCall> {
        let start = self.last_step_start();
        self.parts[start..].iter_mut().find_map(|part| match part {
            MessagePart::Call(call) if call.call.id == id => Some(call),
            _ => None,
        })
    }

    /// Returns the index after the last `StepStart`.
    fn last_step_start(&self) -> usize {
        let marker = self.parts.iter().rposition(|part| matches!(part, MessagePart::StepStart));
        marker.map_or(0, |index| index + 1)
    }
}
