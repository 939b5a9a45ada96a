//! Takes bindings, waiting for the required servers and for announced changes.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::{
    mentions::mentions,
    snapshot::{Binding, Modes, WeakBinding},
};
use crate::{
    error::Unavailable,
    life_cycle::{McpRuntime, Revision, Server, ServerState},
    transport::ListingLimit,
};

/// Takes the bindings of one turn, and remembers that turn's [rules](TurnRules).
#[derive(Debug, Default)]
pub struct Binder {
    runtimes: Vec<McpRuntime>,
    rules: TurnRules,
    /// The names that any runtime requires. A server of that name is then required in every
    /// runtime.
    required_in_any_runtime: BTreeSet<Arc<str>>,
    last: WeakBinding,
}

/// The rules that last for the rest of a turn: the required servers, and the approval modes that
/// each server has had. They can be serialized, so that another process can continue the turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnRules {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    required: BTreeSet<String>,
    /// A call needs approval if any of its server's modes requires it, so a reload can tighten
    /// approval but not loosen it.
    modes: Arc<Modes>,
}

impl McpRuntime {
    /// Takes a single binding. An agent loop should use one [`Binder`] for each turn instead.
    ///
    /// # Errors
    ///
    /// Returns [`Unavailable`] if a required server does not start or reconnect within its startup
    /// timeout, or fails in a way that a retry cannot fix, such as needing a login.
    pub async fn bind(&self) -> Result<Binding, Unavailable> {
        Binder::new([self.clone()]).bind().await
    }
}

impl Binder {
    /// Creates a binder for these runtimes, such as a shared one and a private one. If two have a
    /// server of the same name, the later one is used, and it is required if either one is.
    pub fn new(runtimes: impl IntoIterator<Item = McpRuntime>) -> Self {
        Self { runtimes: runtimes.into_iter().collect(), ..Self::default() }
    }

    /// Returns the rules that this turn has accumulated.
    pub fn rules(&self) -> &TurnRules {
        &self.rules
    }

    /// Restores the `rules` of a turn that is being continued. Call this before the first binding.
    pub fn keep_to(&mut self, rules: TurnRules) {
        self.rules = rules;
    }

    /// Makes `server` required from now on. A name that is not configured has no effect.
    pub fn require(&mut self, server: impl Into<String>) {
        self.rules.required.insert(server.into());
    }

    /// Requires each server that `input` mentions as `@name` or `[$label](mcp://name)`.
    pub fn require_mentioned(&mut self, input: &str) {
        self.rules.required.extend(mentions(input).map(str::to_owned));
    }

    /// Takes a binding that has every required server, and includes every change announced so far.
    ///
    /// If nothing has changed and the last binding still exists, it is returned again. Dropping the
    /// future only stops the wait.
    ///
    /// # Errors
    ///
    /// Returns [`Unavailable`] if a required server does not start or reconnect within its startup
    /// timeout, or fails in a way that a retry cannot fix, such as needing a login.
    pub async fn bind(&mut self) -> Result<Binding, Unavailable> {
        self.bind_releasing(|| {}).await
    }

    /// Like [`bind`](Self::bind), for a caller that still holds the last binding. If a reload has
    /// replaced one of its servers, `release` is called before waiting for the new server.
    ///
    /// # Errors
    ///
    /// Returns [`Unavailable`] if a required server cannot be started, as [`bind`](Self::bind)
    /// does. `release` may already have been called by then.
    pub async fn bind_releasing(&mut self, release: impl FnOnce()) -> Result<Binding, Unavailable> {
        for runtime in &self.runtimes {
            runtime.reload().await;
        }
        let mut revisions: Vec<_> =
            self.runtimes.iter().map(|runtime| runtime.0.revisions.current.load_full()).collect();
        if revisions.len() > 1 {
            let servers = revisions.iter().flat_map(|revision| &revision.servers);
            let required = servers.filter(|(_, server)| server.config().required);
            self.required_in_any_runtime = required.map(|(name, _)| name.clone()).collect();
        }
        if !revisions.iter().all(|revision| self.is_ready(revision)) {
            if self.last.upgrade().is_some_and(|last| last.is_replaced_in(&revisions)) {
                release();
            }
            // Holding these revisions would also keep a replaced server running.
            revisions.clear();
            let settling = self.runtimes.iter().map(|runtime| self.wait_until_ready(runtime));
            revisions = try_join_all(settling).await?;
        }
        if let Some(binding) = self.last.upgrade().filter(|last| last.has_revisions(&revisions)) {
            return Ok(binding);
        }
        for (name, server) in revisions.iter().flat_map(|revision| &revision.servers) {
            let mode = &server.config().approval;
            if !self.rules.modes.get(name).is_some_and(|modes| modes.contains(mode)) {
                Arc::make_mut(&mut self.rules.modes)
                    .entry(name.clone())
                    .or_default()
                    .push(mode.clone());
            }
        }
        let binding = Binding::new(revisions, self.rules.modes.clone());
        self.last = binding.downgrade();
        Ok(binding)
    }

    /// Returns whether there is nothing to wait for, which is the usual case.
    fn is_ready(&self, revision: &Revision) -> bool {
        let mut servers = revision.servers.values();
        servers
            .all(|server| server.is_current() && matches!(self.wait_needed(server), Ok(Wait::No)))
    }

    /// Waits for the runtime's servers and their pending listings, and returns the resulting
    /// revision.
    async fn wait_until_ready(&self, runtime: &McpRuntime) -> Result<Arc<Revision>, Unavailable> {
        self.retry_failed_servers(runtime);
        let mut revision = self.wait_for_servers(runtime).await?;
        // A server that starts during the first round may already have announced a change.
        for _ in 0..2 {
            let connections = revision.servers.values().filter_map(|it| it.connection.as_ref());
            let outdated: Vec<_> =
                connections.filter(|it| it.link.freshness.is_worth_waiting_for()).collect();
            join_all(
                outdated.iter().map(|connection| connection.link.catch_up(ListingLimit::BINDING)),
            )
            .await;
            // A listing is published before it is recorded as done, so this revision includes them
            // all.
            let next = self.wait_for_servers(runtime).await?;
            let settled = next.servers.iter().all(|(name, server)| {
                let before = revision.servers.get(name).and_then(|it| it.connection.as_ref());
                server.connection.as_ref().map(Arc::as_ptr) == before.map(Arc::as_ptr)
            });
            revision = next;
            if settled {
                break;
            }
        }
        Ok(revision)
    }

    /// Retries each required server that has failed, so that an old failure does not fail a new
    /// binding.
    fn retry_failed_servers(&self, runtime: &McpRuntime) {
        for server in runtime.0.revisions.current.load().servers.values() {
            if server.has_given_up && self.requires(server) {
                // One update does both, so that the supervisor sees both changes or neither.
                runtime.0.revisions.update(&server.definition, |server| {
                    if std::mem::take(&mut server.has_given_up) {
                        server.definition.retry_now.notify_one();
                    }
                });
            }
        }
    }

    /// Waits for the required servers, and for optional ones until their grace period ends.
    async fn wait_for_servers(&self, runtime: &McpRuntime) -> Result<Arc<Revision>, Unavailable> {
        loop {
            let published = runtime.0.revisions.published.notified();
            let revision = runtime.0.revisions.current.load_full();
            let mut longest = Wait::No;
            for server in revision.servers.values() {
                longest = longest.max(self.wait_needed(server)?);
            }
            if longest == Wait::No {
                return Ok(revision);
            }
            drop(revision);
            match longest {
                Wait::Until(deadline) => drop(timeout_at(deadline, published).await),
                _ => published.await,
            }
        }
    }

    fn wait_needed(&self, server: &Server) -> Result<Wait, Unavailable> {
        Ok(match server.state {
            // The server's supervisor is about to publish the loss of the connection.
            ServerState::Ready | ServerState::Stale if server.freshness.is_lost() => {
                Wait::ForUpdate
            }
            ServerState::Ready | ServerState::Stale => Wait::No,
            _ if !self.requires(server) => match server.grace {
                Some(deadline) if Instant::now() < deadline => Wait::Until(deadline),
                _ => Wait::No,
            },
            _ if server.has_given_up => {
                let reason = server.last_error.clone().unwrap_or_default();
                return Err(Unavailable { server: server.name().to_owned(), reason });
            }
            _ => Wait::ForUpdate,
        })
    }

    fn requires(&self, server: &Server) -> bool {
        server.config().required
            || self.rules.required.contains(server.name())
            || self.required_in_any_runtime.contains(server.name())
    }
}

/// How long a binding has to wait for a server, from shortest to longest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    No,
    Until(Instant),
    ForUpdate,
}
