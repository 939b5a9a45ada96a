use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};
use tool_router::Tool;

use crate::{
    call::Connection,
    catalog::Catalog,
    config::ServerConfig,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    transport::Freshness,
};

/// One server as a [`Binding`](crate::Binding) saw it. It never changes.
#[derive(Clone)]
pub struct Server {
    pub(crate) definition: Arc<Definition>,
    pub(crate) state: ServerState,
    pub(crate) last_error: Option<String>,
    /// The connection that listed the catalog. It stays, lost, until another takes its place, so
    /// that a restart does not change what the model is offered.
    pub(crate) connection: Option<Arc<Connection>>,
    /// That connection's, or before there is one, a count that never moves.
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) catalog: Arc<Catalog>,
    /// Until when a binding waits for it though it is optional.
    pub(crate) grace: Option<Instant>,
    /// Whether a binding that requires it should fail rather than wait.
    pub(crate) has_given_up: bool,
    /// How many edits of its definition's server this one holds.
    pub(crate) edits: u64,
}

/// One definition of a server. A reload that changes the config makes another.
pub(crate) struct Definition {
    /// Distinct for each definition in a runtime.
    pub(crate) id: u64,
    pub(crate) name: Arc<str>,
    pub(crate) config: Arc<ServerConfig>,
    /// Cuts the pause before the next attempt to connect.
    pub(crate) retry_now: Notify,
    /// How many edits of its server have been begun. Each is counted before it is published.
    edits: AtomicU64,
}

impl Definition {
    pub(crate) fn new(id: u64, name: Arc<str>, config: ServerConfig) -> Self {
        Self { id, name, config: config.into(), retry_now: Notify::new(), edits: AtomicU64::new(0) }
    }

    pub(crate) fn count_edit(&self) -> u64 {
        self.edits.fetch_add(1, SeqCst) + 1
    }
}

impl Server {
    pub(crate) fn starting(definition: Arc<Definition>, grace: Instant) -> Self {
        Self {
            definition,
            state: ServerState::Starting,
            last_error: None,
            connection: None,
            freshness: Arc::default(),
            catalog: Arc::default(),
            grace: Some(grace),
            has_given_up: false,
            edits: 0,
        }
    }

    /// Whether it holds all that its server has announced, and no later revision knows better.
    pub(crate) fn is_current(&self) -> bool {
        // A listing is counted as an edit before it counts as done, so the order here matters.
        !self.freshness.is_worth_waiting_for() && self.definition.edits.load(SeqCst) == self.edits
    }

    /// The name that it was configured under.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// Its definition.
    pub fn config(&self) -> &ServerConfig {
        &self.definition.config
    }

    /// Where it is in its life cycle.
    pub fn state(&self) -> ServerState {
        self.state
    }

    /// The latest thing that went wrong with it, even if it has recovered since.
    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    /// The protocol version that was agreed, such as `2026-07-28`.
    pub fn protocol(&self) -> Option<&str> {
        self.connection.as_ref().map(|connection| connection.link.info.protocol_version.as_str())
    }

    /// What the server wants the model to know.
    pub fn instructions(&self) -> Option<&str> {
        self.connection.as_ref()?.link.info.instructions.as_deref()
    }

    /// The names of its tools, as the server spells them, sorted.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.catalog.entries.iter().map(|entry| &*Tool::spec(&entry.tool).name)
    }

    /// The names of its other tools, which the config does not enable, or disables.
    pub fn hidden_tool_names(&self) -> impl Iterator<Item = &str> {
        self.catalog.hidden.iter().map(String::as_str)
    }

    /// What was wrong with its last listing, such as a tool that had to be left out.
    pub fn warnings(&self) -> &[String] {
        &self.catalog.warnings
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("name", &self.name())
            .field("state", &self.state)
            .field("last_error", &self.last_error)
            .finish_non_exhaustive()
    }
}

/// Where a [`Server`] is in its life cycle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ServerState {
    /// It is starting, or starting again.
    Starting,
    /// Its tools can be called.
    Ready,
    /// It runs, but its last listing failed. Calls are refused until one succeeds.
    Stale,
    /// It wants the user to log in.
    NeedsLogin,
    /// It could not be started. More attempts follow, at growing intervals.
    Failed,
}

impl fmt::Display for ServerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Stale => "stale",
            Self::NeedsLogin => "needs login",
            Self::Failed => "failed",
        })
    }
}
