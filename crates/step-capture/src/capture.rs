//! The capture itself, in the order that its parts depend on each other.

use std::{sync::Arc, time::SystemTime};

use futures::{future::try_join_all, try_join};
use mcp_runtime::{Binder, Binding, McpRuntime};
use tool_router::Tool;
use turn_core::{Extensions, FilesSeen, Secrets, Turn};

use crate::{
    CaptureError, Capturer, Memory, Step, ToolSource, WorldSource,
    places::{self, Places},
    scan::mentioned_skills,
    step::Frozen,
    toolset::{Catalog, Query, Toolset, with_tokens_of},
    world::{Facts, Section},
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
    last: Option<Step>,
}

/// What the sources gave for one Step.
struct Gathered {
    places: Places,
    binding: Binding,
    tools: Vec<Arc<[Tool]>>,
    sections: Vec<(Option<Section>, Extensions)>,
}

impl<'a> Steps<'a> {
    pub(crate) fn new(capturer: &'a mut Capturer, secrets: &Secrets) -> Self {
        let binder = Binder::new(capturer.sources.runtimes.iter().cloned());
        let servers: Vec<_> =
            capturer.sources.runtimes.iter().flat_map(McpRuntime::servers).collect();
        let secrets = with_tokens_of(&servers, capturer.secrets.and(secrets));
        Self { capturer, binder, secrets, query: Query::default(), left_over: 0, last: None }
    }

    /// Says that the first `count` inputs are left over from a turn that failed. They require no
    /// server, or one that is broken would fail every later turn too.
    #[must_use]
    pub fn with_left_over(self, count: usize) -> Self {
        Self { left_over: count, ..self }
    }

    /// Captures the world as it is now, for a request that will carry `input` for the first time.
    ///
    /// The input may make servers required, load skills and have tools recommended. If the Turn is
    /// cancelled or the future dropped, nothing of this capture is kept.
    pub async fn capture(&mut self, turn: &Turn, input: &[String]) -> Result<Step, CaptureError> {
        self.last.take_if(|last| !last.turn().shares_baseline_with(turn));
        input.iter().skip(self.left_over).for_each(|input| self.binder.require_mentioned(input));
        let gathered = turn.unless_cancelled(self.gather(turn)).await?;
        let gathered = gathered.map_err(|error| error.masked(&self.secrets))?;
        // Nothing from here on waits or fails, so a capture is published whole or not at all.
        let step = self.freeze(turn, input, gathered);
        (self.last, self.left_over) = (Some(step.clone()), 0);
        Ok(step)
    }

    /// All that is masked in this turn.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// What the model knows of files.
    pub fn files_seen(&self) -> &FilesSeen {
        self.capturer.files_seen()
    }

    async fn gather(&mut self, turn: &Turn) -> Result<Gathered, CaptureError> {
        let sources = &self.capturer.sources;
        let places = places::visit_all(self.capturer, turn).await?;
        if let Some(listener) = &sources.on_plugins {
            listener(places.all.first().map_or(&[], |place| place.plugins()));
        }
        let tools = sources.tool_sources.iter().map(|source| tools_of(&**source, turn));
        let sections = sources.world_sources.iter().map(|(name, it)| section_of(name, &**it, turn));
        let (tools, sections) = (try_join_all(tools), try_join_all(sections));
        // A new server may need a port or a lock that the old one holds until it is let go.
        let binding = async { Ok(self.binder.bind_releasing(|| self.last = None).await?) };
        let (binding, tools, sections) = try_join!(binding, tools, sections)?;
        Ok(Gathered { places, binding, tools, sections })
    }

    fn freeze(&mut self, turn: &Turn, input: &[String], gathered: Gathered) -> Step {
        let Gathered { mut places, binding, tools, sections } = gathered;
        let last = self.last.as_ref().map(Step::frozen);
        let capturer = &mut *self.capturer;
        capturer.visits = Some(std::mem::take(&mut places.visits));
        remember(&mut capturer.memory, &places, input, &self.secrets);
        self.query.is_new = !input.is_empty();
        if self.query.is_new {
            self.query.text = input.join("\n");
        }

        let catalog = Catalog { binding: binding.clone(), sourced: tools };
        let toolset = match last.map(|last| &last.toolset) {
            Some(last) if last.still_fits(&catalog, &self.query, &capturer.found) => last.clone(),
            _ => Arc::new(Toolset::new(capturer, turn, catalog, &self.query, &self.secrets)),
        };

        let mut extensions = toolset.extensions.clone();
        let notes = sections.into_iter().filter_map(|(section, store)| {
            extensions.extend(store);
            section
        });
        let facts = Facts {
            turn: turn.clone(),
            notes: notes.collect(),
            memory: capturer.memory.clone(),
            global: places.global,
            places: places.all,
            binding,
        };
        let (world, warnings) = match last {
            Some(last) if last.facts.same_as(&facts) && Arc::ptr_eq(&last.toolset, &toolset) => {
                (last.world.clone(), last.warnings.clone())
            }
            _ => (facts.world(&toolset), facts.warnings(&toolset)),
        };
        Step::new(Frozen { facts, toolset, extensions, world, warnings, time: SystemTime::now() })
    }
}

async fn tools_of(source: &dyn ToolSource, turn: &Turn) -> Result<Arc<[Tool]>, CaptureError> {
    source.tools(turn).await.map_err(CaptureError::Source)
}

async fn section_of(
    name: &str,
    source: &dyn WorldSource,
    turn: &Turn,
) -> Result<(Option<Section>, Extensions), CaptureError> {
    let mut store = Extensions::default();
    let text = source.capture(turn, &mut store).await.map_err(CaptureError::Source)?;
    Ok((text.map(|text| Section::new("note", name, text)), store))
}

/// Copies the memory only if there is something new to put in it.
fn remember(memory: &mut Arc<Memory>, places: &Places, input: &[String], secrets: &Secrets) {
    for place in &places.all {
        for skill in input.iter().flat_map(|input| mentioned_skills(input, place.skills())) {
            if !memory.skills.contains(&skill.name) {
                Arc::make_mut(memory).skills.insert(skill.name.clone());
            }
        }
        // The memory is stored, and a masked path would lead nowhere.
        let folders = place.nested_folders().iter();
        for folder in folders.filter(|folder| !secrets.appear_in(&folder.to_string_lossy())) {
            if !memory.folders.get(place.name()).is_some_and(|known| known.contains(folder)) {
                let known = Arc::make_mut(memory).folders.entry(place.name().to_owned());
                known.or_default().insert(folder.clone());
            }
        }
    }
}
