//! Captures one Step from the environments and the other sources.
//!
//! The stages run in this order, because each depends on the earlier ones:
//!
//! 1. Wait for the environments to be ready.
//! 2. In each environment, read the instructions and concurrently search for skills and plugins.
//! 3. Bind the MCP servers, and concurrently query the embedder's tool and world sources.
//! 4. Recommend tools for the input, including the tools of those servers.
//! 5. Build the router.

use std::{path::Path, sync::Arc, time::SystemTime};

use futures::{
    future::{join_all, try_join_all},
    try_join,
};
use mcp_runtime::{Binder, McpRuntime};
use tool_router::{Contracts, FilesSeen, Tool};
use turn_core::{Environment, EnvironmentError, Extensions, Model, Request, Secrets, Turn};

use crate::{
    CaptureError, Capturer, EnvironmentSnapshot, Section, SentStep, Step, StepRequest,
    environment::{ProjectFiles, wait_for_readiness},
    scan::{CachedScan, Prober, Project, Scan, discovery, git, instructions},
    step::StepInner,
    tools::{Catalog, Query, Selection, ToolList, Toolset, with_server_secrets},
    world::WorldInputs,
};

/// Captures the Steps of one turn. Dropping this value releases the last Step and its connections.
#[derive(Debug)]
pub struct Steps<'a> {
    capturer: &'a mut Capturer,
    /// Binds the MCP servers, and tracks which of them this turn requires.
    binder: Binder,
    /// The secrets of the session, of this turn and of the MCP servers.
    secrets: Secrets,
    /// The turn's latest input. It is kept so that tools can be recommended for it again when a
    /// server becomes ready later.
    query: Query,
    /// The tool that was set with [`Self::set_extra_tool`].
    extra_tool: Option<Tool>,
    /// What a change to the tools costs in the next request.
    tool_list: ToolList,
    /// The previous Step, whose unchanged parts the next one reuses.
    last_step: Option<Step>,
}

/// The data that the sources returned for one Step.
struct SourceData {
    environments: Vec<EnvironmentSnapshot>,
    global_scan: Option<Arc<CachedScan>>,
    catalog: Catalog,
    /// The sections from the world sources, and those for the Turn's instructions and jobs.
    extra_sections: Vec<Section>,
    /// The values that the world sources stored for the Step's calls.
    extensions: Extensions,
}

impl<'a> Steps<'a> {
    /// Captures the current state of the world for the next request. `input` holds the user's
    /// messages that this request is the first to carry.
    ///
    /// The input is used to recommend tools. If it
    /// [comes from the operator](Turn::has_operator_input), its mentions also make servers required
    /// and load skills. If the Turn is cancelled or the future is dropped, nothing that this
    /// capture has read is kept.
    ///
    /// # Errors
    ///
    /// Fails if the Turn is cancelled, if a required environment or MCP server is unavailable, or
    /// if a [`ToolSource`](crate::ToolSource) or a [`WorldSource`](crate::WorldSource) returns an
    /// error.
    #[doc(alias = "capture_step_context")]
    pub async fn capture(&mut self, turn: &Turn, input: &[String]) -> Result<Step, CaptureError> {
        self.last_step.take_if(|last| !last.turn().shares_baseline_with(turn));
        self.capturer.apply_effects();
        let operator_input = if turn.has_operator_input() { input } else { &[] };
        for message in operator_input {
            self.binder.require_mentioned(message);
        }
        let data = turn.unless_cancelled(self.gather(turn)).await?;
        let data = data.map_err(|error| error.masked(&self.secrets))?;
        // Nothing below awaits or fails, so a capture takes effect either completely or not at all.
        self.query.update(input);
        let step = self.build_step(turn, operator_input, data);
        self.last_step = Some(step.clone());
        Ok(step)
    }

    /// Prepares to finish a Step that another process sent as `bytes`. The world is captured again,
    /// and a call in the reply runs only if its tool still has the contract that the model saw.
    ///
    /// The model is not shown this capture, so the next one still reports every change.
    ///
    /// # Errors
    ///
    /// Fails as [`capture`](Self::capture) does.
    pub async fn resume(
        &mut self,
        turn: &Turn,
        sent: SentStep,
        model: Arc<dyn Model>,
        bytes: Request,
    ) -> Result<StepRequest, CaptureError> {
        for server in sent.required_servers() {
            self.binder.require(server);
        }
        let startups = turn.environments().map(|(environment, _)| environment.started());
        turn.unless_cancelled(join_all(startups)).await?;

        let last_files = self.capturer.last_files.clone();
        let step = self.capture(turn, &[]).await?;
        self.capturer.last_files = last_files;
        self.last_step = None;
        Ok(sent.into_request(step, model, bytes))
    }

    /// Runs stages 1 to 3, which are the ones that can wait or fail.
    async fn gather(&mut self, turn: &Turn) -> Result<SourceData, CaptureError> {
        let capturer = &*self.capturer;
        let sources = &capturer.sources;

        // 1. Wait for the environments. Only a session's first capture waits for optional ones.
        let grace = capturer.last_files.is_none().then_some(sources.optional_grace);
        let waits =
            turn.environments().map(|(environment, _)| wait_for_readiness(&**environment, grace));
        try_join_all(waits).await?;

        // 2. Read the instructions, skills and plugins.
        let environments = try_join_all(turn.environments().map(|(environment, cwd)| {
            let read = move || read_project(capturer, &**environment, cwd);
            EnvironmentSnapshot::capture(&**environment, turn, cwd, read)
        }));
        let global_scan =
            async { Ok(instructions::read_global(sources, capturer.global_scan.clone()).await) };
        let (environments, global_scan) = try_join!(environments, global_scan)?;
        if let Some(listener) = &sources.on_plugins {
            listener(environments.first().map_or(&[], EnvironmentSnapshot::plugins));
        }

        // 3. Bind the servers. The last Step is released if one of its servers was replaced,
        // because the new server may need a port or a lock that the old one still holds.
        let binding = async { Ok(self.binder.bind_releasing(|| self.last_step = None).await?) };
        let (binding, source_tools, (extra_sections, extensions)) = try_join!(
            binding,
            sources.query_tool_sources(turn),
            sources.query_world_sources(turn)
        )?;
        Ok(SourceData {
            environments,
            global_scan,
            catalog: Catalog { binding, source_tools },
            extra_sections,
            extensions,
        })
    }

    /// Runs stages 4 and 5, and builds the Step. Parts that have not changed are shared with the
    /// last Step.
    fn build_step(&mut self, turn: &Turn, operator_input: &[String], data: SourceData) -> Step {
        let SourceData {
            environments,
            global_scan,
            catalog,
            extra_sections,
            extensions: source_extensions,
        } = data;
        let capturer = &mut *self.capturer;
        let last = self.last_step.as_ref().map(Step::inner);
        capturer.remember(&environments, global_scan.clone(), operator_input, &self.secrets);
        if capturer.memory.servers != *self.binder.rules() {
            Arc::make_mut(&mut capturer.memory).servers = self.binder.rules().clone();
        }

        capturer.remember_tools_seen();

        let binding = catalog.binding.clone();
        let toolset = match last.map(|last| &last.toolset) {
            Some(last)
                if capturer.tools_to_load.is_empty()
                    && last.is_reusable(&catalog, &self.query, &self.tool_list) =>
            {
                last.clone()
            }
            _ => {
                // 4. Recommend tools, and select the ones to offer.
                let (query, extra_tool) = (&self.query, self.extra_tool.as_ref());
                let selection =
                    Selection::new(capturer, turn, &catalog, query, extra_tool, &self.tool_list);
                // 5. Build the router.
                Arc::new(Toolset::new(selection, catalog, capturer, turn, &self.secrets))
            }
        };

        let inputs = WorldInputs {
            turn: turn.clone(),
            environments,
            global_scan: global_scan.map(|cached| cached.scan.clone()),
            binding,
            memory: capturer.memory.clone(),
            extra_sections,
        };
        let (world, warnings) = match last {
            Some(last) if last.inputs.same_as(&inputs) && Arc::ptr_eq(&last.toolset, &toolset) => {
                (last.world.clone(), last.warnings.clone())
            }
            _ => (inputs.world(&toolset), inputs.warnings(&toolset)),
        };
        let mut extensions = toolset.extensions.clone();
        extensions.insert(capturer.files_seen.clone());
        extensions.extend(source_extensions);
        Step::new(StepInner {
            inputs,
            toolset,
            extensions,
            world,
            warnings,
            captured_at: SystemTime::now(),
        })
    }

    pub(crate) fn new(capturer: &'a mut Capturer, secrets: &Secrets) -> Self {
        let binder = Binder::new(capturer.sources.runtimes.iter().cloned());
        let servers: Vec<_> =
            capturer.sources.runtimes.iter().flat_map(McpRuntime::servers).collect();
        let secrets = with_server_secrets(&servers, capturer.secrets.and(secrets));
        Self {
            capturer,
            binder,
            secrets,
            query: Query::default(),
            extra_tool: None,
            tool_list: ToolList::default(),
            last_step: None,
        }
    }

    /// Declares that this turn continues the one that the capturer's last Step belonged to, as
    /// after a pause. Servers that were required stay required, and no server's approval mode
    /// becomes less strict.
    pub fn continue_turn(&mut self) {
        self.binder.keep_to(self.capturer.memory.servers.clone());
    }

    /// Sets or clears the extra tool, which is offered even if the Turn is limited to other tools.
    pub fn set_extra_tool(&mut self, tool: Option<Tool>) {
        if tool.is_some() || self.extra_tool.is_some() {
            self.last_step = None;
        }
        self.extra_tool = tool;
    }

    /// Sets which files the model has seen, and which deferred tools the next capture must load.
    ///
    /// By default, a capture derives both from the [effects](tool_router::Effects) of the calls
    /// that have run. A loop that stores effects itself, or that rewrites its history, passes its
    /// own values here.
    pub fn set_effects(&mut self, files_seen: FilesSeen, tools_to_load: Vec<String>) {
        self.capturer.effects.take();
        self.capturer.files_seen = files_seen;
        self.capturer.tools_to_load = tools_to_load;
    }

    /// Sets the [deferred tools that scripts have seen](tool_router::Effects::tools_seen). A loop that
    /// calls [`set_effects`](Self::set_effects) must call this too.
    pub fn set_tools_seen(&mut self, tools_seen: Contracts) {
        self.capturer.tools_seen = tools_seen;
    }

    /// Says what a change to the tools costs in the next request, so that the capture can keep the
    /// provider's cache valid.
    pub fn set_tool_list(&mut self, tool_list: ToolList) {
        self.tool_list = tool_list;
    }

    /// Returns the secrets that are masked in this turn.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }
}

/// Reads one environment's AGENTS.md files, skills, plugins and git branch, and asks which files
/// have changed. The last scan is reused if nothing that it depends on has changed.
async fn read_project(
    capturer: &Capturer,
    environment: &dyn Environment,
    cwd: &Path,
) -> Result<ProjectFiles, EnvironmentError> {
    let (scope, last) = capturer.scope_and_last_files(environment, cwd);
    let prober = Prober::new(environment, scope, last.map(|last| last.cached.clone())).await?;
    let docs = &capturer.sources.docs;
    let remembered = capturer.memory.folders.get(environment.name());
    let scanning = async {
        let project = Project::find(&prober, &docs.root_markers).await?;
        let (instructions, discovery, branch) = try_join!(
            instructions::read_project(&prober, &project, docs, remembered),
            discovery::discover(&prober, &project),
            git::branch(&prober, project.root),
        )?;
        Ok(prober.cache(Scan { root: project.root.to_owned(), branch, instructions, discovery }))
    };
    let cached = match prober.unchanged_scan() {
        Some(cached) => cached,
        None => Box::pin(scanning).await?,
    };
    let changes = match capturer.resumed_after.filter(|_| capturer.last_files.is_none()) {
        Some(time) => environment.changes_after(time).await,
        None => environment.changes(last.and_then(ProjectFiles::mark)).await,
    };
    Ok(ProjectFiles { cached, changes: changes.map(Arc::new) })
}
