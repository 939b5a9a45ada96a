use std::{any::Any, fmt, sync::Arc};

use serde::de::DeserializeOwned;
use turn_core::{Environment, Model, Permissions};

use super::prompt::Edit;
use crate::{
    Typed,
    plan::Plan,
    record::{Choice, Decisions},
    typed::Read,
};

/// How a paused or killed turn [goes on](crate::Session::continue_turn): the user's decisions, and
/// what its [`Prompt`](crate::Prompt) had that no journal can hold.
#[must_use]
pub struct Continuation<T = ()> {
    pub(super) decisions: Decisions,
    pub(super) edits: Vec<Edit>,
    pub(super) read: Read<T>,
}

impl Continuation {
    /// One that decides nothing. What still needs approval then goes to the session's approver, and
    /// stays open if that has nobody to ask.
    pub fn new() -> Self {
        Self { decisions: Decisions::new(), edits: Vec::new(), read: |_| Ok(()) }
    }

    /// Gives the type and the checks of a typed answer again. The model goes by the recorded schema.
    pub fn answer<T: DeserializeOwned + 'static>(self, typed: Typed<T>) -> Continuation<T> {
        let Self { decisions, edits, .. } = self.edit(|plan| plan.expect(typed));
        Continuation { decisions, edits, read: Typed::<T>::read }
    }
}

impl<T> Continuation<T> {
    /// Says yes to the [open approval](crate::OpenApproval) with this id, just as it was listed. Calls
    /// keep their order, so one that comes after an undecided call stays open.
    pub fn approve(mut self, id: impl Into<String>) -> Self {
        self.decisions.entry(id.into()).or_insert(Choice::Approve);
        self
    }

    /// Says no to it, whatever else is said. The model is told the reason.
    pub fn deny(mut self, id: impl Into<String>, reason: impl Into<String>) -> Self {
        self.decisions.insert(id.into(), Choice::Deny(reason.into()));
        self
    }

    /// Gives the prompt's [data](crate::Prompt::data) again.
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.edit(|plan| plan.data(value))
    }

    /// Gives a model that the turn may name, besides the session's.
    pub fn model(self, model: impl Model) -> Self {
        self.edit(|plan| plan.fallbacks.push(Arc::new(model)))
    }

    /// Sets what is allowed at present, in the place of the session's baseline. The turn gets what both
    /// these and its own allow.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.edit(|plan| plan.edit_turn(|turn| turn.permissions(permissions)))
    }

    /// Gives the prompt's [environment](crate::Prompt::environment) again.
    pub fn environment(self, environment: impl Environment) -> Self {
        self.edit(|plan| plan.select(environment))
    }

    fn edit(mut self, edit: impl FnOnce(&mut Plan) + Send + 'static) -> Self {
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
