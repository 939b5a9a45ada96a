//! The tools that can be deferred, and the index to search them by.

use std::sync::Arc;

use parking_lot::Mutex;
use tool_router::{Dropped, Router, Tool, ToolIndex};
use turn_core::{Capabilities, ToolSpec};

/// Every usable tool that could be deferred, sorted by name.
pub(crate) struct Searchable {
    router: Router,
    indexes: IndexCache,
}

impl Searchable {
    pub(crate) fn new(tools: Vec<Tool>, indexes: &IndexCache) -> Self {
        // A router with no limit sorts the tools, and weeds out those that none would take.
        Self { router: Router::new(tools, &Capabilities::default()), indexes: indexes.clone() }
    }

    pub(crate) fn tools(&self) -> &[Tool] {
        self.router.tools()
    }

    pub(crate) fn specs(&self) -> &Arc<[ToolSpec]> {
        self.router.specs()
    }

    pub(crate) fn dropped(&self) -> &[Dropped] {
        self.router.dropped()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        self.tools().get(self.tools().binary_search_by(|tool| tool.name().cmp(name)).ok()?)
    }

    /// The best matches, the best first.
    pub(crate) fn search(&self, query: &str, limit: usize) -> Vec<&Tool> {
        let matches = self.indexes.of(self).search(query, limit);
        matches.iter().filter_map(|tool| self.find(tool.name())).collect()
    }
}

/// The index of the catalog last searched. It outlasts turns, and sessions can share it.
#[derive(Clone, Default)]
pub(crate) struct IndexCache(Arc<Mutex<Option<Indexed>>>);

type Indexed = (Arc<[ToolSpec]>, Arc<ToolIndex>);

impl IndexCache {
    fn of(&self, searchable: &Searchable) -> Arc<ToolIndex> {
        let mut cached = self.0.lock();
        cached.take_if(|(specs, _)| specs != searchable.specs());
        let build = || {
            let tools: Vec<_> = searchable.tools().iter().map(Tool::without_handler).collect();
            (searchable.specs().clone(), Arc::new(ToolIndex::new(&tools)))
        };
        cached.get_or_insert_with(build).1.clone()
    }
}
