//! Gives each call the identity that its idempotency key is made from.
//!
//! If the model repeats a call whose outcome is unknown, the repeat takes over that call's identity.
//! A service can then tell that it has seen the call before.

use serde_json::Value;
use turn_core::ToolCall;

use super::{Call, State};
use crate::CheckedCall;

/// A call that was running when its process died. It is remembered until a repeat of it succeeds.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct UnknownOutcome {
    identity: String,
    tool: String,
    /// The arguments as the model wrote them.
    arguments: Value,
    /// The id of the call that repeats it, in the last reply or in one of its scripts.
    repeated_by: Option<String>,
}

impl State {
    /// Returns a text that no other call of any session has. Keys that services have stored depend on
    /// it, so its form must not change.
    pub(crate) fn call_identity(&self, id: &str) -> String {
        let mut unknown = self.turn.unknown_outcomes.iter();
        match unknown.find(|unknown| unknown.repeated_by.as_deref() == Some(id)) {
            Some(repeated) => repeated.identity.clone(),
            None => {
                // The time tells this session from a deleted one that had the same id.
                let at = self.last_step.at.unwrap_or(0);
                format!("{:?} {} {at} {id:?}", self.id, self.last_step.number)
            }
        }
    }

    /// Remembers the calls that the previous process left running.
    pub(super) fn note_unknown_outcomes(&mut self) {
        let interrupted = self.current_calls().filter(|call| call.outcome_would_be_unknown());
        let interrupted: Vec<_> = interrupted
            .map(|Call { written, .. }| UnknownOutcome {
                identity: self.call_identity(&written.id),
                tool: written.name.clone(),
                arguments: CheckedCall::parse_arguments(&written.arguments),
                repeated_by: None,
            })
            .collect();
        for unknown in interrupted {
            if self.turn.unknown_outcomes.iter().all(|known| known.identity != unknown.identity) {
                self.turn.unknown_outcomes.push(unknown);
            }
        }
    }

    /// Finds the calls of a new reply that repeat a call of unknown outcome.
    pub(super) fn match_repeated_calls(&mut self) {
        for unknown in &mut self.turn.unknown_outcomes {
            unknown.repeated_by = None;
        }
        for call in &self.turn.calls {
            match_repeat(&mut self.turn.unknown_outcomes, &call.written);
        }
    }

    /// Does the same for a call that a script has just made.
    pub(super) fn match_repeated_call(&mut self, call: &ToolCall) {
        match_repeat(&mut self.turn.unknown_outcomes, call);
    }

    /// Forgets the call of unknown outcome that the successful call with this id has repeated.
    pub(super) fn settle_unknown_outcome(&mut self, id: &str) {
        self.turn.unknown_outcomes.retain(|unknown| unknown.repeated_by.as_deref() != Some(id));
    }
}

/// Marks `call` as the repeat of the first call of unknown outcome that is the same and has none yet.
fn match_repeat(unknown_outcomes: &mut [UnknownOutcome], call: &ToolCall) {
    let is_repeated = |unknown: &&mut UnknownOutcome| {
        unknown.repeated_by.is_none()
            && unknown.tool == call.name
            && unknown.arguments == CheckedCall::parse_arguments(&call.arguments)
    };
    if let Some(unknown) = unknown_outcomes.iter_mut().find(is_repeated) {
        unknown.repeated_by = Some(call.id.clone());
    }
}
