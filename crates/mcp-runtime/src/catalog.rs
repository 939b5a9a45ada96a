use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tool_router::Tool;
use turn_core::ToolSpec;

use crate::{call::Target, connection::Connection, listing::Listing};

/// A digest of a tool's description, schemas and annotations. Key order plays no part in it.
pub(crate) type Fingerprint = [u8; 32];

/// The tools of one listing, each tied to the connection that gave it.
#[derive(Default)]
pub(crate) struct Catalog {
    /// Sorted by name.
    pub(crate) entries: Vec<Entry>,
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
    /// Tools that are unchanged since `previous` are shared with it, compiled validators and all.
    pub(crate) fn new(
        listing: Listing,
        connection: &Arc<Connection>,
        previous: Option<&Self>,
    ) -> Self {
        let namespace = format!("mcp__{}", connection.link.name());
        let parallel = connection.link.slot.config().parallel_calls;
        let entries = listing.contracts.into_values().map(|contract| {
            if let Some(entry) = previous.and_then(|previous| previous.find(&contract)) {
                return entry.clone();
            }
            let Contract { spec, fingerprint, hints, .. } = contract;
            let name = spec.name.clone();
            let target = Arc::new(Target { connection: connection.clone(), name, fingerprint });
            let tool = Tool::dynamic(spec, move |args, context| target.clone().call(args, context))
                .namespace(namespace.as_str())
                .concurrent(parallel || hints.read_only);
            Entry { tool, fingerprint, hints }
        });
        Self { entries: entries.collect(), hidden: listing.hidden, warnings: listing.warnings }
    }

    pub(crate) fn matches(&self, listing: &Listing) -> bool {
        let theirs = listing.contracts.values().map(|contract| contract.fingerprint);
        self.entries.iter().map(|entry| entry.fingerprint).eq(theirs)
            && (&self.hidden, &self.warnings) == (&listing.hidden, &listing.warnings)
    }

    fn find(&self, contract: &Contract) -> Option<&Entry> {
        let place =
            self.entries.binary_search_by(|it| it.tool.spec().name.cmp(&contract.spec.name));
        self.entries.get(place.ok()?).filter(|entry| entry.fingerprint == contract.fingerprint)
    }
}

/// All that a server says about one tool.
pub(crate) struct Contract {
    pub(crate) spec: ToolSpec,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) size: usize,
    hints: Hints,
}

impl Contract {
    pub(crate) fn new(tool: rmcp::model::Tool) -> Self {
        let mut schema = Value::Object(Arc::unwrap_or_clone(tool.input_schema));
        let mut rest =
            json!([tool.name, tool.title, tool.description, tool.output_schema, tool.annotations]);
        schema.sort_all_objects();
        rest.sort_all_objects();
        let bytes = serde_json::to_vec(&(&schema, rest)).unwrap_or_default();

        let annotations = tool.annotations.unwrap_or_default();
        let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
        Self {
            spec: ToolSpec::new(&*tool.name, description, schema),
            fingerprint: Sha256::digest(&bytes).into(),
            size: bytes.len(),
            hints: Hints {
                read_only: annotations.read_only_hint == Some(true),
                destructive: annotations.destructive_hint,
                open_world: annotations.open_world_hint != Some(false),
            },
        }
    }
}

/// A tool's annotations, with the protocol's defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Hints {
    pub(crate) read_only: bool,
    pub(crate) destructive: Option<bool>,
    pub(crate) open_world: bool,
}
