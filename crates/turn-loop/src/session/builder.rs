//! Builds a session, or resumes one from its journal.

use std::{any::Any, fmt, sync::Arc};

use mcp_runtime::McpRuntime;
use step_capture::Sources;
use tokio::{sync::mpsc, task::spawn_blocking};
use tool_router::Tool;
use turn_core::{Approver, Budget, Environment, Item, Jobs, Model, Permissions};

use super::{
    Session,
    child::AgentTool,
    driver::{Driver, first_record},
};
use crate::{
    BuildError, Hook, Retries, SharedBudget,
    agent::Agent,
    event::Events,
    journal::{Journal, JournalError, LastRequests, Recording, Writer, resume},
    live::{LiveState, Store},
    replay::Player,
    state::{State, answer_every_call},
    whole_texts::WholeTexts,
};

/// The settings of a [`Session`] that has not started yet.
#[must_use]
pub struct SessionBuilder {
    id: String,
    agent: Agent,
    sources: Sources,
    history: Vec<Item>,
    journal: Option<Box<dyn Journal>>,
    replay: Option<Recording>,
}

impl SessionBuilder {
    pub(super) fn new(model: Arc<dyn Model>) -> Self {
        Self {
            id: format!("{:016x}", fastrand::u64(..)),
            agent: Agent::new(model),
            sources: Sources::default(),
            history: Vec::new(),
            journal: None,
            replay: None,
        }
    }

    /// Sets the session's id, which is otherwise random. It is also the key for the provider's
    /// prompt cache. A resumed or replayed session keeps its recorded id.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }

    /// Sets the system prompt.
    pub fn system(mut self, prompt: impl Into<String>) -> Self {
        self.agent.system = prompt.into();
        self
    }

    /// Adds a model that a turn moves to when the earlier ones stay unavailable or have no quota left.
    /// It may use another wire. Each turn starts with the first model again.
    pub fn fallback(mut self, model: impl Model) -> Self {
        self.agent.fallbacks.push(Arc::new(model));
        self
    }

    /// Adds a hook, which runs after those that were added before it.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.agent.hooks.push(Arc::new(hook));
        self
    }

    /// Marks all input as [the operator's](crate::Prompt::operator_input), as in a program that only
    /// its owner talks to.
    pub fn operator_input(mut self) -> Self {
        self.agent.settings.has_operator_input = true;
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

    /// Edits the other sources that Steps are captured from, for example to add a section of the world.
    pub fn sources(self, edit: impl FnOnce(Sources) -> Sources) -> Self {
        Self { sources: edit(self.sources), ..self }
    }

    /// Adds an environment to every Turn. The first one provides the working directory, and each needs
    /// a different name.
    pub fn environment(mut self, environment: impl Environment) -> Self {
        self.agent.add_environment(environment);
        self
    }

    /// Sets every Turn's permission baseline.
    pub fn permissions(mut self, permissions: Permissions) -> Self {
        self.agent.settings.permissions = permissions;
        self
    }

    /// Sets who is asked for approval. Without an approver, a call that needs it is refused. With
    /// [`Decision::Pause`](turn_core::Decision::Pause), each such call pauses its turn.
    pub fn approver(mut self, approver: impl Approver) -> Self {
        self.agent.approver = Arc::new(approver);
        self
    }

    /// Passes a value to the tools of every Turn. For one turn, see [`Prompt::data`](crate::Prompt::data).
    pub fn data(mut self, value: impl Any + Send + Sync) -> Self {
        self.agent.edit_turn(|turn| turn.data(value));
        self
    }

    /// Sets the list of the commands that outlive their calls. Use this to show the list, or to pass it
    /// on to the session that replaces this one. By default, a session has a list of its own.
    pub fn jobs(mut self, jobs: Jobs) -> Self {
        self.agent.edit_turn(|turn| turn.jobs(jobs));
        self
    }

    /// Sets how many Steps a turn may take. The default is 1,000.
    pub fn max_steps(mut self, max_steps: usize) -> Self {
        self.agent.settings.max_steps = max_steps;
        self
    }

    /// Sets how much each Turn may spend. For one turn, see [`Prompt::budget`](crate::Prompt::budget).
    pub fn budget(mut self, budget: Budget) -> Self {
        self.agent.settings.budget = budget;
        self
    }

    /// Makes every turn also spend from `budget`, together with the other sessions that have it. A
    /// session may have several, such as its tenant's and the whole service's.
    pub fn shared_budget(mut self, budget: SharedBudget) -> Self {
        self.agent.shared_budgets.push(budget);
        self
    }

    /// Sets when a failed request is sent again.
    pub fn retries(mut self, retries: Retries) -> Self {
        self.agent.retries = retries;
        self
    }

    /// Starts from this history, unless the journal already holds a session. A call without a result
    /// receives one that says its outcome is unknown, and a result without a call is dropped.
    pub fn history(self, history: impl IntoIterator<Item = Item>) -> Self {
        Self { history: answer_every_call(history), ..self }
    }

    /// Records the session in `journal`. If the journal already holds a session, that is resumed.
    pub fn journal(self, journal: impl Journal) -> Self {
        Self { journal: Some(Box::new(journal)), ..self }
    }

    /// Replays `recording` in place of the model, the tools, the MCP servers and the world.
    ///
    /// Nothing is sent, run or written to a journal. Your prompts, system prompt, history, model
    /// settings and own tools are compared with the recorded ones, and a turn in which one differs
    /// fails with a diff. How turnstep encodes or words a request is not compared.
    pub fn replay(self, recording: Recording) -> Self {
        Self { replay: Some(recording), ..self }
    }

    /// Starts the session's task.
    ///
    /// # Errors
    ///
    /// Fails if the journal cannot be read, or if two environments or sections have the same name.
    pub async fn build(self) -> Result<Session, BuildError> {
        let driver = self.validated()?.into_driver().await?;
        let (commands, received) = mpsc::unbounded_channel();
        let (id, live) = (driver.id().into(), Arc::downgrade(&driver.live));
        let task = tokio::spawn(driver.serve(received)).id();
        Ok(Session { id, commands, live, task })
    }

    /// Turns this agent into a tool that takes a task and returns the answer.
    ///
    /// Each call is a new session inside the caller's turn, so the id, journal, replay and approver that
    /// were set on this builder are ignored. The agent is cancelled with that turn and spends from its
    /// budget. It sees that turn's data and is [allowed no more](turn_core::TurnBuilder::part_of), and
    /// its calls pass that turn's hooks after its own. Its approvals and [events](crate::Event::Child) go
    /// to the caller. Its records go into the caller's journal, so both pause and continue together.
    ///
    /// # Errors
    ///
    /// Fails if two environments or sections have the same name.
    pub fn into_tool(self, name: &str, description: &str) -> Result<Tool, BuildError> {
        let Self { agent, sources, history, .. } = self.validated()?;
        let tool = Arc::new(AgentTool { name: name.into(), agent, sources, history });
        let run = move |task, context| {
            let tool = tool.clone();
            async move { tool.run(task, context).await }
        };
        // The agent's own calls take checkpoints, which leave out the time that its model thinks.
        Ok(Tool::typed(name, description, run).without_checkpoint())
    }

    async fn into_driver(self) -> Result<Driver, JournalError> {
        let Self { id, agent, sources, history, mut journal, replay } = self;
        if let Some(recording) = replay {
            let (player, state) = Player::new(recording.into_records().collect(), &history);
            let live = LiveState::new(state, Store::Nowhere);
            let mut driver = Driver::new(agent, sources, live, LastRequests::default());
            driver.player = Some(player);
            return Ok(driver);
        }

        let records = match &mut journal {
            Some(journal) => journal.load_lazily().await?,
            None => Box::new(Vec::new()),
        };
        let whole_texts = Arc::new(WholeTexts::new(journal.as_ref().and_then(Journal::reader)));
        let is_new = records.read().next().is_none();
        let (state, requests) = if is_new {
            (State::default(), LastRequests::default())
        } else {
            let whole_texts = whole_texts.clone();
            spawn_blocking(move || resume(&*records, &whole_texts))
                .await
                .map_err(JournalError::store)??
        };
        let store = journal.map(Writer::new).map_or(Store::Nowhere, Store::Journal);
        let live = LiveState::new(state, store).with_whole_texts(whole_texts);
        if is_new {
            live.commit(first_record(id, &agent, history), &Events::unread());
        }
        Ok(Driver::new(agent, sources, live, requests))
    }

    fn validated(self) -> Result<Self, BuildError> {
        if let Some(name) = self.sources.repeated_name() {
            return Err(BuildError::SameName(format!(
                "two sections of the world are called `{name}`"
            )));
        }
        Ok(Self { agent: self.agent.validated().map_err(BuildError::SameName)?, ..self })
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").field("id", &self.id).finish_non_exhaustive()
    }
}
