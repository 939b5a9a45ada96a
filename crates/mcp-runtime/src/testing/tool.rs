//! The tools of a test server, and the calls that they receive.

use rmcp::{
    Peer, RoleServer,
    model::{CustomRequest, ProgressNotificationParam, ProgressToken, ServerRequest},
};
use serde_json::{Value, json};

/// A tool's definition, as the JSON that a [`TestServer`](super::TestServer) lists.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct TestTool(pub Value);

impl TestTool {
    /// Creates a tool with no arguments.
    pub fn new(name: &str, description: &str) -> Self {
        let schema = json!({ "type": "object", "properties": {}, "required": [] });
        Self(json!({ "name": name, "description": description, "inputSchema": schema }))
    }

    /// Adds a required argument of a JSON type, such as `integer`.
    pub fn argument(mut self, name: &str, json_type: &str) -> Self {
        self.0["inputSchema"]["properties"][name] = json!({ "type": json_type });
        if let Some(required) = self.0["inputSchema"]["required"].as_array_mut() {
            required.push(name.into());
        }
        self
    }

    /// Sets an annotation, such as `readOnlyHint`.
    pub fn hint(mut self, name: &str, value: bool) -> Self {
        self.0["annotations"][name] = value.into();
        self
    }

    pub(super) fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }
}

/// A call that reached a [`TestServer`](super::TestServer).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TestCall {
    /// The tool's name.
    pub name: String,
    /// The arguments.
    pub arguments: Value,
    /// The tool's definition when the call arrived, if the tool existed.
    pub definition: Option<TestTool>,
    /// The answers to the questions of an `input_required` result.
    pub answers: Value,
    /// The `requestState` of that result.
    pub state: Option<String>,
    /// The call's `_meta`.
    pub meta: Value,
    pub(super) peer: Peer<RoleServer>,
    pub(super) token: Option<ProgressToken>,
}

impl TestCall {
    /// Reports progress.
    pub async fn report(&self, done: f64, message: &str) {
        if let Some(token) = self.token.clone() {
            let progress = ProgressNotificationParam::new(token, done).with_message(message);
            let _ = self.peer.notify_progress(progress).await;
        }
    }

    /// Sends `elicitation/create`, as servers did before 2026-07-28, and returns the answer.
    pub async fn ask(&self, params: Value) -> Value {
        let request = CustomRequest::new("elicitation/create", Some(params));
        json!(self.peer.send_request(ServerRequest::CustomRequest(request)).await.ok())
    }
}
