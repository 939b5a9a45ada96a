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

/// The servers and their tools at one moment. It never changes, and clones share it.
///
/// Its tools call the very connections that listed them, and keep those open for as long as they
/// live. A call is refused, unsent, if its contract is known to have changed since.
#[derive(Clone, Default)]
pub struct Binding(Arc<Inner>);

/// Taking a binding costs the same however many tools there are: they are gathered on first use.
#[derive(Default)]
struct Inner {
    revisions: Vec<Arc<Revision>>,
    modes: Arc<Modes>,
    servers: OnceLock<Vec<Arc<Server>>>,
    tools: OnceLock<Vec<Tool>>,
}

/// For each server, the approval modes that a turn has seen it in.
pub(crate) type Modes = BTreeMap<Arc<str>, Vec<Approvals>>;

impl Binding {
    pub(crate) fn new(revisions: Vec<Arc<Revision>>, modes: Arc<Modes>) -> Self {
        Self(Arc::new(Inner { revisions, modes, servers: OnceLock::new(), tools: OnceLock::new() }))
    }

    /// Every configured server, in any state, sorted by name.
    pub fn servers(&self) -> &[Arc<Server>] {
        self.0.servers.get_or_init(|| {
            let mut by_name = BTreeMap::new();
            by_name.extend(self.0.revisions.iter().flat_map(|revision| &revision.servers));
            by_name.into_values().cloned().collect()
        })
    }

    /// The names of the servers that are not used, since a later runtime has one of the same name.
    pub fn hidden_servers(&self) -> impl Iterator<Item = &str> {
        let is_used =
            |server: &Arc<Server>| self.servers().iter().any(|it| Arc::ptr_eq(it, server));
        let all = self.0.revisions.iter().flat_map(|revision| revision.servers.values());
        all.filter(move |server| self.0.revisions.len() > 1 && !is_used(server)).map(|it| it.name())
    }

    /// The server of this name.
    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers().iter().map(Arc::as_ref).find(|server| server.name() == name)
    }

    /// The tools, ready for a [`Router`](tool_router::Router), which knows each as
    /// `mcp__server__tool`. Where a server has resources, `list_mcp_resources` and
    /// `read_mcp_resource` are among them.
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

    /// Why a config could not be reloaded, if the last good one is in use.
    pub fn config_warnings(&self) -> impl Iterator<Item = &str> {
        self.0.revisions.iter().filter_map(|revision| revision.config_warning.as_deref())
    }

    /// The servers that a [`ConfigSource`](crate::ConfigSource) has left out, each with the reason.
    pub fn left_out(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.revisions.iter().flat_map(|revision| revision.left_out.iter())
    }

    /// Whether these are one and the same binding.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn has_revisions(&self, revisions: &[Arc<Revision>]) -> bool {
        self.0.revisions.iter().map(Arc::as_ptr).eq(revisions.iter().map(Arc::as_ptr))
    }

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

/// The tool, needing approval if any of `modes` asks for it.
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
    entry.tool.clone().needs_approval(Approval::new().subject(subject).remedy(format!(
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

/// Finds a binding again without keeping its connections open.
#[derive(Debug, Default)]
pub(crate) struct WeakBinding(Weak<Inner>);

impl WeakBinding {
    pub(crate) fn upgrade(&self) -> Option<Binding> {
        self.0.upgrade().map(Binding)
    }
}
