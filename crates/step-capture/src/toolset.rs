//! Decides which tools a Step offers and which it defers.

use std::{collections::HashSet, sync::Arc};

use mcp_runtime::{Binding, Server};
use tool_router::{Dropped, Router, Tool};
use turn_core::{Capabilities, Extensions, Readiness, Secrets, ToolSpec, Turn};

use crate::{
    Capturer, Memory,
    shelf::Shelf,
    tool_search::{Found, Searcher, tool_search},
    wait_for::wait_for,
};

/// How many tools are loaded for one input.
const RECOMMENDED: usize = 5;

/// The tools that may change between Steps.
pub(crate) struct Catalog {
    pub(crate) binding: Binding,
    pub(crate) sourced: Vec<Arc<[Tool]>>,
}

/// The turn's latest input.
#[derive(Debug, Default)]
pub(crate) struct Query {
    pub(crate) text: String,
    /// Whether no tools have been recommended for it yet.
    pub(crate) is_new: bool,
}

/// The shelf of a session's last Step, without the connections that its tools would keep open.
#[derive(Debug, Clone, Default)]
pub(crate) struct LastShelf {
    specs: Arc<[ToolSpec]>,
    was_deferred: bool,
}

pub(crate) struct Toolset {
    pub(crate) router: Router,
    pub(crate) deferred: Arc<[Tool]>,
    pub(crate) recommended: Vec<String>,
    pub(crate) own: Vec<String>,
    /// The turn's secrets and the servers'.
    pub(crate) secrets: Secrets,
    /// What our own tools need of a Step's typed store.
    pub(crate) extensions: Extensions,
    catalog: Catalog,
    shelf: Arc<Shelf>,
}

impl Toolset {
    /// Whether another Step can share it.
    pub(crate) fn still_fits(&self, catalog: &Catalog, query: &Query, found: &Found) -> bool {
        self.catalog.same_as(catalog)
            && !found.has_news()
            && (!query.is_new || self.deferred.is_empty())
    }

    pub(crate) fn new(
        capturer: &mut Capturer,
        turn: &Turn,
        catalog: Catalog,
        query: &Query,
        secrets: &Secrets,
    ) -> Self {
        let (mut offered, mut rest) = capturer.sources.pinned_and_other_tools(turn);
        let mut own: Vec<_> = offered.iter().map(|tool| tool.name().to_owned()).collect();
        own.sort();
        rest.extend(catalog.tools().cloned());
        let shelf = Arc::new(Shelf::new(rest, &capturer.sources.indexes));

        let mut memory = Memory::clone(&capturer.memory);
        memory.offers_waiting |= may_have_to_wait(turn, &catalog.binding);
        offered.extend(memory.offers_waiting.then(|| wait_for(capturer.sources.runtimes.clone())));
        let room = Room::beside(offered.len() + 1, turn.capabilities());
        let defers = capturer.sources.tool_search && !room.holds_whole(&shelf);
        let next = LastShelf { specs: shelf.specs().clone(), was_deferred: defers };
        let (last, found) =
            (std::mem::replace(&mut capturer.last_shelf, next), capturer.found.take());

        let (mut recommended, mut deferred) = (Vec::new(), Arc::default());
        if defers {
            if !last.was_deferred {
                // What the model has been offered so far does not go away.
                memory.load(last.specs.iter().map(|spec| spec.name.to_string()));
            }
            if query.is_new || last.specs != *shelf.specs() {
                let matches = shelf.search(&query.text, RECOMMENDED);
                recommended = matches.iter().map(|tool| tool.name().to_owned()).collect();
            }
            memory.load(recommended.iter().rev().cloned().chain(found));
            deferred = room.fill(&shelf, &mut memory, &mut offered);
        } else {
            offered.extend_from_slice(shelf.tools());
        }
        memory.offers_search |= defers;
        offered.extend(memory.offers_search.then(tool_search));
        if memory != *capturer.memory {
            capturer.memory = Arc::new(memory);
        }

        let secrets = with_tokens_of(catalog.binding.servers(), secrets.and(&turn.secrets()));
        let router = Router::new(offered, turn.capabilities());
        let router = router.with_deferred(deferred.clone()).redacting(secrets.clone());
        let mut extensions = Extensions::default();
        extensions.insert(capturer.files_seen.clone());
        extensions.insert(secrets.clone());
        extensions.insert(Searcher { shelf: shelf.clone(), found: capturer.found.clone() });
        Self { router, deferred, recommended, own, secrets, extensions, catalog, shelf }
    }

    pub(crate) fn dropped(&self) -> impl Iterator<Item = &Dropped> {
        self.shelf.dropped().iter().chain(self.router.dropped())
    }
}

pub(crate) fn with_tokens_of(servers: &[Arc<Server>], secrets: Secrets) -> Secrets {
    servers.iter().fold(secrets, |all, server| all.and(&server.config().secrets()))
}

/// The first environment is where the agent runs, so only a further one is likely to start late.
fn may_have_to_wait(turn: &Turn, binding: &Binding) -> bool {
    let mut environments = turn.environments().enumerate();
    binding.servers().iter().any(|server| !server.config().is_required())
        || environments.any(|(place, (it, _))| {
            !it.is_required() && (place > 0 || it.readiness() != Readiness::Ready)
        })
}

impl Catalog {
    fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.binding.tools().iter().chain(self.sourced.iter().flat_map(|tools| tools.iter()))
    }

    fn same_as(&self, other: &Self) -> bool {
        let same = |(ours, theirs): (&Arc<[Tool]>, &Arc<[Tool]>)| {
            let mut pairs = ours.iter().zip(theirs.iter());
            Arc::ptr_eq(ours, theirs)
                || ours.len() == theirs.len() && pairs.all(|(a, b)| Tool::ptr_eq(a, b))
        };
        self.binding.ptr_eq(&other.binding) && self.sourced.iter().zip(&other.sourced).all(same)
    }
}

/// What a request has left for the shelf's tools.
struct Room {
    tools: usize,
    window_bytes: usize,
}

impl Room {
    fn beside(other_tools: usize, capabilities: &Capabilities) -> Self {
        Self {
            tools: capabilities.max_tools.unwrap_or(usize::MAX).saturating_sub(other_tools),
            window_bytes: capabilities.context_window.saturating_mul(Capabilities::BYTES_PER_TOKEN),
        }
    }

    fn holds_whole(&self, shelf: &Shelf) -> bool {
        let bytes: usize = shelf.tools().iter().map(Tool::wire_size).sum();
        shelf.tools().len() <= self.tools && bytes <= self.window_bytes / 10
    }

    /// Adds the loaded tools to `offered`, and gives the rest. No compaction can make room that
    /// tools take, so past two fifths of the window those unused the longest are unloaded.
    fn fill(&self, shelf: &Shelf, memory: &mut Memory, offered: &mut Vec<Tool>) -> Arc<[Tool]> {
        let (mut loaded, mut bytes) = (HashSet::new(), 0);
        for tool in memory.tools.iter().rev().filter_map(|name| shelf.find(name)).take(self.tools) {
            bytes += tool.wire_size();
            if bytes > self.window_bytes / 5 * 2 && !loaded.is_empty() {
                break;
            }
            loaded.insert(tool.name());
            offered.push(tool.clone());
        }
        // A tool that is away for now, as its server restarts, is loaded again when it is back.
        memory.tools.retain(|name| loaded.contains(name.as_str()) || shelf.find(name).is_none());
        shelf.tools().iter().filter(|tool| !loaded.contains(tool.name())).cloned().collect()
    }
}

impl Memory {
    fn load(&mut self, names: impl Iterator<Item = String>) {
        self.tools.extend(names);
        let mut seen = HashSet::new();
        self.tools.reverse();
        self.tools.retain(|name| seen.insert(name.clone()));
        self.tools.reverse();
    }
}
