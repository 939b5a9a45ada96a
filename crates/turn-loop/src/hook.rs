//! What an embedder can put between the user, the model and the tools.

use std::sync::Arc;

use serde_json::Value;
use turn_core::{ToolCall, ToolOutput, Turn, async_trait};

/// Rules on a turn's input, calls, results and answer. Each method allows by default.
///
/// A session's hooks run in the order that they were added, each on what the one before has left.
/// The first refusal stands, and a panic is a refusal. A future is dropped if the Turn is cancelled.
///
/// What waits in a paused turn is shown to the hooks again when that goes on. If they then make
/// something else of it, the user is asked anew.
#[async_trait]
pub trait Hook: Send + Sync + 'static {
    /// Takes the prompt or a steer, before the model sees it. A refused prompt fails the turn, and a
    /// refused steer is dropped. The journal keeps the words as they came.
    async fn on_input(&self, _text: &str, _turn: &Turn) -> Ruling<String> {
        Ruling::Allow
    }

    /// Takes a call of any tool, before the user is asked. Other arguments are checked as the model's
    /// were, and are what an approval shows. The model is told which of its own were changed, or the
    /// reason for a refusal.
    async fn before_call(&self, _call: &CheckedCall, _turn: &Turn) -> Ruling<Value> {
        Ruling::Allow
    }

    /// Takes what a call gave, before it is masked and cut. Neither the model nor the journal gets an
    /// output that was refused or replaced. An agent's answer stays in that agent's records and events.
    async fn after_call(
        &self,
        _call: &CheckedCall,
        _output: &ToolOutput,
        _turn: &Turn,
    ) -> Ruling<ToolOutput> {
        Ruling::Allow
    }

    /// Takes the answer, which is JSON if it is typed. A refusal sends it back to the model with the
    /// reason. Its words have been streamed by then, and are [withdrawn](crate::Event::Withdrawn).
    async fn on_answer(&self, _text: &str, _turn: &Turn) -> Ruling<String> {
        Ruling::Allow
    }
}

/// What a [`Hook`] says.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Ruling<T> {
    /// It goes on as it is. A tool that needs approval still does.
    Allow,
    /// It is stopped, for this reason.
    Refuse(String),
    /// It goes on only if the user approves, who is shown this reason.
    Ask(String),
    /// This goes on in its place.
    Replace(T),
}

/// A call whose arguments fit its tool's schema.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedCall {
    /// The call's id, which stays the same in a continued turn.
    pub id: String,
    /// The tool, as the model knows it.
    pub name: String,
    /// A JSON object.
    pub arguments: Value,
}

impl CheckedCall {
    /// A model may write nothing at all for no arguments.
    pub(crate) fn of(ToolCall { id, name, arguments }: &ToolCall) -> Self {
        let arguments = Value::Object(serde_json::from_str(arguments).unwrap_or_default());
        Self { id: id.clone(), name: name.clone(), arguments }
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
