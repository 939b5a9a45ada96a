//! What an embedder passes in order to continue a turn.

use std::{any::Any, fmt, sync::Arc};

use serde::de::DeserializeOwned;
use tool_router::IntoOutput;
use turn_core::{Budget, Environment, Model, Permissions};

use super::prompt::Edit;
use crate::{
    Typed,
    agent::Agent,
    record::{Choice, Decisions},
    typed::Reader,
};

/// What is needed to [continue](crate::Session::continue_turn) a paused or killed turn: the user's
/// decisions, the results from elsewhere, and the parts of its [`Prompt`](crate::Prompt) that no journal can hold.
#[must_use]
pub struct Continuation<T = ()> {
    pub(super) decisions: Decisions,
    pub(super) budget: Budget,
    pub(super) edits: Vec<Edit>,
    pub(super) reader: Reader<T>,
}

impl Continuation {
    /// Creates a continuation with no decisions. Whatever is left undecided goes to the session's
    /// approver, and stays open if that has nobody to ask.
    pub fn new() -> Self {
        Self {
            decisions: Decisions::new(),
            budget: Budget::default(),
            edits: Vec::new(),
            reader: Reader::untyped(),
        }
    }

    /// Passes the type and the checks of a typed answer again. The model still sees the recorded schema.
    pub fn answer<T: DeserializeOwned + 'static>(self, typed: Typed<T>) -> Continuation<T> {
        let reader = typed.reader();
        let Self { decisions, budget, edits, .. } = self.edit(|agent| agent.expect_answer(typed));
        Continuation { decisions, budget, edits, reader }
    }
}

impl<T> Continuation<T> {
    /// Approves the [open approval](crate::OpenApproval) with this id, exactly as it was listed. Calls
    /// keep their order, so an approved call that comes after an undecided one stays open.
    pub fn approve(mut self, id: impl Into<String>) -> Self {
        self.decisions.entry(id.into()).or_insert(Choice::Approve);
        self
    }

    /// Approves a call that a script made, as [`approve`](Self::approve) does. The same question is then
    /// not asked again in that script. See [`Decision::AllowForScript`](turn_core::Decision::AllowForScript).
    ///
    /// If the script stops again, this is kept only by a continuation that approves another of its calls.
    pub fn approve_for_script(mut self, id: impl Into<String>) -> Self {
        let choice = self.decisions.entry(id.into()).or_insert(Choice::Approve);
        if *choice == Choice::Approve {
            *choice = Choice::ApproveForScript;
        }
        self
    }

    /// Denies the open approval with this id, even if it is also approved. The model is told the reason.
    pub fn deny(mut self, id: impl Into<String>, reason: impl Into<String>) -> Self {
        self.decisions.insert(id.into(), Choice::Deny(reason.into()));
        self
    }

    /// Supplies the result of the call with this id, which [runs elsewhere](tool_router::Tool::external).
    ///
    /// The result is recorded at once, even if other calls stay open, and it is accepted even if the tool
    /// has changed since. It then passes the hooks, and is masked and shortened like any other. The journal
    /// keeps it as you gave it, apart from known secrets, whatever a hook makes of it.
    pub fn result(mut self, id: impl Into<String>, output: impl IntoOutput) -> Self {
        self.decisions.insert(id.into(), Choice::Result(output.into_output()));
        self
    }

    /// Adds limits for the rest of the turn. What the turn has spent so far counts towards them, and
    /// its own limits still hold, so this can only make its budget tighter.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Passes the prompt's [data](crate::Prompt::data) again.
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.edit(|agent| agent.add_turn_data(value))
    }

    /// Adds a model that the turn began with, if the session does not have it.
    pub fn model(self, model: impl Model) -> Self {
        self.edit(|agent| agent.fallbacks.push(Arc::new(model)))
    }

    /// Sets the present permissions, instead of the session's. The turn may do only what both these and
    /// its recorded permissions allow.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.edit(|agent| agent.settings.permissions = permissions)
    }

    /// Passes the prompt's [environment](crate::Prompt::environment) again.
    pub fn environment(self, environment: impl Environment) -> Self {
        self.edit(|agent| agent.add_environment(environment))
    }

    fn edit(mut self, edit: impl FnOnce(&mut Agent) + Send + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }
}

impl Default for Continuation {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Continuation<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuation").field("decisions", &self.decisions).finish_non_exhaustive()
    }
}
