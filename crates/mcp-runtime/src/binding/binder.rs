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

/// Takes the bindings of one turn, and remembers its [rules](TurnRules).
#[derive(Debug, Default)]
pub struct Binder {
    runtimes: Vec<McpRuntime>,
    rules: TurnRules,
    /// The names that one runtime requires, and so does any other that has them.
    required_in_any_runtime: BTreeSet<Arc<str>>,
    last: WeakBinding,
}

/// What holds for the rest of a turn: which servers are required, and how strict each one's approval
/// mode has been. It serialises, so that another process can go on with the turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnRules {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    required: BTreeSet<String>,
    /// A call asks if any of its server's modes would, so a reload can tighten but not loosen.
    modes: Arc<Modes>,
}

impl McpRuntime {
    /// Takes a binding now. An agent loop keeps a [`Binder`] for each turn instead.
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
    /// A binder over these runtimes, such as a shared one and a private one. Where two have a
    /// server of one name, the later is used, and it is required if either is.
    pub fn new(runtimes: impl IntoIterator<Item = McpRuntime>) -> Self {
        Self { runtimes: runtimes.into_iter().collect(), ..Self::default() }
    }

    /// What has come to hold in this turn.
    pub fn rules(&self) -> &TurnRules {
        &self.rules
    }

    /// Goes on with a turn that had come to these `rules`. Call it before the first binding.
    pub fn keep_to(&mut self, rules: TurnRules) {
        self.rules = rules;
    }

    /// Requires `server` from now on. A name that is not configured requires nothing.
    pub fn require(&mut self, server: impl Into<String>) {
        self.rules.required.insert(server.into());
    }

    /// Requires each server that `input` mentions as `@name` or `[$label](mcp://name)`.
    pub fn require_mentioned(&mut self, input: &str) {
        self.rules.required.extend(mentions(input).map(str::to_owned));
    }

    /// Takes a binding that holds every required server, and every change announced before now.
    ///
    /// While nothing has changed, this gives the last binding again, if that is still alive.
    /// Dropping the future stops the wait and nothing else.
    ///
    /// # Errors
    ///
    /// Returns [`Unavailable`] if a required server does not start or reconnect within its startup
    /// timeout, or fails in a way that a retry cannot fix, such as needing a login.
    pub async fn bind(&mut self) -> Result<Binding, Unavailable> {
        self.bind_releasing(|| {}).await
    }

    /// As [`bind`](Self::bind), for a caller that still holds the last binding. If a reload has
    /// replaced one of its servers, `release` is called before the wait for the new one.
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
            // They would keep a replaced server running too.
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

    /// Whether there is nothing to wait for, as is usual.
    fn is_ready(&self, revision: &Revision) -> bool {
        let mut servers = revision.servers.values();
        servers
            .all(|server| server.is_current() && matches!(self.wait_needed(server), Ok(Wait::No)))
    }

    async fn wait_until_ready(&self, runtime: &McpRuntime) -> Result<Arc<Revision>, Unavailable> {
        self.retry_failed_servers(runtime);
        let mut revision = self.wait_for_servers(runtime).await?;
        // A server that comes up during one round may have announced a change already.
        for _ in 0..2 {
            let connections = revision.servers.values().filter_map(|it| it.connection.as_ref());
            let outdated: Vec<_> =
                connections.filter(|it| it.link.freshness.is_worth_waiting_for()).collect();
            join_all(
                outdated.iter().map(|connection| connection.link.catch_up(ListingLimit::BINDING)),
            )
            .await;
            // A listing is published before it counts as done, so this revision has them all.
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

    /// An old failure is no reason to fail a new request for that server without trying.
    fn retry_failed_servers(&self, runtime: &McpRuntime) {
        for server in runtime.0.revisions.current.load().servers.values() {
            if server.has_given_up && self.requires(server) {
                // Both happen in one update, so that the supervisor's report sees both or neither.
                runtime.0.revisions.update(&server.definition, |server| {
                    if std::mem::take(&mut server.has_given_up) {
                        server.definition.retry_now.notify_one();
                    }
                });
            }
        }
    }

    /// Waits for the required servers, and for the optional ones that are within their grace.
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
            // Its supervisor is about to publish the loss.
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    No,
    Until(Instant),
    ForUpdate,
}
