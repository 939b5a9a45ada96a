//! Selects a Step's tools, and builds the router that runs them.

mod searchable;
mod selection;
mod tool_list;
mod tool_search;
mod wait_for;

use std::sync::{Arc, OnceLock};

use mcp_runtime::{Binding, Server};
use tool_router::{Contracts, Dropped, Router, Tool};
use turn_core::{Extensions, Secrets, Turn};

use self::searchable::Searchable;
pub use self::tool_list::ToolList;
pub(crate) use self::{
    searchable::IndexCache,
    selection::{LastSearchable, Query, Selection},
    tool_search::{CalledTools, SearchContext},
};
use crate::{Capturer, Section};

/// The tools of one Step. Consecutive Steps share a toolset for as long as it
/// [can be reused](Self::is_reusable).
pub(crate) struct Toolset {
    /// The router that holds the offered tools.
    pub(crate) router: Router,
    /// The tools that are not offered until they are loaded.
    pub(crate) deferred: Arc<[Tool]>,
    /// The sections that correct a [kept list of tools](ToolList::Cached).
    pub(crate) corrections: Vec<Section>,
    /// The names of the tools that were loaded because they match the input.
    pub(crate) recommended: Vec<String>,
    /// The secrets of the turn, its environments and the servers.
    pub(crate) secrets: Secrets,
    /// The values that turnstep's own tools need in a Step's extensions.
    pub(crate) extensions: Extensions,
    /// The catalog that the tools were selected from.
    catalog: Catalog,
    /// All tools that can be deferred, whether or not they are loaded.
    searchable: Arc<Searchable>,
    /// The contracts of the offered tools, which are computed on first use.
    contracts: OnceLock<Arc<Contracts>>,
}

/// The tools that may change between Steps.
pub(crate) struct Catalog {
    /// The MCP servers and their tools.
    pub(crate) binding: Binding,
    /// The tools from each [`ToolSource`](crate::ToolSource).
    pub(crate) source_tools: Vec<Arc<[Tool]>>,
}

impl Toolset {
    pub(crate) fn new(
        Selection { offered, deferred, recommended, searchable, list_to_keep }: Selection,
        catalog: Catalog,
        capturer: &Capturer,
        turn: &Turn,
        secrets: &Secrets,
    ) -> Self {
        let secrets = with_server_secrets(catalog.binding.servers(), secrets.and(&turn.secrets()));
        let router = Router::new(offered, turn.capabilities());
        let router = router.with_deferred(deferred.clone()).redacting(secrets.clone());
        let (router, corrections) = match list_to_keep.map(|list| router.keeping_specs(list)) {
            // The embedder's own tools, among them the one that runs scripts, must be callable directly.
            Some(kept) if capturer.memory.own_tools.iter().all(|name| offers(&kept, name)) => {
                let corrections = tool_list::describe_changes(&router, &kept);
                (kept, corrections)
            }
            _ => (router, Vec::new()),
        };
        let mut extensions = Extensions::default();
        extensions.insert(capturer.effects.clone());
        extensions.insert(secrets.clone());
        extensions.insert(SearchContext {
            searchable: searchable.clone(),
            called: capturer.called_tools.clone(),
        });
        let contracts = OnceLock::new();
        Self {
            router,
            deferred,
            corrections,
            recommended,
            secrets,
            extensions,
            catalog,
            searchable,
            contracts,
        }
    }

    /// Returns whether the next Step can share this toolset. The catalog must be unchanged, and if
    /// any tools are deferred, there must be no new input to recommend tools for. An outdated list is
    /// kept only for as long as it is cached.
    pub(crate) fn is_reusable(&self, catalog: &Catalog, query: &Query, list: &ToolList) -> bool {
        self.catalog.same_as(catalog)
            && (!query.is_new || self.deferred.is_empty())
            && (self.corrections.is_empty() || list.cached().is_some())
    }

    pub(crate) fn contracts(&self) -> &Arc<Contracts> {
        self.contracts.get_or_init(|| self.router.contracts().into())
    }

    /// Returns whether a tool with this name is offered or deferred.
    pub(crate) fn contains(&self, name: &str) -> bool {
        self.router.current_spec(name).is_some()
    }

    /// Returns the tools that cannot be offered, each with the reason.
    pub(crate) fn dropped(&self) -> impl Iterator<Item = &Dropped> {
        self.searchable.dropped().iter().chain(self.router.dropped())
    }
}

impl Catalog {
    fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.binding.tools().iter().chain(self.source_tools.iter().flat_map(|tools| tools.iter()))
    }

    /// Returns whether both catalogs hold the same tools, compared by pointer.
    fn same_as(&self, other: &Self) -> bool {
        let same = |(ours, theirs): (&Arc<[Tool]>, &Arc<[Tool]>)| {
            let mut pairs = ours.iter().zip(theirs.iter());
            Arc::ptr_eq(ours, theirs)
                || ours.len() == theirs.len() && pairs.all(|(a, b)| Tool::ptr_eq(a, b))
        };
        self.binding.ptr_eq(&other.binding)
            && self.source_tools.iter().zip(&other.source_tools).all(same)
    }
}

fn offers(router: &Router, name: &str) -> bool {
    router.tools().iter().any(|tool| tool.name() == name)
}

/// Returns `secrets` plus the secrets in each server's configuration.
pub(crate) fn with_server_secrets(servers: &[Arc<Server>], secrets: Secrets) -> Secrets {
    servers.iter().fold(secrets, |all, server| all.and(&server.config().secrets()))
}
