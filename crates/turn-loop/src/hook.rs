//! The embedder's code that runs between the user, the model and the tools.

use std::sync::Arc;

use serde_json::Value;
use turn_core::{ToolCall, ToolOutput, Turn, async_trait};

/// Inspects a turn's input, calls, results and answer. Each method allows everything by default.
///
/// A session's hooks run in the order that they were added, and each sees the previous one's
/// replacement. The first refusal is final, and a panic counts as a refusal. A hook's future is dropped
/// if the Turn is cancelled.
///
/// When a paused turn is continued, the hooks see what was waiting once more. If they then replace it
/// with something else, the user is asked again.
#[async_trait]
pub trait Hook: Send + Sync + 'static {
    /// Receives the prompt or a steer before the model does. A refused prompt fails the turn, and a
    /// refused steer is dropped. The journal also keeps the original text.
    async fn on_input(&self, _text: &str, _turn: &Turn) -> Ruling<String> {
        Ruling::Allow
    }

    /// Receives a call of any tool before the user is asked about it. Replacement arguments are
    /// validated like the model's, and an approval shows them. The model is told which of its own
    /// arguments were changed, or why the call was refused.
    async fn before_call(&self, _call: &CheckedCall, _turn: &Turn) -> Ruling<Value> {
        Ruling::Allow
    }

    /// Receives a call's output before it is masked and cut. An output that is refused or replaced
    /// reaches neither the model nor the journal, with two exceptions. An agent's answer stays in that
    /// agent's own records and events, and a [supplied result](crate::Continuation::result) is recorded
    /// before any hook sees it.
    ///
    /// A file that the call read counts as seen only if the model receives all of the output's text.
    async fn after_call(
        &self,
        _call: &CheckedCall,
        _output: &ToolOutput,
        _turn: &Turn,
    ) -> Ruling<ToolOutput> {
        Ruling::Allow
    }

    /// Receives the answer, which is JSON if it is typed. A refused answer goes back to the model with
    /// the reason. Its text has been streamed by then, and is [withdrawn](crate::Event::Withdrawn).
    async fn on_answer(&self, _text: &str, _turn: &Turn) -> Ruling<String> {
        Ruling::Allow
    }
}

/// A [`Hook`]'s decision.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Ruling<T> {
    /// Lets it through unchanged. A tool that needs approval still needs it.
    Allow,
    /// Stops it, for this reason.
    Refuse(String),
    /// Lets it through only if the user approves. They are shown this reason.
    Ask(String),
    /// Uses this value instead.
    Replace(T),
}

/// A call whose arguments fit its tool's schema.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedCall {
    /// The call's id, which stays the same in a continued turn.
    pub id: String,
    /// The tool's name, as the model knows it.
    pub name: String,
    /// The arguments, as a JSON object.
    pub arguments: Value,
}

impl CheckedCall {
    /// Creates a call, for example to test a hook.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self { id: id.into(), name: name.into(), arguments }
    }

    pub(crate) fn of(call: &ToolCall) -> Self {
        Self::new(&call.id, &call.name, Self::parse_arguments(&call.arguments))
    }

    /// For a tool without arguments, a model may write nothing at all.
    pub(crate) fn parse_arguments(json: &str) -> Value {
        Value::Object(serde_json::from_str(json).unwrap_or_default())
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl<H: Hook + ?Sized> Hook for Arc<H> {
    async fn on_input(&self, text: &str, turn: &Turn) -> Ruling<String> {
        H::on_input(self, text, turn).await
    }

    async fn before_call(&self, call: &CheckedCall, turn: &Turn) -> Ruling<Value> {
        H::before_call(self, call, turn).await
    }

    async fn after_call(
        &self,
        call: &CheckedCall,
        output: &ToolOutput,
        turn: &Turn,
    ) -> Ruling<ToolOutput> {
        H::after_call(self, call, output, turn).await
    }

    async fn on_answer(&self, text: &str, turn: &Turn) -> Ruling<String> {
        H::on_answer(self, text, turn).await
    }
}
