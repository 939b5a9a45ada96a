use std::{any::Any, fmt, sync::Arc};

use mcp_runtime::McpRuntime;
use step_capture::Sources;
use tokio::{sync::mpsc, task::spawn_blocking};
use tool_router::Tool;
use turn_core::{Approver, Budget, Environment, Item, Model, Permissions, TurnBuilder};

use super::{
    Session,
    child::Agent,
    driver::{Driver, first_record},
};
use crate::{
    BuildError, Hook, Retries,
    journal::{Journal, JournalError, Recording, Writer, resume},
    live::{LiveState, Store},
    plan::Plan,
    replay::Player,
    state::answer_every_call,
};

/// The settings of a [`Session`] that has not started yet.
#[must_use]
pub struct SessionBuilder {
    id: String,
    plan: Plan,
    sources: Sources,
    history: Vec<Item>,
    journal: Option<Box<dyn Journal>>,
    replay: Option<Recording>,
}

impl SessionBuilder {
    pub(super) fn new(model: Arc<dyn Model>) -> Self {
        let (sources, history, journal, replay) = Default::default();
        let (id, plan) = (format!("{:016x}", fastrand::u64(..)), Plan::new(model));
        Self { id, plan, sources, history, journal, replay }
    }

    /// Sets the session's id, which is otherwise random. It is also the key for the provider's
    /// prompt cache. A resumed or replayed session keeps the one that it had.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }

    /// Sets the system prompt.
    pub fn system(mut self, prompt: impl Into<String>) -> Self {
        self.plan.system = prompt.into();
        self
    }

    /// Adds a model that a turn moves to when those before it stay unavailable, or their quota is
    /// spent. It may speak another wire. Each turn starts with the first again.
    pub fn fallback(mut self, model: impl Model) -> Self {
        self.plan.fallbacks.push(Arc::new(model));
        self
    }

    /// Adds a hook, which rules after those that were added before.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.plan.hooks.push(Arc::new(hook));
        self
    }

    /// Marks all input as [the operator's](crate::Prompt::operator_input), as in a program that only
    /// its owner talks to.
    pub fn operator_input(self) -> Self {
        self.turn(|turn| turn.operator_input(true))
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

    /// Selects an environment for every Turn. The first gives the working directory, and each needs
    /// a name of its own.
    pub fn environment(mut self, environment: impl Environment) -> Self {
        self.plan.select(environment);
        self
    }

    /// Sets every Turn's permission baseline.
    pub fn permissions(self, permissions: Permissions) -> Self {
        self.turn(|turn| turn.permissions(permissions))
    }

    /// Sets who is asked for approval. With nobody, a call that needs it is refused. With
    /// [`Decision::Pause`](turn_core::Decision::Pause), each such call pauses its turn.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.plan.approver = Arc::new(approver);
        self
    }

    /// Hands the tools of every Turn a value. For one turn, see [`Prompt::data`](crate::Prompt::data).
    pub fn data(self, value: impl Any + Send + Sync) -> Self {
        self.turn(|turn| turn.data(value))
    }

    /// Sets how many Steps a turn may take. The default is 1,000.
    pub fn max_steps(mut self, max_steps: usize) -> Self {
        self.plan.max_steps = max_steps;
        self
    }

    /// Sets how much each Turn may spend. For one turn, see [`Prompt::budget`](crate::Prompt::budget).
    pub fn budget(self, budget: Budget) -> Self {
        self.turn(|turn| turn.budget(budget))
    }

    /// Sets when a failed request is sent again.
    pub fn retries(mut self, retries: Retries) -> Self {
        self.plan.retries = retries;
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

    /// Starts the session's task.
    pub async fn build(self) -> Result<Session, BuildError> {
        let Self { id, plan, sources, history, mut journal, replay } = self.checked()?;
        let driver = if let Some(recording) = replay {
            let (player, state) = Player::new(recording.into_records(), &history);
            let state = LiveState::new(state, Store::Nowhere);
            let mut driver = Driver::new(plan, sources, state, Default::default());
            driver.player = Some(player);
            driver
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
            let store = journal.map(Writer::new).map_or(Store::Nowhere, Store::Journal);
            let state = LiveState::new(state, store);
            if is_new {
                state.commit(first_record(id, &plan, history), None);
            }
            Driver::new(plan, sources, state, requests)
        };
        let (commands, received) = mpsc::unbounded_channel();
        let session = Session { id: driver.id().into(), commands };
        tokio::spawn(driver.serve(received));
        Ok(session)
    }

    /// Makes this agent a tool, which takes a task and gives the answer. Each call is a new session
    /// inside the caller's turn, so the id, journal, replay and approver that were set here play no part.
    ///
    /// It is cancelled with that turn and spends from its budget. It sees that turn's data, is
    /// [allowed no more](TurnBuilder::part_of), and its calls pass that turn's hooks after its own.
    /// Its approvals and [events](crate::Event::Child) go up, and its records go into the caller's
    /// journal, so it pauses and is continued with the caller.
    pub fn into_tool(self, name: &str, description: &str) -> Result<Tool, BuildError> {
        let Self { plan, sources, history, .. } = self.checked()?;
        let agent = Arc::new(Agent { name: name.into(), plan, sources, history });
        Ok(Tool::typed(name, description, move |task, context| {
            let agent = agent.clone();
            async move { agent.run(task, context).await }
        }))
    }

    fn checked(self) -> Result<Self, BuildError> {
        if let Some(name) = self.sources.repeated_name() {
            return Err(BuildError::SameName(format!(
                "two sections of the world are called `{name}`"
            )));
        }
        Ok(Self { plan: self.plan.checked().map_err(BuildError::SameName)?, ..self })
    }

    fn turn(mut self, edit: impl FnOnce(TurnBuilder) -> TurnBuilder) -> Self {
        self.plan.edit_turn(edit);
        self
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").field("id", &self.id).finish_non_exhaustive()
    }
}
