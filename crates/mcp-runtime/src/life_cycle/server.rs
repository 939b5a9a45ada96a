//! The state of one server within a revision.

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

/// An immutable snapshot of one server, as a [`Binding`](crate::Binding) saw it.
#[derive(Clone)]
pub struct Server {
    pub(crate) definition: Arc<Definition>,
    pub(crate) state: ServerState,
    pub(crate) last_error: Option<String>,
    /// The connection that listed the catalog. A lost connection is kept until another replaces it,
    /// so that a restart does not change the tools that the model is offered.
    pub(crate) connection: Option<Arc<Connection>>,
    /// The freshness of that connection. Before the first connection, it never changes.
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) catalog: Arc<Catalog>,
    /// The time until which a binding waits for the server even if it is optional.
    pub(crate) grace: Option<Instant>,
    /// Whether a binding that requires the server should fail instead of waiting.
    pub(crate) has_given_up: bool,
    /// The number of edits that this snapshot includes.
    pub(crate) edits: u64,
}

/// One definition of a server. A reload that changes the server's config creates a new one.
pub(crate) struct Definition {
    /// An id that is unique within the runtime.
    pub(crate) id: u64,
    pub(crate) name: Arc<str>,
    pub(crate) config: Arc<ServerConfig>,
    /// Ends the delay before the next attempt to connect.
    pub(crate) retry_now: Notify,
    /// The number of edits that have been started. Each is counted before it is published.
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

    /// Returns whether this is the latest snapshot, and includes every change that the server has
    /// announced.
    pub(crate) fn is_current(&self) -> bool {
        // The order matters, because a listing is counted as an edit before it is recorded as done.
        !self.freshness.is_worth_waiting_for() && self.definition.edits.load(SeqCst) == self.edits
    }

    /// Returns the server's name in the config.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// Returns the server's definition.
    pub fn config(&self) -> &ServerConfig {
        &self.definition.config
    }

    /// Returns the server's state.
    pub fn state(&self) -> ServerState {
        self.state
    }

    /// Returns the most recent error, even if the server has recovered since.
    pub fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    /// Returns the negotiated protocol version, such as `2026-07-28`.
    pub fn protocol(&self) -> Option<&str> {
        self.connection.as_ref().map(|connection| connection.link.info.protocol_version.as_str())
    }

    /// Returns the server's instructions for the model.
    pub fn instructions(&self) -> Option<&str> {
        self.connection.as_ref()?.link.info.instructions.as_deref()
    }

    /// Returns the sorted names of the tools on offer, as the server spells them.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.catalog.entries.iter().map(|entry| &*Tool::spec(&entry.tool).name)
    }

    /// Returns the names of the tools that the config disables or does not enable.
    pub fn hidden_tool_names(&self) -> impl Iterator<Item = &str> {
        self.catalog.hidden.iter().map(String::as_str)
    }

    /// Returns the problems in the last listing, such as a tool that had to be omitted.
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

/// The stage that a [`Server`] has reached in its life cycle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ServerState {
    /// The server is starting or restarting.
    Starting,
    /// The server's tools can be called.
    Ready,
    /// The server is running, but its last listing failed. Calls are refused until a listing
    /// succeeds.
    Stale,
    /// The server requires the user to log in.
    NeedsLogin,
    /// The server could not be started. It is retried at growing intervals.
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
