//! The capture itself, in the order that its parts depend on each other:
//!
//! 1. the environments' readiness;
//! 2. in each, the instructions, joined with the capability roots and their discovery;
//! 3. the MCP binding, joined with the other tools and sections;
//! 4. the recommendations, ranked against that binding;
//! 5. the router.

use std::{path::Path, sync::Arc, time::SystemTime};

use futures::{
    future::{join_all, try_join_all},
    try_join,
};
use mcp_runtime::{Binder, McpRuntime};
use tool_router::Tool;
use turn_core::{Environment, EnvironmentError, Extensions, FilesSeen, Secrets, Turn};

use crate::{
    CaptureError, Capturer, Earlier, EnvironmentSnapshot, Section, Step, TakenUp,
    environment::{Reading, wait_for_readiness},
    scan::{CachedScan, Prober, Project, Scan, discovery, git, instructions},
    step::Frozen,
    tools::{Catalog, Query, Selection, Toolset, with_tokens_of},
    world::Parts,
};

/// Captures the Steps of one turn. Dropping it lets go of the last Step and its connections.
#[derive(Debug)]
pub struct Steps<'a> {
    capturer: &'a mut Capturer,
    binder: Binder,
    secrets: Secrets,
    /// Tools are still recommended for it when a server joins later.
    query: Query,
    left_over: usize,
    of_the_loop: Option<Tool>,
    last: Option<Step>,
}

/// What the sources gave for one Step.
struct Gathered {
    environments: Vec<EnvironmentSnapshot>,
    global: Option<Arc<CachedScan>>,
    catalog: Catalog,
    notes: Vec<Section>,
    extensions: Extensions,
}

impl<'a> Steps<'a> {
    /// Captures the world as it is now, for a request that will carry `input` for the first time.
    ///
    /// The input may have tools recommended and, if it is [the operator's](Turn::is_the_operators), make
    /// servers required and load skills. If the Turn is cancelled or the future dropped, nothing of
    /// this capture is kept.
    #[doc(alias = "capture_step_context")]
    pub async fn capture(&mut self, turn: &Turn, input: &[String]) -> Result<Step, CaptureError> {
        self.last.take_if(|last| !last.turn().shares_baseline_with(turn));
        let mentioning = input.get(self.left_over..).filter(|_| turn.is_the_operators());
        let mentioning = mentioning.unwrap_or_default();
        mentioning.iter().for_each(|input| self.binder.require_mentioned(input));
        let gathered = turn.unless_cancelled(self.gather(turn)).await?;
        let gathered = gathered.map_err(|error| error.masked(&self.secrets))?;
        // Nothing from here on waits or fails, so a capture is published whole or not at all.
        self.query.update(input);
        let step = self.freeze(turn, mentioning, gathered);
        (self.last, self.left_over) = (Some(step.clone()), 0);
        Ok(step)
    }

    /// Captures anew for a Step that an `earlier` process sent, to finish its request or its calls.
    /// It waits for the environments, and requires the servers of the `called` tools.
    ///
    /// The model is not shown this capture, so the next one still tells it all that has changed.
    pub async fn take_up(
        &mut self,
        turn: &Turn,
        earlier: Earlier<'_>,
        called: impl IntoIterator<Item = &str>,
    ) -> Result<TakenUp, CaptureError> {
        let contracts = called.into_iter().filter_map(|name| earlier.contracts.get(name));
        let servers = contracts.filter_map(|it| it.strip_prefix("mcp__")?.rsplit_once(':'));
        servers.for_each(|(server, _)| self.binder.require(server));
        turn.unless_cancelled(join_all(turn.environments().map(|(it, _)| it.started()))).await?;

        let (readings, left_over) = (self.capturer.readings.clone(), self.left_over);
        let step = self.capture(turn, &[]).await?;
        (self.capturer.readings, self.left_over, self.last) = (readings, left_over, None);
        Ok(TakenUp::new(step, earlier))
    }

    async fn gather(&mut self, turn: &Turn) -> Result<Gathered, CaptureError> {
        let (capturer, sources) = (&*self.capturer, &self.capturer.sources);

        // 1. Readiness.
        let grace = capturer.readings.is_none().then_some(sources.grace);
        try_join_all(turn.environments().map(|(it, _)| wait_for_readiness(&**it, grace))).await?;

        // 2. Instructions, roots and discovery.
        let environments = try_join_all(turn.environments().map(|(it, cwd)| {
            EnvironmentSnapshot::take(&**it, cwd, move || read_project(capturer, &**it, cwd))
        }));
        let global = async { Ok(instructions::global(sources, capturer.global.clone()).await) };
        let (environments, global) = try_join!(environments, global)?;
        if let Some(listener) = &sources.on_plugins {
            listener(environments.first().map_or(&[], EnvironmentSnapshot::plugins));
        }

        // 3. The binding. A new server may need a port or a lock that the last Step's still holds.
        let binding = async { Ok(self.binder.bind_releasing(|| self.last = None).await?) };
        let (binding, sourced, (notes, extensions)) =
            try_join!(binding, sources.tools_now(turn), sources.notes_now(turn))?;
        Ok(Gathered {
            environments,
            global,
            catalog: Catalog { binding, sourced },
            notes,
            extensions,
        })
    }

    fn freeze(&mut self, turn: &Turn, mentioning: &[String], gathered: Gathered) -> Step {
        let Gathered { environments, global, catalog, notes, extensions: of_sources } = gathered;
        let (capturer, last) = (&mut *self.capturer, self.last.as_ref().map(Step::frozen));
        capturer.remember(&environments, global.clone(), mentioning, &self.secrets);
        if capturer.memory.servers != *self.binder.rules() {
            Arc::make_mut(&mut capturer.memory).servers = self.binder.rules().clone();
        }

        let binding = catalog.binding.clone();
        let toolset = match last.map(|last| &last.toolset) {
            Some(last) if last.still_fits(&catalog, &self.query, &capturer.found) => last.clone(),
            _ => {
                // 4. Recommendations, and so which tools are on offer.
                let selection = Selection::new(
                    capturer,
                    turn,
                    &catalog,
                    &self.query,
                    self.of_the_loop.as_ref(),
                );
                // 5. The router.
                Arc::new(Toolset::new(selection, catalog, capturer, turn, &self.secrets))
            }
        };

        let (global, memory) = (global.map(|it| it.scan.clone()), capturer.memory.clone());
        let parts = Parts { turn: turn.clone(), environments, global, binding, memory, notes };
        let (world, warnings) = match last {
            Some(last) if last.parts.same_as(&parts) && Arc::ptr_eq(&last.toolset, &toolset) => {
                (last.world.clone(), last.warnings.clone())
            }
            _ => (parts.world(&toolset), parts.warnings(&toolset)),
        };
        let mut extensions = toolset.extensions.clone();
        extensions.extend(of_sources);
        Step::new(Frozen { parts, toolset, extensions, world, warnings, time: SystemTime::now() })
    }

    pub(crate) fn new(capturer: &'a mut Capturer, secrets: &Secrets) -> Self {
        let binder = Binder::new(capturer.sources.runtimes.iter().cloned());
        let servers: Vec<_> =
            capturer.sources.runtimes.iter().flat_map(McpRuntime::servers).collect();
        let secrets = with_tokens_of(&servers, capturer.secrets.and(secrets));
        let (query, left_over, of_the_loop, last) = Default::default();
        Self { capturer, binder, secrets, query, left_over, of_the_loop, last }
    }

    /// Says that the first `count` inputs are left over from a turn that was killed. They require no
    /// server, or one that is broken would fail every later turn too.
    #[must_use]
    pub fn with_left_over(self, count: usize) -> Self {
        Self { left_over: count, ..self }
    }

    /// Says that the last Step was of this same turn. The servers that it required stay required, and
    /// no approval mode gets looser.
    pub fn continue_turn(&mut self) {
        self.binder.keep_to(self.capturer.memory.servers.clone());
    }

    /// Offers one more tool from now on, or no longer does, whatever tools the Turn is limited to.
    pub fn offer(&mut self, tool: Option<Tool>) {
        (self.of_the_loop, self.last) = (tool, None);
    }

    /// All that is masked in this turn.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// What the model knows of files.
    pub fn files_seen(&self) -> &FilesSeen {
        self.capturer.files_seen()
    }
}

/// Reads one environment's AGENTS.md files, skills and plugins, unless none of them has changed.
async fn read_project(
    capturer: &Capturer,
    environment: &dyn Environment,
    cwd: &Path,
) -> Result<Reading, EnvironmentError> {
    let (scope, last) = capturer.scope_and_last_reading(environment, cwd);
    let prober = Prober::new(environment, scope, last.map(|last| last.scan.clone())).await?;
    let docs = &capturer.sources.docs;
    let remembered = capturer.memory.folders.get(environment.name());
    let scanning = async {
        let project = Project::find(&prober, &docs.root_markers).await?;
        let (instructions, discovery, branch) = try_join!(
            instructions::of_project(&prober, &project, docs, remembered),
            discovery::discover(&prober, &project),
            git::branch(&prober, project.root),
        )?;
        Ok(prober.cache(Scan { root: project.root.to_owned(), branch, instructions, discovery }))
    };
    let scan = match prober.unchanged() {
        Some(scan) => scan,
        None => Box::pin(scanning).await?,
    };
    let changes = match capturer.resumed_after.filter(|_| capturer.readings.is_none()) {
        Some(time) => environment.changes_after(time).await,
        None => environment.changes(last.and_then(Reading::mark)).await,
    };
    Ok(Reading { scan, changes: changes.map(Arc::new) })
}
