//! The input of one turn, with the settings for that turn alone.

use std::{any::Any, fmt, sync::Arc};

use serde::de::DeserializeOwned;
use turn_core::{Attachment, Budget, Environment, Model, Permissions};

use crate::{Typed, agent::Agent, state::RewindTarget, typed::Reader};

/// The user's input, and any settings that differ from the session's for this turn alone.
///
/// Any string converts into a prompt. `T` is the type of the turn's [answer](Self::answer).
#[must_use]
pub struct Prompt<T = ()> {
    pub(super) text: String,
    pub(super) quote: String,
    pub(super) details: Details,
    pub(super) edits: Vec<Edit>,
    pub(super) reader: Reader<T>,
}

/// What a prompt has besides its text and its settings.
#[derive(Default)]
pub(super) struct Details {
    /// The name and the bytes of each attached file.
    pub(super) files: Vec<(String, Vec<u8>)>,
    /// The files of a recorded prompt that is sent again.
    pub(super) recorded_files: Vec<Attachment>,
    /// The quote of that prompt, which is sent unless there is a new one.
    pub(super) recorded_quote: String,
    pub(super) message_id: Option<String>,
    pub(super) replaces: Option<Box<RewindTarget>>,
}

/// A change to the session's agent for one turn.
pub(super) type Edit = Box<dyn FnOnce(&mut Agent) + Send>;

impl Prompt {
    /// Creates a prompt that changes no setting.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            quote: String::new(),
            details: Details::default(),
            edits: Vec::new(),
            reader: Reader::untyped(),
        }
    }

    /// Asks for an answer of type `T`, which is returned as [`Answer::value`](crate::Answer::value).
    pub fn answer<T: DeserializeOwned + 'static>(self, typed: Typed<T>) -> Prompt<T> {
        let reader = typed.reader();
        let Self { text, quote, details, edits, .. } =
            self.edit(|agent| agent.expect_answer(typed));
        Prompt { text, quote, details, edits, reader }
    }

    /// Makes this prompt rewind the conversation to `target` first.
    pub(crate) fn rewinding_to(mut self, target: RewindTarget) -> Self {
        self.details.replaces = Some(target.into());
        self
    }

    /// Gives this prompt the quote and the files of the recorded one that it repeats.
    pub(crate) fn with_recorded(mut self, quote: &str, files: &[Attachment]) -> Self {
        self.details.recorded_quote = quote.to_owned();
        self.details.recorded_files = files.to_vec();
        self
    }
}

impl<T> Prompt<T> {
    /// Attaches an image or a PDF. The type is detected from the bytes, and a large image is scaled
    /// down. Any other file fails the turn before a request is sent, and so does one that the model
    /// cannot be shown.
    pub fn attach(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.details.files.push((name.into(), bytes.into()));
        self
    }

    /// Sets the id that the prompt has in the [transcript](crate::journal::Transcript), such as one that
    /// your client chose. It should differ from those of the other messages there.
    pub fn message_id(mut self, id: impl Into<String>) -> Self {
        self.details.message_id = Some(id.into());
        self
    }

    /// Appends text that the operator did not write, such as a diff or a log. Nothing in it counts as a
    /// [mention](Self::operator_input).
    pub fn quote(mut self, text: &str) -> Self {
        self.quote += text;
        self
    }

    /// Marks this prompt and its steers as written by the operator. Only in the operator's input does
    /// `@server` require a server, and `$skill` load a skill.
    pub fn operator_input(self) -> Self {
        self.edit(|agent| agent.settings.has_operator_input = true)
    }

    /// Uses this model for this turn. The session's fallbacks stay.
    pub fn model(self, model: impl Model) -> Self {
        self.edit(|agent| agent.model = Arc::new(model))
    }

    /// Sets how hard this turn's models think: `low`, `medium`, `high`, or any other value that
    /// their provider accepts.
    pub fn effort(self, effort: impl Into<String>) -> Self {
        let effort = Some(effort.into());
        self.edit(|agent| agent.settings.effort = effort)
    }

    /// Gives the model instructions for this turn alone. They are appended as a block of the
    /// world, so the provider's cache stays valid.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.edit(|agent| agent.settings.instructions = Some(text))
    }

    /// Offers only the tools that the model knows by these names, such as `mcp__git__log`.
    pub fn only_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names = names.into_iter().map(Into::into).collect();
        self.edit(|agent| agent.settings.only_tools = Some(names))
    }

    /// Passes this turn's tools a value, which they read with `context.turn().data()`.
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.edit(|agent| agent.add_turn_data(value))
    }

    /// Sets this turn's permission baseline.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.edit(|agent| agent.settings.permissions = permissions)
    }

    /// Sets how much this turn may spend, instead of the session's budget.
    pub fn budget(self, budget: Budget) -> Self {
        self.edit(move |agent| agent.settings.budget = budget)
    }

    /// Adds an environment for this turn. It replaces the session's environment of the same name.
    pub fn environment(self, environment: impl Environment) -> Self {
        self.edit(|agent| agent.add_environment(environment))
    }

    fn edit(mut self, edit: impl FnOnce(&mut Agent) + Send + 'static) -> Self {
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
