//! The embedder's configuration of what Steps are captured from.

use std::{collections::HashSet, fmt, path::PathBuf, sync::Arc, time::Duration};

use futures::future::try_join_all;
use mcp_runtime::McpRuntime;
use tool_router::Tool;
use turn_core::{Environment, Extensions, Secrets, Turn, async_trait};

use crate::{CaptureError, Plugin, ProjectDocs, Section, SourceError, tools::IndexCache};

/// The sources that Steps are captured from, in addition to the Turn's environments. The default
/// has none.
///
/// Clones share the servers, the tools and their search index, so many sessions can start from the
/// same value.
#[derive(Clone)]
#[must_use]
pub struct Sources {
    /// The runtimes that provide the MCP servers.
    pub(crate) runtimes: Vec<McpRuntime>,
    /// The embedder's own tools, each with the condition for offering it.
    tools: Vec<(Tool, Condition)>,
    /// The tool that is offered whenever any other is.
    pub(crate) with_any_tool: Option<Tool>,
    /// The sources that are asked for more tools before each request.
    tool_sources: Vec<Arc<dyn ToolSource>>,
    /// The sources of the embedder's own world sections, each with its section's name.
    world_sources: Vec<(String, Arc<dyn WorldSource>)>,
    /// The listener that receives the plugins of each capture.
    pub(crate) on_plugins: Option<Arc<PluginListener>>,
    /// The rules for finding a project's instructions.
    pub(crate) docs: Arc<ProjectDocs>,
    /// The environment and the folder that hold the global instructions.
    pub(crate) global_instructions: Option<(Arc<dyn Environment>, PathBuf)>,
    /// Whether a large set of tools may be deferred.
    pub(crate) tool_search: bool,
    /// How long a session's first Step waits for optional environments.
    pub(crate) optional_grace: Duration,
    /// The secrets to mask in every turn.
    pub(crate) secrets: Secrets,
    /// The cached search index of the deferred tools.
    pub(crate) index_cache: IndexCache,
}

type Condition = fn(&Turn) -> bool;
type PluginListener = dyn Fn(&[Plugin]) + Send + Sync;

impl Default for Sources {
    fn default() -> Self {
        Self {
            runtimes: Vec::new(),
            tools: Vec::new(),
            with_any_tool: None,
            tool_sources: Vec::new(),
            world_sources: Vec::new(),
            on_plugins: None,
            docs: Arc::default(),
            global_instructions: None,
            tool_search: true,
            optional_grace: Duration::from_secs(1),
            secrets: Secrets::default(),
            index_cache: IndexCache::default(),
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

    /// Offers `tool` in every Step that offers any other tool, and never defers it. An agent loop
    /// offers [`read_result`](tool_router::read_result) in this way. Adding it only once a result is
    /// long would change the tool list, and so void the provider's cache.
    pub fn with_any_tool(self, tool: Tool) -> Self {
        Self { with_any_tool: Some(tool), ..self }
    }

    /// Offers the tools of the servers in `runtime`.
    ///
    /// Call this again to add another runtime, for example to add a session's private servers to
    /// shared ones. If two runtimes have a server with the same name, the later one is used, with a
    /// warning. That server is required if either of the two is.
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

    /// Sets a listener that receives the first environment's plugins in each capture, just before
    /// the MCP servers are bound. A plugin's server starts only if the embedder configures it.
    pub fn on_plugins(self, listener: impl Fn(&[Plugin]) + Send + Sync + 'static) -> Self {
        Self { on_plugins: Some(Arc::new(listener)), ..self }
    }

    /// Sets how a project's instructions are found.
    pub fn project_docs(self, docs: ProjectDocs) -> Self {
        Self { docs: Arc::new(docs), ..self }
    }

    /// Also reads `AGENTS.md` from `folder` in `environment`, and places it before any project's
    /// instructions.
    ///
    /// The environment does not have to be one of the Turn's, and the folder does not have to exist
    /// yet.
    pub fn global_instructions(
        self,
        environment: impl Environment,
        folder: impl Into<PathBuf>,
    ) -> Self {
        Self { global_instructions: Some((Arc::new(environment), folder.into())), ..self }
    }

    /// Sets whether a large set of tools is deferred, so that the model loads the ones it needs
    /// with `tool_search`. The default is `true`.
    pub fn tool_search(self, tool_search: bool) -> Self {
        Self { tool_search, ..self }
    }

    /// Sets how long a session's first Step waits for optional environments. The default is 1 s.
    pub fn optional_grace(self, grace: Duration) -> Self {
        Self { optional_grace: grace, ..self }
    }

    /// Adds secrets to mask in the world and in tool results.
    pub fn secrets(self, more: &Secrets) -> Self {
        Self { secrets: self.secrets.and(more), ..self }
    }

    /// Returns the embedder's own tools that apply to `turn`, including any that would be deferred.
    pub fn own_tools(&self, turn: &Turn) -> Vec<Tool> {
        let tools = self
            .tools
            .iter()
            .filter(|(tool, condition)| condition(turn) && turn.offers(tool.name()));
        tools.map(|(tool, _)| tool.clone()).collect()
    }

    /// Returns a name that two world sources share, if there is one. The model would see only one
    /// of their sections.
    pub fn repeated_name(&self) -> Option<&str> {
        let mut seen = HashSet::new();
        self.world_sources.iter().map(|(name, _)| name.as_str()).find(|name| !seen.insert(*name))
    }

    /// Queries every [`ToolSource`] concurrently, and returns the tools of each.
    pub(crate) async fn query_tool_sources(
        &self,
        turn: &Turn,
    ) -> Result<Vec<Arc<[Tool]>>, CaptureError> {
        let queries = self.tool_sources.iter().map(|source| source.tools(turn));
        try_join_all(queries).await.map_err(CaptureError::Source)
    }

    /// Queries every [`WorldSource`] concurrently, and returns their sections and the values that
    /// they stored. The Turn's own instructions, if any, are the last section.
    pub(crate) async fn query_world_sources(
        &self,
        turn: &Turn,
    ) -> Result<(Vec<Section>, Extensions), CaptureError> {
        let mut stores = vec![Extensions::default(); self.world_sources.len()];
        let sources = self.world_sources.iter().zip(&mut stores);
        let queries: Vec<_> =
            sources.map(|((_, source), store)| source.capture(turn, store)).collect();
        let texts = try_join_all(queries).await.map_err(CaptureError::Source)?;

        let mut sections = Vec::new();
        for ((name, _), text) in self.world_sources.iter().zip(texts) {
            if let Some(text) = text {
                sections.push(Section::new("note", name, text));
            }
        }
        if let Some(text) = turn.instructions() {
            sections.push(Section::new("instructions", "this turn", text));
        }
        for job in turn.jobs().list().into_iter().filter(|job| !job.is_end_reported) {
            let advice =
                if job.state.has_ended() { "; call job to read its last output" } else { "" };
            let text = format!("command: {}\nstate: {}{advice}", job.command, job.state);
            sections.push(Section::new("job", job.id.to_string(), text));
        }
        let mut extensions = Extensions::default();
        for store in stores {
            extensions.extend(store);
        }
        Ok((sections, extensions))
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sources").field("runtimes", &self.runtimes).finish_non_exhaustive()
    }
}

/// Provides tools that may differ from one Step to the next.
#[async_trait]
pub trait ToolSource: Send + Sync + 'static {
    /// Returns the tools for the Step that is being captured. Cancelling the Turn drops the future.
    ///
    /// Return the same `Arc` again if nothing has changed, so that the Step can reuse the previous
    /// Step's work.
    ///
    /// # Errors
    ///
    /// An error fails the capture with [`CaptureError::Source`].
    async fn tools(&self, turn: &Turn) -> Result<Arc<[Tool]>, SourceError>;
}

#[async_trait]
impl<T: ToolSource + ?Sized> ToolSource for Arc<T> {
    async fn tools(&self, turn: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        T::tools(self, turn).await
    }
}

/// Provides an embedder's own section of the world.
#[async_trait]
pub trait WorldSource: Send + Sync + 'static {
    /// Returns the section's current text, or `None` to omit the section. The text is sent to the
    /// model again only when it changes. Cancelling the Turn drops the future.
    ///
    /// Values that are inserted into `store` are available to this Step's tool calls, so they can
    /// act on exactly the state that the model saw.
    ///
    /// # Errors
    ///
    /// An error fails the capture with [`CaptureError::Source`].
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
