//! A Step's tools: which are on offer, and the router that they are frozen in.

mod searchable;
mod selection;
mod tool_search;
mod wait_for;

use std::sync::{Arc, OnceLock};

use mcp_runtime::{Binding, Server};
use tool_router::{Contracts, Dropped, Router, Tool};
use turn_core::{Extensions, Secrets, Turn};

use self::searchable::Searchable;
pub(crate) use self::{
    searchable::IndexCache,
    selection::{LastSearchable, Query, Selection},
    tool_search::{Found, Searcher},
};
use crate::Capturer;

pub(crate) struct Toolset {
    pub(crate) router: Router,
    pub(crate) deferred: Arc<[Tool]>,
    pub(crate) recommended: Vec<String>,
    /// The turn's secrets and the servers'.
    pub(crate) secrets: Secrets,
    /// What our own tools need of a Step's typed store.
    pub(crate) extensions: Extensions,
    catalog: Catalog,
    searchable: Arc<Searchable>,
    contracts: OnceLock<Arc<Contracts>>,
}

/// The tools that may change between Steps.
pub(crate) struct Catalog {
    pub(crate) binding: Binding,
    pub(crate) sourced: Vec<Arc<[Tool]>>,
}

impl Toolset {
    pub(crate) fn new(
        Selection { offered, deferred, recommended, searchable }: Selection,
        catalog: Catalog,
        capturer: &Capturer,
        turn: &Turn,
        secrets: &Secrets,
    ) -> Self {
        let secrets = with_tokens_of(catalog.binding.servers(), secrets.and(&turn.secrets()));
        let router = Router::new(offered, turn.capabilities());
        let router = router.with_deferred(deferred.clone()).redacting(secrets.clone());
        let mut extensions = Extensions::default();
        extensions.insert(capturer.files_seen.clone());
        extensions.insert(secrets.clone());
        extensions
            .insert(Searcher { searchable: searchable.clone(), found: capturer.found.clone() });
        let contracts = OnceLock::new();
        Self { router, deferred, recommended, secrets, extensions, catalog, searchable, contracts }
    }

    /// Whether another Step can share it.
    pub(crate) fn still_fits(&self, catalog: &Catalog, query: &Query, found: &Found) -> bool {
        self.catalog.same_as(catalog)
            && !found.has_news()
            && (!query.is_new || self.deferred.is_empty())
    }

    pub(crate) fn contracts(&self) -> &Arc<Contracts> {
        self.contracts.get_or_init(|| self.router.contracts().into())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.router.tools().iter().chain(self.deferred.iter()).any(|tool| tool.name() == name)
    }

    pub(crate) fn dropped(&self) -> impl Iterator<Item = &Dropped> {
        self.searchable.dropped().iter().chain(self.router.dropped())
    }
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

pub(crate) fn with_tokens_of(servers: &[Arc<Server>], secrets: Secrets) -> Secrets {
    servers.iter().fold(secrets, |all, server| all.and(&server.config().secrets()))
}
