use std::{collections::HashSet, fmt, path::PathBuf, sync::Arc, time::Duration};

use futures::future::try_join_all;
use mcp_runtime::McpRuntime;
use tool_router::Tool;
use turn_core::{Environment, Extensions, Secrets, Turn, async_trait};

use crate::{CaptureError, Plugin, ProjectDocs, Section, SourceError, tools::IndexCache};

/// What Steps are captured from, besides the Turn's environments. It starts with nothing.
///
/// Clones share the servers, the tools and their search index, so many sessions can start from one.
#[derive(Clone)]
#[must_use]
pub struct Sources {
    pub(crate) runtimes: Vec<McpRuntime>,
    tools: Vec<(Tool, Condition)>,
    tool_sources: Vec<Arc<dyn ToolSource>>,
    world_sources: Vec<(String, Arc<dyn WorldSource>)>,
    pub(crate) on_plugins: Option<Arc<PluginListener>>,
    pub(crate) docs: Arc<ProjectDocs>,
    pub(crate) global: Option<(Arc<dyn Environment>, PathBuf)>,
    pub(crate) tool_search: bool,
    pub(crate) grace: Duration,
    pub(crate) secrets: Secrets,
    pub(crate) indexes: IndexCache,
}

type Condition = fn(&Turn) -> bool;
type PluginListener = dyn Fn(&[Plugin]) + Send + Sync;

impl Default for Sources {
    fn default() -> Self {
        Self {
            runtimes: Vec::new(),
            tools: Vec::new(),
            tool_sources: Vec::new(),
            world_sources: Vec::new(),
            on_plugins: None,
            docs: Arc::default(),
            global: None,
            tool_search: true,
            grace: Duration::from_secs(1),
            secrets: Secrets::default(),
            indexes: IndexCache::default(),
        }
    }
}

impl Sources {
    /// Offers this tool in every Step.
    pub fn tool(self, tool: Tool) -> Self {
        self.tool_if(|_| true, tool)
    }

    /// Offers this tool in the Turns that `condition` accepts.
    pub fn tool_if(mut self, condition: fn(&Turn) -> bool, tool: Tool) -> Self {
        self.tools.push((tool, condition));
        self
    }

    /// Offers the tools of these servers, so a session can add private ones to shared ones. Where two
    /// runtimes have a server of one name, the later is used with a warning, and is required if either is.
    pub fn mcp(mut self, runtime: McpRuntime) -> Self {
        self.runtimes.push(runtime);
        self
    }

    /// Asks `source` for more tools before each request.
    pub fn tool_source(mut self, source: impl ToolSource) -> Self {
        self.tool_sources.push(Arc::new(source));
        self
    }

    /// Asks `source` for the section `name` of the world before each request.
    pub fn world_source(mut self, name: impl Into<String>, source: impl WorldSource) -> Self {
        self.world_sources.push((name.into(), Arc::new(source)));
        self
    }

    /// Shows `listener` the plugins of the first environment in each capture, just before the MCP
    /// servers are bound. No plugin's server starts unless the embedder configures it.
    pub fn on_plugins(self, listener: impl Fn(&[Plugin]) + Send + Sync + 'static) -> Self {
        Self { on_plugins: Some(Arc::new(listener)), ..self }
    }

    /// Sets how a project's instructions are found.
    pub fn project_docs(self, docs: ProjectDocs) -> Self {
        Self { docs: Arc::new(docs), ..self }
    }

    /// Reads `AGENTS.md` from this folder of `environment` too, ahead of any project's. That need
    /// not be one of the Turn's, and the folder need not exist yet.
    pub fn global_instructions(
        self,
        environment: impl Environment,
        folder: impl Into<PathBuf>,
    ) -> Self {
        Self { global: Some((Arc::new(environment), folder.into())), ..self }
    }

    /// Sets whether a large catalog is deferred behind `tool_search`. It is by default.
    pub fn tool_search(self, tool_search: bool) -> Self {
        Self { tool_search, ..self }
    }

    /// Sets how long a session's first Step waits for optional environments. The default is 1 s.
    pub fn optional_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Adds to what is masked in the world and in tools' results.
    pub fn secrets(self, more: &Secrets) -> Self {
        Self { secrets: self.secrets.and(more), ..self }
    }

    /// The embedder's own tools for `turn`, whether they are on offer or deferred.
    pub fn own_tools(&self, turn: &Turn) -> Vec<Tool> {
        let tools =
            self.tools.iter().filter(|(tool, wanted)| wanted(turn) && turn.offers(tool.name()));
        tools.map(|(tool, _)| tool.clone()).collect()
    }

    /// A name that two of its sections of the world have, of which the model would see only one.
    pub fn repeated_name(&self) -> Option<&str> {
        let mut seen = HashSet::new();
        self.world_sources.iter().map(|(name, _)| name.as_str()).find(|name| !seen.insert(*name))
    }

    /// Asks each [`ToolSource`].
    pub(crate) async fn tools_now(&self, turn: &Turn) -> Result<Vec<Arc<[Tool]>>, CaptureError> {
        let asking = self.tool_sources.iter().map(|source| source.tools(turn));
        try_join_all(asking).await.map_err(CaptureError::Source)
    }

    /// Asks each [`WorldSource`], and gives their sections and what they stored.
    pub(crate) async fn notes_now(
        &self,
        turn: &Turn,
    ) -> Result<(Vec<Section>, Extensions), CaptureError> {
        let mut stores = vec![Extensions::default(); self.world_sources.len()];
        let sources = self.world_sources.iter().zip(&mut stores);
        let asking: Vec<_> = sources.map(|((_, it), store)| it.capture(turn, store)).collect();
        let texts = try_join_all(asking).await.map_err(CaptureError::Source)?;
        let named = self.world_sources.iter().zip(texts);
        let notes = named.filter_map(|((name, _), text)| Some(Section::new("note", name, text?)));
        let mut all = Extensions::default();
        stores.into_iter().for_each(|store| all.extend(store));
        let of_the_turn =
            turn.instructions().map(|it| Section::new("instructions", "this turn", it));
        Ok((notes.chain(of_the_turn).collect(), all))
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sources").field("runtimes", &self.runtimes).finish_non_exhaustive()
    }
}

/// Tools that may differ from one Step to the next.
#[async_trait]
pub trait ToolSource: Send + Sync + 'static {
    /// The tools for the Step being captured. Giving the same `Arc` again costs that Step nothing.
    ///
    /// An error fails the capture, and the future is dropped if the Turn is cancelled.
    async fn tools(&self, turn: &Turn) -> Result<Arc<[Tool]>, SourceError>;
}

#[async_trait]
impl<T: ToolSource + ?Sized> ToolSource for Arc<T> {
    async fn tools(&self, turn: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        T::tools(self, turn).await
    }
}

/// An embedder's own section of the world.
#[async_trait]
pub trait WorldSource: Send + Sync + 'static {
    /// The section's text now, or `None` to leave it out. The model is told only when it changes.
    ///
    /// What goes into `store` is there for this Step's tool calls, so they can act on the very state
    /// that the model saw. An error fails the capture, and the future is dropped if the Turn is
    /// cancelled.
    async fn capture(
        &self,
        turn: &Turn,
        store: &mut Extensions,
    ) -> Result<Option<String>, SourceError>;
}

#[async_trait]
impl<F: Fn() -> String + Send + Sync + 'static> WorldSource for F {
    async fn capture(&self, _: &Turn, _: &mut Extensions) -> Result<Option<String>, SourceError> {
        Ok(Some(self()))
    }
}

#[async_trait]
impl<T: WorldSource + ?Sized> WorldSource for Arc<T> {
    async fn capture(
        &self,
        turn: &Turn,
        store: &mut Extensions,
    ) -> Result<Option<String>, SourceError> {
        T::capture(self, turn, store).await
    }
}
