//! The tools that can be deferred, and the index to search them by.

use std::sync::Arc;

use parking_lot::Mutex;
use tool_router::{Dropped, Router, Tool, ToolIndex};
use turn_core::{Capabilities, ToolSpec};

/// All usable tools that can be deferred, sorted by name.
pub(crate) struct Searchable {
    router: Router,
    index_cache: IndexCache,
}

impl Searchable {
    pub(crate) fn new(tools: Vec<Tool>, index_cache: &IndexCache) -> Self {
        // A router without a tool limit sorts the tools, and drops those that no router would
        // accept.
        Self {
            router: Router::new(tools, &Capabilities::default()),
            index_cache: index_cache.clone(),
        }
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
        let index = self.tools().binary_search_by(|tool| tool.name().cmp(name)).ok()?;
        self.tools().get(index)
    }

    /// Returns up to `limit` tools that match `query`, best match first.
    pub(crate) fn search(&self, query: &str, limit: usize) -> Vec<&Tool> {
        let matches = self.index_cache.get_or_build(self).search(query, limit);
        matches.iter().filter_map(|tool| self.find(tool.name())).collect()
    }

    /// Returns up to `limit` tools that fit a user's `input`, best fit first.
    pub(crate) fn recommend(&self, input: &str, limit: usize) -> Vec<&Tool> {
        let matches = self.index_cache.get_or_build(self).recommend(input, limit);
        matches.iter().filter_map(|tool| self.find(tool.name())).collect()
    }
}

/// Caches the index of the tools that were searched last. The cache outlives turns, and sessions
/// can share it.
#[derive(Clone, Default)]
pub(crate) struct IndexCache(Arc<Mutex<Option<CachedIndex>>>);

struct CachedIndex {
    /// The specs of the tools that the index was built from.
    specs: Arc<[ToolSpec]>,
    index: Arc<ToolIndex>,
}

impl IndexCache {
    /// Returns the index for `searchable`, and builds a new one if the tools have changed.
    fn get_or_build(&self, searchable: &Searchable) -> Arc<ToolIndex> {
        let mut cached = self.0.lock();
        cached.take_if(|cached| cached.specs != *searchable.specs());
        let build = || {
            let tools: Vec<_> = searchable.tools().iter().map(Tool::without_handler).collect();
            CachedIndex {
                specs: searchable.specs().clone(),
                index: Arc::new(ToolIndex::new(&tools)),
            }
        };
        cached.get_or_insert_with(build).index.clone()
    }
}
