//! An immutable snapshot of the servers and their tools.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use tool_router::{Approval, Tool};

use crate::{
    call::resources,
    catalog::Entry,
    config::Approvals,
    life_cycle::{Revision, Server},
};

/// An immutable snapshot of the servers and their tools. It is cheap to clone.
///
/// Each tool calls the connection that listed it, and keeps that connection open while the tool
/// exists. A call is refused without being sent if the tool's contract is known to have changed.
#[derive(Clone, Default)]
pub struct Binding(Arc<Inner>);

/// The tools are collected on first use, so the cost of taking a binding does not depend on their
/// number.
#[derive(Default)]
struct Inner {
    revisions: Vec<Arc<Revision>>,
    modes: Arc<Modes>,
    servers: OnceLock<Vec<Arc<Server>>>,
    tools: OnceLock<Vec<Tool>>,
}

/// The approval modes that each server has had during a turn.
pub(crate) type Modes = BTreeMap<Arc<str>, Vec<Approvals>>;

impl Binding {
    pub(crate) fn new(revisions: Vec<Arc<Revision>>, modes: Arc<Modes>) -> Self {
        Self(Arc::new(Inner { revisions, modes, servers: OnceLock::new(), tools: OnceLock::new() }))
    }

    /// Returns every configured server in any state, sorted by name.
    pub fn servers(&self) -> &[Arc<Server>] {
        self.0.servers.get_or_init(|| {
            let mut by_name = BTreeMap::new();
            by_name.extend(self.0.revisions.iter().flat_map(|revision| &revision.servers));
            by_name.into_values().cloned().collect()
        })
    }

    /// Returns the names of the servers that are not used, because a later runtime has one of the
    /// same name.
    pub fn hidden_servers(&self) -> impl Iterator<Item = &str> {
        let is_used =
            |server: &Arc<Server>| self.servers().iter().any(|it| Arc::ptr_eq(it, server));
        let all = self.0.revisions.iter().flat_map(|revision| revision.servers.values());
        all.filter(move |server| self.0.revisions.len() > 1 && !is_used(server)).map(|it| it.name())
    }

    /// Returns the server with this name.
    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers().iter().map(Arc::as_ref).find(|server| server.name() == name)
    }

    /// Returns the tools for a [`Router`](tool_router::Router), which names each
    /// `mcp__server__tool`. They include `list_mcp_resources` and `read_mcp_resource` if any server
    /// has resources.
    pub fn tools(&self) -> &[Tool] {
        self.0.tools.get_or_init(|| {
            let mut tools =
                resources::tools(self.servers().iter().filter_map(|it| it.connection.clone()));
            for server in self.servers() {
                let modes = self.0.modes.get(server.name()).map_or(&[][..], Vec::as_slice);
                tools.extend(
                    server.catalog.entries.iter().map(|entry| with_approval(server, entry, modes)),
                );
            }
            tools
        })
    }

    /// Returns the reasons that a config could not be reloaded. The last valid config is in use
    /// meanwhile.
    pub fn config_warnings(&self) -> impl Iterator<Item = &str> {
        self.0.revisions.iter().filter_map(|revision| revision.config_warning.as_deref())
    }

    /// Returns the servers that a [`ConfigSource`](crate::ConfigSource) has omitted, each with the
    /// reason.
    pub fn left_out(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.revisions.iter().flat_map(|revision| revision.left_out.iter())
    }

    /// Returns whether both are clones of the same binding.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn has_revisions(&self, revisions: &[Arc<Revision>]) -> bool {
        self.0.revisions.iter().map(Arc::as_ptr).eq(revisions.iter().map(Arc::as_ptr))
    }

    /// Returns whether `revisions` have replaced or removed any server of this binding.
    pub(crate) fn is_replaced_in(&self, revisions: &[Arc<Revision>]) -> bool {
        self.0.revisions.iter().zip(revisions).any(|(then, now)| {
            let id = |server: &Arc<Server>| server.definition.id;
            then.servers.iter().any(|(name, was)| now.servers.get(name).map(id) != Some(id(was)))
        })
    }

    pub(crate) fn downgrade(&self) -> WeakBinding {
        WeakBinding(Arc::downgrade(&self.0))
    }
}

/// Returns the entry's tool, which needs approval if any of `modes` requires that.
fn with_approval(server: &Server, entry: &Entry, modes: &[Approvals]) -> Tool {
    let name = &*entry.tool.spec().name;
    if !modes.iter().any(|mode| mode.requires_approval(name, entry.hints)) {
        return entry.tool.clone();
    }
    let subject = format!("{} {:02x?}", server.definition.id, entry.fingerprint);
    let key = if server.config().approval.tools.contains_key(name) {
        format!("tools.{name}.approval_mode")
    } else {
        "default_tools_approval_mode".to_owned()
    };
    entry
        .tool
        .clone()
        .needs_approval(Approval::new().offering_session().subject(subject).remedy(format!(
        "To allow it in later turns, the user can set the approval mode of the MCP server `{}` to \
         `approve` ({key}).",
        server.name()
    )))
}

impl fmt::Debug for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.servers()).finish()
    }
}

/// A reference to a binding that does not keep its connections open.
#[derive(Debug, Default)]
pub(crate) struct WeakBinding(Weak<Inner>);

impl WeakBinding {
    pub(crate) fn upgrade(&self) -> Option<Binding> {
        self.0.upgrade().map(Binding)
    }
}
