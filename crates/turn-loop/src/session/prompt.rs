use std::{any::Any, fmt, sync::Arc};

use serde::de::DeserializeOwned;
use turn_core::{Budget, Environment, Model, Permissions};

use crate::{Typed, plan::Plan, typed::Read};

/// The user's input, with what should differ from the session's settings for this turn alone.
/// Any string is one. `T` is the type of its [answer](Self::answer).
#[must_use]
pub struct Prompt<T = ()> {
    pub(super) text: String,
    pub(super) files: Files,
    pub(super) edits: Vec<Edit>,
    pub(super) read: Read<T>,
}

/// Each with its name.
pub(super) type Files = Vec<(String, Vec<u8>)>;
pub(super) type Edit = Box<dyn FnOnce(&mut Plan) + Send>;

impl Prompt {
    /// A prompt that changes no setting.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), files: Vec::new(), edits: Vec::new(), read: |_| Ok(()) }
    }

    /// Asks for an answer of a type, which comes as [`Answer::value`](crate::Answer::value).
    pub fn answer<T: DeserializeOwned + 'static>(self, typed: Typed<T>) -> Prompt<T> {
        let Self { text, files, edits, .. } = self.edit(|plan| plan.expect(typed));
        Prompt { text, files, edits, read: Typed::<T>::read }
    }
}

impl<T> Prompt<T> {
    /// Attaches an image or a PDF. Its type comes from its bytes, and a large image is scaled. Any
    /// other file fails the turn before it begins, and so does one that the model cannot be shown.
    pub fn attach(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), bytes.into()));
        self
    }

    /// Marks this prompt and its steers as the operator's own words. Only in those does `@server`
    /// require a server, and `$skill` load a skill.
    pub fn operator_input(self) -> Self {
        self.edit(|plan| plan.edit_turn(|turn| turn.operator_input(true)))
    }

    /// Uses this model for this turn. The session's fallbacks stay.
    pub fn model(self, model: impl Model) -> Self {
        self.edit(|plan| plan.model = Arc::new(model))
    }

    /// Sets how hard this turn's models think: `low`, `medium`, `high`, or what else they take.
    pub fn effort(self, effort: impl Into<String>) -> Self {
        let effort = Some(effort.into());
        self.edit(|plan| plan.effort = effort)
    }

    /// Tells the model something that holds for this turn alone. It is appended as a block of the
    /// world, so the provider's cache stays valid.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.edit(|plan| plan.edit_turn(|turn| turn.instructions(text)))
    }

    /// Offers only the tools that the model knows by these names, such as `mcp__git__log`.
    pub fn only_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        self.edit(|plan| plan.edit_turn(|turn| turn.only_tools(names)))
    }

    /// Hands this turn's tools a value, which they find with `context.turn().data()`.
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.edit(|plan| plan.data(value))
    }

    /// Sets this turn's permission baseline.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.edit(|plan| plan.edit_turn(|turn| turn.permissions(permissions)))
    }

    /// Sets how much this turn may spend, in the place of the session's budget.
    pub fn budget(self, budget: Budget) -> Self {
        self.edit(move |plan| plan.edit_turn(|turn| turn.budget(budget)))
    }

    /// Selects an environment for this turn, in the place of the session's of the same name.
    pub fn environment(self, environment: impl Environment) -> Self {
        self.edit(|plan| plan.select(environment))
    }

    fn edit(mut self, edit: impl FnOnce(&mut Plan) + Send + 'static) -> Self {
        self.edits.push(Box::new(edit));
        self
    }
}

impl<S: Into<String>> From<S> for Prompt {
    fn from(text: S) -> Self {
        Self::new(text)
    }
}

impl<T> fmt::Debug for Prompt<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prompt").field("text", &self.text).finish_non_exhaustive()
    }
}
