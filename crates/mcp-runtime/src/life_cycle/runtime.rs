//! The runtime, which starts, reconfigures and stops a set of servers.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::Instant};
use tokio_util::sync::DropGuard;

use super::{
    context::Context,
    revision::{Revision, Revisions},
    server::{Definition, Server},
    supervisor::supervise,
};
use crate::{
    call::Elicitor,
    config::{ServerConfig, Servers},
    sync::Tasks,
};

/// Keeps a set of MCP servers running, and their lists of tools up to date. Clones share the same
/// servers.
///
/// After the last clone is dropped, each server stops as soon as no [`Binding`](crate::Binding)
/// holds it. Call [`shutdown`](Self::shutdown) to wait until the servers have stopped.
#[derive(Clone)]
pub struct McpRuntime(pub(crate) Arc<Shared>);

impl McpRuntime {
    /// Returns a builder that has no servers yet.
    pub fn builder() -> McpRuntimeBuilder {
        let shared = Shared { grace: Duration::from_secs(1), ..Shared::default() };
        McpRuntimeBuilder { servers: Servers::new(), shared }
    }

    /// Replaces the set of servers in one revision.
    ///
    /// A server whose definition is unchanged keeps running. New and changed servers start in the
    /// background. A replaced server stops once no [`Binding`](crate::Binding) holds it.
    pub async fn configure(&self, servers: Servers) {
        self.reconfigure(Ok(servers));
    }

    /// Restarts a server as if its definition had changed. Returns `false` if there is no server of
    /// that name.
    pub async fn restart(&self, name: &str) -> bool {
        self.reload().await;
        let mut supervisors = self.0.supervisors.lock();
        let mut exists = false;
        self.0.revisions.publish(|next| {
            let all = next.servers.iter().map(|(name, it)| (name.to_string(), it.config().clone()));
            let servers = all.collect();
            let warning = next.config_warning.clone();
            exists = next.servers.remove(name).is_some();
            self.apply(servers, next, &mut supervisors);
            next.config_warning = warning;
        });
        exists
    }

    /// Returns the last known state of each server without waiting. This is meant for display.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.0.revisions.current.load().servers.values().cloned().collect()
    }

    /// Waits until `done` returns `true` for the servers, and returns them. `done` is called after
    /// each change.
    pub async fn wait_until(&self, done: impl Fn(&[Arc<Server>]) -> bool) -> Vec<Arc<Server>> {
        loop {
            let published = self.0.revisions.published.notified();
            let servers = self.servers();
            if done(&servers) {
                return servers;
            }
            published.await;
        }
    }

    /// Stops every server, including those that bindings still hold, and waits until their
    /// processes have ended. A server has 1 s to exit after its input closes, and then 0.5 s after
    /// `SIGTERM`.
    pub async fn shutdown(&self) {
        self.0.tasks.shutdown.cancel();
        self.configure(Servers::new()).await;
        self.0.tasks.tracker.close();
        self.0.tasks.tracker.wait().await;
    }

    /// Applies any change that the config's source has.
    pub(crate) async fn reload(&self) {
        let Some(source) = &self.0.source else { return };
        // A source reports no change as soon as it has been polled, which is before its servers are
        // published.
        if !source.is_unchanged() || self.0.polls.load(SeqCst) > 0 {
            self.clone().poll_source().await;
        }
    }

    /// Polls the source. The poll completes and takes effect even if this future is dropped.
    async fn poll_source(self) {
        let Some(source) = self.0.source.clone() else { return };
        self.0.polls.fetch_add(1, SeqCst);
        let polling = spawn_blocking(move || {
            // The lock keeps a second caller from binding before the change has been applied.
            let _guard = self.0.polling.lock();
            if let Some(polled) = source.poll() {
                self.reconfigure(polled);
            }
            self.0.polls.fetch_sub(1, SeqCst);
        });
        if let Err(error) = polling.await
            && let Ok(panic) = error.try_into_panic()
        {
            std::panic::resume_unwind(panic);
        }
    }

    fn reconfigure(&self, polled: Result<Servers, String>) {
        let mut supervisors = self.0.supervisors.lock();
        self.0.revisions.publish(|next| match polled {
            Err(warning) => next.config_warning = Some(warning),
            Ok(_) if self.0.tasks.shutdown.is_cancelled() => {
                self.apply(Servers::new(), next, &mut supervisors)
            }
            Ok(servers) => self.apply(servers, next, &mut supervisors),
        });
    }

    /// Makes `servers` the servers of the `next` revision, and starts and stops supervisors to
    /// match.
    fn apply(&self, mut servers: Servers, next: &mut Revision, supervisors: &mut Supervisors) {
        next.config_warning = None;
        next.left_out = self.0.source.iter().flat_map(|source| source.left_out()).collect();
        next.servers.retain(|name, server| servers.get(&**name) == Some(server.config()));
        supervisors.stops.retain(|name, _| next.servers.contains_key(name));
        servers.retain(|name, _| !next.servers.contains_key(name.as_str()));

        for (name, config) in servers {
            supervisors.started += 1;
            let id = supervisors.started;
            let name = Arc::<str>::from(name);
            let definition = Arc::new(Definition::new(id, name.clone(), config));
            let server = Server::starting(definition.clone(), Instant::now() + self.0.grace);
            next.servers.insert(name.clone(), Arc::new(server));

            let stop = self.0.tasks.shutdown.child_token();
            let runtime = Arc::downgrade(&self.0);
            let poll_source = move || {
                let runtime = runtime.upgrade();
                async move {
                    if let Some(shared) = runtime {
                        Self(shared).poll_source().await;
                    }
                }
            };
            let context = Context {
                definition,
                tasks: self.0.tasks.clone(),
                elicitor: self.0.elicitor.clone(),
                grace: self.0.grace,
                revisions: Arc::downgrade(&self.0.revisions),
                poll_source: Arc::new(move || poll_source().boxed()),
            };
            self.0.tasks.tracker.spawn(stop.clone().run_until_cancelled_owned(supervise(context)));
            supervisors.stops.insert(name, stop.drop_guard());
        }
    }
}

impl fmt::Debug for McpRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.servers()).finish()
    }
}

/// The settings of an [`McpRuntime`] that has not started yet.
#[must_use]
pub struct McpRuntimeBuilder {
    servers: Servers,
    shared: Shared,
}

impl McpRuntimeBuilder {
    /// Adds a server, replacing any other of that name.
    pub fn server(mut self, name: impl Into<String>, config: impl Into<ServerConfig>) -> Self {
        self.servers.insert(name.into(), config.into());
        self
    }

    /// Adds several servers.
    pub fn servers(mut self, servers: Servers) -> Self {
        self.servers.extend(servers);
        self
    }

    /// Sets a source that is checked for a new set of servers before each binding.
    pub fn reload_from(mut self, source: impl ConfigSource) -> Self {
        self.shared.source = Some(Arc::new(source));
        self
    }

    /// Sets the handler for servers' questions. Without one, all questions are declined.
    pub fn elicitor(mut self, elicitor: impl Elicitor) -> Self {
        self.shared.elicitor = Some(Arc::new(elicitor));
        self
    }

    /// Sets how long bindings wait for an optional server after it has been started. The default is
    /// 1 s.
    pub fn optional_grace(mut self, grace: Duration) -> Self {
        self.shared.grace = grace.min(Duration::from_secs(3600));
        self
    }

    /// Starts all servers concurrently in the background, and returns immediately.
    pub async fn start(self) -> McpRuntime {
        let runtime = McpRuntime(Arc::new(self.shared));
        runtime.configure(self.servers).await;
        runtime
    }
}

/// A source of server definitions, such as a file.
pub trait ConfigSource: Send + Sync + 'static {
    /// Returns the whole set of servers if it has changed since the last call. An error becomes a
    /// warning, and the last valid set stays in use.
    ///
    /// This is called before every binding and before any child process is started. It may block.
    fn poll(&self) -> Option<Result<Servers, String>>;

    /// Returns `true` if [`poll`](Self::poll) is known to have nothing new, for example from a file
    /// watcher's flag. A binding then needs no lock and no other thread. This must not block.
    fn is_unchanged(&self) -> bool {
        false
    }

    /// Returns the servers that are defined but were omitted from the last set, each with a reason
    /// for the model, such as that the user has not trusted it. This is called whenever a set is
    /// applied.
    fn left_out(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) revisions: Arc<Revisions>,
    supervisors: Mutex<Supervisors>,
    source: Option<Arc<dyn ConfigSource>>,
    polling: Mutex<()>,
    /// The number of polls of the source that are in progress.
    polls: AtomicUsize,
    elicitor: Option<Arc<dyn Elicitor>>,
    grace: Duration,
    tasks: Tasks,
}

#[derive(Default)]
struct Supervisors {
    /// Dropping a guard stops the supervisor of that name.
    stops: BTreeMap<Arc<str>, DropGuard>,
    started: u64,
}
