//! Decides which tools a Step offers and which it defers.

use std::{collections::HashSet, sync::Arc};

use mcp_runtime::Binding;
use tool_router::Tool;
use turn_core::{Capabilities, Readiness, ToolSpec, Turn};

use super::{Catalog, searchable::Searchable, tool_search::tool_search, wait_for::wait_for};
use crate::{Capturer, Memory};

/// How many tools are loaded for one input.
const RECOMMENDED: usize = 5;

/// An embedder's own tools are never deferred, unless there are more than this.
const MOST_PINNED: usize = 32;

pub(crate) struct Selection {
    pub(super) offered: Vec<Tool>,
    pub(super) deferred: Arc<[Tool]>,
    pub(super) recommended: Vec<String>,
    pub(super) searchable: Arc<Searchable>,
}

/// The turn's latest input, which tools are recommended for.
#[derive(Debug, Default)]
pub(crate) struct Query {
    text: String,
    /// Whether no tools have been recommended for it yet.
    pub(super) is_new: bool,
}

/// The searchable tools of a session's last Step, without the connections that they would keep open.
#[derive(Debug, Clone, Default)]
pub(crate) struct LastSearchable {
    specs: Arc<[ToolSpec]>,
    was_deferred: bool,
}

impl Query {
    pub(crate) fn update(&mut self, input: &[String]) {
        self.is_new = !input.is_empty();
        if self.is_new {
            self.text = input.join("\n");
        }
    }
}

impl Selection {
    pub(crate) fn new(
        capturer: &mut Capturer,
        turn: &Turn,
        catalog: &Catalog,
        query: &Query,
        of_the_loop: Option<&Tool>,
    ) -> Self {
        let own = capturer.sources.own_tools(turn);
        let (mut offered, mut rest) =
            if own.len() > MOST_PINNED { (Vec::new(), own) } else { (own, Vec::new()) };
        offered.extend(of_the_loop.cloned());
        rest.extend(catalog.tools().filter(|tool| turn.offers(tool.name())).cloned());
        let searchable = Arc::new(Searchable::new(rest, &capturer.sources.indexes));

        let mut memory = Memory::clone(&capturer.memory);
        memory.offers_waiting |= may_have_to_wait(turn, &catalog.binding);
        let waits = memory.offers_waiting && turn.offers("wait_for");
        offered.extend(waits.then(|| wait_for(capturer.sources.runtimes.clone())));
        let room = Room::beside(offered.len() + 1, turn.capabilities());
        let defers = capturer.sources.tool_search && !room.holds_whole(&searchable);
        let next = LastSearchable { specs: searchable.specs().clone(), was_deferred: defers };
        let (last, found) =
            (std::mem::replace(&mut capturer.last_searchable, next), capturer.found.take());

        let (mut recommended, mut deferred) = (Vec::new(), Arc::default());
        if defers {
            if !last.was_deferred {
                // What the model has been offered so far does not go away.
                memory.load_tools(last.specs.iter().map(|spec| spec.name.to_string()));
            }
            if query.is_new || last.specs != *searchable.specs() {
                let matches = searchable.search(&query.text, RECOMMENDED);
                recommended = matches.iter().map(|tool| tool.name().to_owned()).collect();
            }
            memory.load_tools(recommended.iter().rev().cloned().chain(found));
            deferred = room.fill(&searchable, &mut memory, &mut offered);
        } else {
            offered.extend_from_slice(searchable.tools());
        }
        memory.offers_search |= defers;
        offered.extend(
            (defers || memory.offers_search && turn.offers("tool_search")).then(tool_search),
        );
        if memory != *capturer.memory {
            capturer.memory = Arc::new(memory);
        }
        Self { offered, deferred, recommended, searchable }
    }
}

/// The first environment is where the agent runs, so only a further one is likely to start late.
fn may_have_to_wait(turn: &Turn, binding: &Binding) -> bool {
    let mut environments = turn.environments().enumerate();
    binding.servers().iter().any(|server| !server.config().is_required())
        || environments.any(|(place, (it, _))| {
            !it.is_required() && (place > 0 || it.readiness() != Readiness::Ready)
        })
}

/// What a request has left for the searchable tools.
struct Room {
    tools: usize,
    window_bytes: usize,
}

impl Room {
    fn beside(other_tools: usize, capabilities: &Capabilities) -> Self {
        // Each request pays for its tools, so a window that nobody has asked for is not filled with them.
        let usual = Capabilities::default().context_window;
        let most = if capabilities.window_is_assumed { usual } else { usize::MAX };
        Self {
            tools: capabilities.max_tools.unwrap_or(usize::MAX).saturating_sub(other_tools),
            window_bytes: capabilities
                .context_window
                .min(most)
                .saturating_mul(Capabilities::BYTES_PER_TOKEN),
        }
    }

    fn holds_whole(&self, searchable: &Searchable) -> bool {
        let bytes: usize = searchable.tools().iter().map(Tool::wire_size).sum();
        searchable.tools().len() <= self.tools && bytes <= self.window_bytes / 10
    }

    /// Adds the loaded tools to `offered`, and gives the rest. No compaction can make room that
    /// tools take, so past two fifths of the window those unused the longest are unloaded.
    fn fill(
        &self,
        searchable: &Searchable,
        memory: &mut Memory,
        offered: &mut Vec<Tool>,
    ) -> Arc<[Tool]> {
        let (mut loaded, mut bytes) = (HashSet::new(), 0);
        for tool in
            memory.tools.iter().rev().filter_map(|name| searchable.find(name)).take(self.tools)
        {
            bytes += tool.wire_size();
            if bytes > self.window_bytes / 5 * 2 && !loaded.is_empty() {
                break;
            }
            loaded.insert(tool.name());
            offered.push(tool.clone());
        }
        // A tool that is away for now, as its server restarts, is loaded again when it is back.
        memory
            .tools
            .retain(|name| loaded.contains(name.as_str()) || searchable.find(name).is_none());
        searchable.tools().iter().filter(|tool| !loaded.contains(tool.name())).cloned().collect()
    }
}
