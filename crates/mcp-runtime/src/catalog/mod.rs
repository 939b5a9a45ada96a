//! Lists a server's tools, and ties each one to the connection that listed it.

mod contract;
mod listing;
mod visibility;

use std::{collections::BTreeSet, sync::Arc};

use tool_router::Tool;

use self::contract::Contract;
pub(crate) use self::listing::{ListError, Listing, list};
use crate::{
    call::{CallTarget, Connection},
    config::Hints,
    transport::Fingerprint,
};

/// The tools of one listing. Each calls the connection that listed it.
#[derive(Default)]
pub(crate) struct Catalog {
    /// The tools to offer, sorted by name.
    pub(crate) entries: Vec<Entry>,
    /// The names of the tools that the config does not allow.
    pub(crate) hidden: BTreeSet<String>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) tool: Tool,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) hints: Hints,
}

impl Catalog {
    /// Builds the catalog for `listing`. Unchanged tools are shared with `previous`, so their
    /// validators are not compiled again.
    pub(crate) fn new(
        listing: Listing,
        connection: &Arc<Connection>,
        previous: Option<&Self>,
    ) -> Self {
        let namespace = format!("mcp__{}", connection.link.name);
        let parallel = connection.link.config.parallel_calls;
        let entries = listing.contracts.into_values().map(|contract| {
            if let Some(entry) = previous.and_then(|previous| previous.find(&contract)) {
                return entry.clone();
            }
            let Contract { spec, fingerprint, hints, .. } = contract;
            let name = spec.name.clone();
            let target = Arc::new(CallTarget { connection: connection.clone(), name, fingerprint });
            let tool = Tool::dynamic(spec, move |args, context| target.clone().call(args, context))
                .namespace(namespace.as_str())
                .revision(hex::encode(fingerprint))
                .concurrent(parallel || hints.read_only);
            Entry { tool, fingerprint, hints }
        });
        Self { entries: entries.collect(), hidden: listing.hidden, warnings: listing.warnings }
    }

    /// Returns whether `listing` would produce this same catalog.
    pub(crate) fn matches(&self, listing: &Listing) -> bool {
        let theirs = listing.contracts.values().map(|contract| contract.fingerprint);
        self.entries.iter().map(|entry| entry.fingerprint).eq(theirs)
            && (&self.hidden, &self.warnings) == (&listing.hidden, &listing.warnings)
    }

    fn find(&self, contract: &Contract) -> Option<&Entry> {
        let index =
            self.entries.binary_search_by(|it| it.tool.spec().name.cmp(&contract.spec.name));
        self.entries.get(index.ok()?).filter(|entry| entry.fingerprint == contract.fingerprint)
    }
}
