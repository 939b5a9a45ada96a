use std::{any::Any, fmt, sync::Arc};

use mcp_runtime::McpRuntime;
use step_capture::{Capturer, Sources};
use tokio::sync::mpsc;
use tool_router::Tool;
use turn_core::{Approver, Bytes, Environment, Item, Model, Permissions, Turn, TurnBuilder};

use crate::{
    Retries, Session,
    conversation::Conversation,
    driver::Driver,
    journal::{
        Journal, JournalError, Record, Recorder, Recording, Restored, Writer, answer_every_call,
        now,
    },
    replay::Player,
    transcript::Transcript,
};

/// The settings of a [`Session`] that has not started yet.
#[must_use]
pub struct SessionBuilder {
    settings: Settings,
    sources: Sources,
    history: Vec<Item>,
    journal: Option<Box<dyn Journal>>,
    replay: Option<Recording>,
}

pub(crate) struct Settings {
    pub(crate) id: String,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) turn: TurnBuilder,
    pub(crate) system: String,
    pub(crate) max_steps: usize,
    pub(crate) retries: Retries,
}

impl SessionBuilder {
    pub(crate) fn new(model: Arc<dyn Model>) -> Self {
        let settings = Settings {
            id: format!("{:016x}", fastrand::u64(..)),
            model,
            turn: Turn::builder(),
            system: String::new(),
            max_steps: 1_000,
            retries: Retries::default(),
        };
        Self { settings, sources: Sources::default(), history: vec![], journal: None, replay: None }
    }

    /// Sets the session's id, which is otherwise random. It is also the key for the provider's
    /// prompt cache. A resumed or replayed session keeps the one that it had.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.settings.id = id.into();
        self
    }

    /// Sets the system prompt.
    pub fn system(mut self, prompt: impl Into<String>) -> Self {
        self.settings.system = prompt.into();
        self
    }

    /// Offers this tool in every Step.
    pub fn tool(self, tool: Tool) -> Self {
        self.sources(|sources| sources.tool(tool))
    }

    /// Offers the tools of these servers. Sessions can share a runtime, and add private ones.
    pub fn mcp(self, runtime: McpRuntime) -> Self {
        self.sources(|sources| sources.mcp(runtime))
    }

    /// Edits what else Steps are captured from, such as your own section of the world.
    pub fn sources(self, edit: impl FnOnce(Sources) -> Sources) -> Self {
        Self { sources: edit(self.sources), ..self }
    }

    /// Selects an environment for every Turn. The first gives the working directory.
    pub fn environment(self, environment: impl Environment) -> Self {
        self.turn(|turn| turn.environment(environment))
    }

    /// Sets every Turn's permission baseline.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.turn(|turn| turn.permissions(permissions))
    }

    /// Sets who is asked for approval. With nobody, a call that needs it is refused.
    pub fn approver(self, approver: impl Approver) -> Self {
        self.turn(|turn| turn.approver(approver))
    }

    /// Hands the tools of every Turn a value. For one turn, see [`Prompt::data`](crate::Prompt::data).
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.turn(|turn| turn.data(value))
    }

    /// Sets how many Steps a turn may take. The default is 1,000.
    pub fn max_steps(mut self, max_steps: usize) -> Self {
        self.settings.max_steps = max_steps;
        self
    }

    /// Sets when a failed request is sent again.
    pub fn retries(mut self, retries: Retries) -> Self {
        self.settings.retries = retries;
        self
    }

    /// Starts from this history, unless the journal has one. A call with no result is given one
    /// that says its outcome is unknown, and a result with no call is left out.
    pub fn history(self, history: impl IntoIterator<Item = Item>) -> Self {
        Self { history: answer_every_call(history), ..self }
    }

    /// Records the session in `journal`. If that already holds one, it is resumed.
    pub fn journal(self, journal: impl Journal) -> Self {
        Self { journal: Some(Box::new(journal)), ..self }
    }

    /// Has `recording` play the model, the tools, the MCP servers and the world.
    ///
    /// Nothing is sent or run. Each request is built from your present prompts, system prompt, tools
    /// and model settings, and the first that is not the recorded one fails its turn with a diff.
    pub fn replay(self, recording: Recording) -> Self {
        Self { replay: Some(recording), ..self }
    }

    /// Starts the session's task. This fails only if there is a journal that cannot be read.
    pub async fn build(self) -> Result<Session, JournalError> {
        let Self { mut settings, sources, mut history, mut journal, replay } = self;
        let records =
            journal.as_mut().map(|journal| journal.load()).transpose()?.unwrap_or_default();
        let player =
            replay.map(|recording| Player::new(recording, &mut settings.id, sources.clone()));

        let journal = Writer::new(journal);
        let (conversation, capturer) = if records.is_empty() {
            let recorder = Recorder::new(journal.clone());
            let cwd =
                settings.turn.clone().build().cwd().map(|it| it.to_string_lossy().into_owned());
            let id = settings.id.clone();
            journal.write(|| Record::Session { id, cwd, at: now(), history: history.clone() });
            let transcript = Transcript::new(std::mem::take(&mut history), Bytes::new());
            (
                Conversation { journal, recorder, transcript, ..Conversation::default() },
                Capturer::new(sources),
            )
        } else {
            let mut restored = Restored::from(records)?;
            settings.id = std::mem::take(&mut restored.id);
            let capturer = restored.capturer(sources);
            (restored.into_conversation(journal), capturer)
        };

        let (commands, inbox) = mpsc::unbounded_channel();
        let session = Session { id: settings.id.as_str().into(), commands };
        tokio::spawn(Driver { settings, capturer, conversation, player }.serve(inbox));
        Ok(session)
    }

    fn turn(mut self, edit: impl FnOnce(TurnBuilder) -> TurnBuilder) -> Self {
        self.settings.turn = edit(self.settings.turn);
        self
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").field("id", &self.settings.id).finish_non_exhaustive()
    }
}
