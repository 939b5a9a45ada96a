use std::{any::Any, fmt, sync::Arc};

use mcp_runtime::McpRuntime;
use step_capture::Sources;
use tokio::{sync::mpsc, task::spawn_blocking};
use tool_router::Tool;
use turn_core::{Approver, Budget, Environment, Item, Model, Permissions, TurnBuilder};

use super::{Session, driver::Driver};
use crate::{
    Retries,
    journal::{Journal, JournalError, Record, Recording, resume},
    live::LiveState,
    record::now,
    replay::Player,
    run::Settings,
    state::answer_every_call,
};

/// The settings of a [`Session`] that has not started yet.
#[must_use]
pub struct SessionBuilder {
    id: String,
    settings: Settings,
    turn: TurnBuilder,
    sources: Sources,
    history: Vec<Item>,
    journal: Option<Box<dyn Journal>>,
    replay: Option<Recording>,
}

impl SessionBuilder {
    pub(super) fn new(model: Arc<dyn Model>) -> Self {
        let (system, retries, turn, sources, history, journal, replay) = Default::default();
        let settings = Settings { model, system, max_steps: 1_000, retries };
        let id = format!("{:016x}", fastrand::u64(..));
        Self { id, settings, turn, sources, history, journal, replay }
    }

    /// Sets the session's id, which is otherwise random. It is also the key for the provider's
    /// prompt cache. A resumed or replayed session keeps the one that it had.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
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

    /// Sets how much each Turn may spend. For one turn, see [`Prompt::budget`](crate::Prompt::budget).
    pub fn budget(self, budget: Budget) -> Self {
        self.turn(|turn| turn.budget(budget))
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
    /// Nothing is sent, run or written to a journal. Your prompts, system prompt, history, model
    /// settings and own tools are compared with the recorded ones, and a turn in which one differs
    /// fails with a diff. How turnstep encodes or words a request plays no part.
    pub fn replay(self, recording: Recording) -> Self {
        Self { replay: Some(recording), ..self }
    }

    /// Starts the session's task. This fails only if there is a journal that cannot be read.
    pub async fn build(self) -> Result<Session, JournalError> {
        let Self { id, settings, turn, sources, history, mut journal, replay } = self;
        let driver = if let Some(recording) = replay {
            let (player, state) = Player::new(recording.into_records(), &history);
            Driver::new(settings, turn, sources, LiveState::new(state, None), None, Some(player))
        } else {
            let records = match &mut journal {
                Some(journal) => journal.load_lazily().await?,
                None => Box::new(Vec::new()),
            };
            let is_new = records.read().next().is_none();
            let (state, requests) = match is_new {
                true => Default::default(),
                false => spawn_blocking(move || resume(&*records))
                    .await
                    .map_err(JournalError::store)??,
            };
            let requests = journal.is_some().then_some(requests);
            let state = LiveState::new(state, journal);
            if is_new {
                let cwd = turn.clone().build().cwd().map(|it| it.to_string_lossy().into_owned());
                state.commit(Record::Session { id, cwd, at: now(), history }, None);
            }
            Driver::new(settings, turn, sources, state, requests, None)
        };
        let (commands, received) = mpsc::unbounded_channel();
        let session = Session { id: driver.id().into(), commands };
        tokio::spawn(driver.serve(received));
        Ok(session)
    }

    fn turn(mut self, edit: impl FnOnce(TurnBuilder) -> TurnBuilder) -> Self {
        self.turn = edit(self.turn);
        self
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").field("id", &self.id).finish_non_exhaustive()
    }
}
