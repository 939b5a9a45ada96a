//! A tool call, as a part of the client's message and as the chunks that bring the client there.

use serde_json::{Value, json};
use turn_loop::OpenApproval;

#[derive(Clone, PartialEq)]
pub(crate) struct ToolPart {
    pub(crate) id: String,
    pub(crate) name: String,
    /// The arguments as JSON text, or as much of it as has arrived.
    pub(crate) arguments: String,
    pub(crate) state: ToolState,
}

#[derive(Clone, PartialEq)]
pub(crate) enum ToolState {
    Streaming,
    /// The server is running the call.
    Running,
    NeedsApproval(OpenApproval),
    /// The client is to run the call.
    NeedsResult,
    Output(String),
    Error(String),
    Denied,
    /// The provider has run the call, and does not show its output.
    RunByProvider,
}

impl ToolPart {
    pub(crate) fn new(id: &str, name: &str, arguments: &str, state: ToolState) -> Self {
        Self { id: id.to_owned(), name: name.to_owned(), arguments: arguments.to_owned(), state }
    }

    pub(crate) fn waiting_for(open: &OpenApproval) -> Self {
        let state = if open.needs_result {
            ToolState::NeedsResult
        } else {
            ToolState::NeedsApproval(open.clone())
        };
        Self::new(open.call_id(), &open.name, &open.arguments, state)
    }

    pub(crate) fn is_finished(&self) -> bool {
        use ToolState::*;
        matches!(self.state, Output(_) | Error(_) | Denied | RunByProvider)
    }

    /// Returns the part as a `UIMessage` holds it.
    pub(crate) fn to_json(&self) -> Value {
        let mut part = match &self.state {
            ToolState::Streaming => json!({ "state": "input-streaming" }),
            ToolState::Running | ToolState::NeedsResult => json!({ "state": "input-available" }),
            ToolState::NeedsApproval(open) => json!({
                "state": "approval-requested",
                "approval": { "id": open.id, "descriptor": describe(open) },
            }),
            ToolState::Output(text) => {
                json!({ "state": "output-available", "output": output(text) })
            }
            ToolState::RunByProvider => json!({ "state": "output-available", "output": null }),
            ToolState::Error(text) => json!({ "state": "output-error", "errorText": text }),
            ToolState::Denied => json!({
                "state": "output-denied",
                "approval": { "id": self.id, "approved": false },
            }),
        };
        part["type"] = format!("tool-{}", self.name).into();
        part["toolCallId"] = self.id.as_str().into();
        part["input"] = self.input();
        part["providerExecuted"] = self.is_provider_executed().into();
        part
    }

    /// Returns the chunks that bring a client to this part. `shown` is what it has of the call so far.
    pub(crate) fn chunks(&self, shown: Option<&Self>) -> Vec<Value> {
        let mut chunks = Vec::new();
        let has_input = shown.is_some_and(|shown| {
            shown.input() == self.input() && (self.is_finished() || !shown.is_provider_executed())
        });
        let mut push = |kind: &str, mut chunk: Value| {
            chunk["type"] = kind.into();
            chunk["toolCallId"] = self.id.as_str().into();
            chunks.push(chunk);
        };
        let provider_executed = self.is_provider_executed();
        if matches!(self.state, ToolState::Running | ToolState::NeedsResult) {
            // Without `providerExecuted`, this chunk makes the client run the call.
            let chunk = json!({ "toolName": self.name, "input": self.input(), "providerExecuted": provider_executed });
            push("tool-input-available", chunk);
        } else if !has_input {
            push(
                "tool-input-start",
                json!({ "toolName": self.name, "providerExecuted": provider_executed }),
            );
            let is_complete = self.state != ToolState::Streaming;
            let text = if is_complete { self.input().to_string() } else { self.arguments.clone() };
            push("tool-input-delta", json!({ "inputTextDelta": text }));
        }
        match &self.state {
            ToolState::Streaming | ToolState::Running | ToolState::NeedsResult => {}
            ToolState::NeedsApproval(open) => {
                let chunk = json!({ "approvalId": open.id, "approvalDescriptor": describe(open) });
                push("tool-approval-request", chunk);
            }
            ToolState::Output(text) => {
                push(
                    "tool-output-available",
                    json!({ "output": output(text), "providerExecuted": true }),
                );
            }
            ToolState::RunByProvider => push("tool-output-available", json!({ "output": null })),
            ToolState::Error(text) => {
                push("tool-output-error", json!({ "errorText": text, "providerExecuted": true }));
            }
            ToolState::Denied => {
                // The client's types promise that a denied call has an approval.
                if shown.is_none() {
                    push("tool-approval-request", json!({ "approvalId": self.id }));
                }
                push("tool-output-denied", json!({}));
            }
        }
        chunks
    }

    /// Whether the client has nothing to do for the call. Its helpers for `sendAutomaticallyWhen` then
    /// neither wait for the call nor send a request because of it.
    fn is_provider_executed(&self) -> bool {
        self.is_finished() || self.state == ToolState::Running
    }

    fn input(&self) -> Value {
        match self.arguments.trim() {
            "" => json!({}),
            json => serde_json::from_str(json).unwrap_or_else(|_| json.into()),
        }
    }
}

/// Returns a result as JSON if it is an object or an array, and otherwise as text.
fn output(text: &str) -> Value {
    let json = text.starts_with(['{', '[']).then(|| serde_json::from_str(text).ok());
    json.flatten().unwrap_or_else(|| text.into())
}

fn describe(open: &OpenApproval) -> Value {
    json!({ "detail": open.detail, "reason": open.reason })
}
