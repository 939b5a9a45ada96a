use std::{any::Any, fmt};

use turn_core::{Budget, Environment, Permissions, TurnBuilder};

/// The user's input, with what should differ from the session's settings for this turn alone.
/// Any string is one.
#[must_use]
pub struct Prompt {
    pub(super) text: String,
    pub(super) edits: Vec<Edit>,
}

pub(super) type Edit = Box<dyn FnOnce(TurnBuilder) -> TurnBuilder + Send>;

impl Prompt {
    /// A prompt that changes no setting.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), edits: Vec::new() }
    }

    /// Hands this turn's tools a value, which they find with `context.turn().data()`.
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.edit(|turn| turn.data(value))
    }

    /// Sets this turn's permission baseline.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.edit(|turn| turn.permissions(permissions))
    }

    /// Sets how much this turn may spend, in the place of the session's budget.
    pub fn budget(self, budget: Budget) -> Self {
        self.edit(move |turn| turn.budget(budget))
    }

    /// Selects an environment for this turn, in the place of the session's of the same name.
    pub fn environment(self, environment: impl Environment) -> Self {
        self.edit(|turn| turn.environment(environment))
    }

    fn edit(mut self, edit: impl FnOnce(TurnBuilder) -> TurnBuilder + Send + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }
}

impl<T: Into<String>> From<T> for Prompt {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

impl fmt::Debug for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prompt").field("text", &self.text).finish_non_exhaustive()
    }
}
