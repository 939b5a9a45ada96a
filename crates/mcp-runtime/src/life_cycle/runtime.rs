use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{FutureExt, future::OptionFuture};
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

/// Keeps a set of MCP servers running, and their catalogs current. Clones share it.
///
/// Dropping the last clone stops each server once no [`Binding`](crate::Binding) holds it. To wait for that, call
/// [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct McpRuntime(pub(crate) Arc<Shared>);

impl McpRuntime {
    /// Starts a runtime with no servers.
    pub fn builder() -> McpRuntimeBuilder {
        let shared = Shared { grace: Duration::from_secs(1), ..Shared::default() };
        McpRuntimeBuilder { servers: Servers::new(), shared }
    }

    /// Makes `servers` the set to run, in one revision. Those whose definition is unchanged keep
    /// running. The rest start in the background, and those that they replace stop once no
    /// [`Binding`](crate::Binding) holds them.
    pub async fn configure(&self, servers: Servers) {
        self.reconfigure(Ok(servers));
    }

    /// Starts a server anew, as though its definition had changed, and says whether there is one of
    /// that name.
    pub async fn restart(&self, name: &str) -> bool {
        self.reload().await;
        let (mut supervisors, mut exists) = (self.0.supervisors.lock(), false);
        self.0.revisions.publish(|next| {
            let all = next.servers.iter().map(|(name, it)| (name.to_string(), it.config().clone()));
            let (servers, warning) = (all.collect(), next.config_warning.clone());
            exists = next.servers.remove(name).is_some();
            self.apply(servers, next, &mut supervisors);
            next.config_warning = warning;
        });
        exists
    }

    /// The servers as last known, without waiting for any. For display.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.0.revisions.current.load().servers.values().cloned().collect()
    }

    /// Waits until `done` accepts the servers, and gives them. It is asked after each change.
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

    /// Stops every server, also those that bindings still hold, and waits until their processes
    /// are gone. A server has 1 s to exit once its input closes, then 0.5 s after `SIGTERM`.
    pub async fn shutdown(&self) {
        self.0.tasks.shutdown.cancel();
        self.configure(Servers::new()).await;
        self.0.tasks.tracker.close();
        self.0.tasks.tracker.wait().await;
    }

    /// Takes up a change of the config, if there is a source and it has one.
    pub(crate) async fn reload(&self) {
        let Some(source) = &self.0.source else { return };
        // A source is unchanged as soon as it has been polled, before its servers are published.
        if !source.is_unchanged() || self.0.polls.load(SeqCst) > 0 {
            self.clone().poll_source().await;
        }
    }

    /// The poll ends, and takes effect, even if this future is dropped.
    async fn poll_source(self) {
        let Some(source) = self.0.source.clone() else { return };
        self.0.polls.fetch_add(1, SeqCst);
        let polling = spawn_blocking(move || {
            // This keeps a second caller from binding before the change is in.
            let _guard = self.0.polling.lock();
            source.poll().into_iter().for_each(|polled| self.reconfigure(polled));
            self.0.polls.fetch_sub(1, SeqCst);
        });
        if let Err(Ok(panic)) = polling.await.map_err(|error| error.try_into_panic()) {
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

    fn apply(&self, mut servers: Servers, next: &mut Revision, supervisors: &mut Supervisors) {
        next.config_warning = None;
        next.left_out = self.0.source.iter().flat_map(|source| source.left_out()).collect();
        next.servers.retain(|name, server| servers.get(&**name) == Some(server.config()));
        supervisors.stops.retain(|name, _| next.servers.contains_key(name));
        servers.retain(|name, _| !next.servers.contains_key(name.as_str()));

        for (name, config) in servers {
            supervisors.started += 1;
            let (id, name) = (supervisors.started, Arc::<str>::from(name));
            let definition = Arc::new(Definition::new(id, name.clone(), config));
            let server = Server::starting(definition.clone(), Instant::now() + self.0.grace);
            next.servers.insert(name.clone(), Arc::new(server));

            let stop = self.0.tasks.shutdown.child_token();
            let runtime = Arc::downgrade(&self.0);
            let poll_source =
                move || OptionFuture::from(runtime.upgrade().map(|it| Self(it).poll_source()));
            let context = Context {
                definition,
                tasks: self.0.tasks.clone(),
                elicitor: self.0.elicitor.clone(),
                grace: self.0.grace,
                revisions: Arc::downgrade(&self.0.revisions),
                poll_source: Arc::new(move || poll_source().map(drop).boxed()),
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
    /// Adds a server, in the place of any other of that name.
    pub fn server(mut self, name: impl Into<String>, config: impl Into<ServerConfig>) -> Self {
        self.servers.insert(name.into(), config.into());
        self
    }

    /// Adds several servers.
    pub fn servers(mut self, servers: Servers) -> Self {
        self.servers.extend(servers);
        self
    }

    /// Sets where to look for a new set of servers before each binding.
    pub fn reload_from(self, source: impl ConfigSource) -> Self {
        Self { shared: Shared { source: Some(Arc::new(source)), ..self.shared }, ..self }
    }

    /// Sets who answers a server's questions. With nobody, they are declined.
    pub fn elicitor(self, elicitor: impl Elicitor) -> Self {
        Self { shared: Shared { elicitor: Some(Arc::new(elicitor)), ..self.shared }, ..self }
    }

    /// Sets how long after an optional server's start bindings wait for it. The default is 1 s.
    pub fn optional_grace(self, grace: Duration) -> Self {
        Self {
            shared: Shared { grace: grace.min(Duration::from_secs(3600)), ..self.shared },
            ..self
        }
    }

    /// Starts all servers side by side in the background, and returns at once.
    pub async fn start(self) -> McpRuntime {
        let runtime = McpRuntime(Arc::new(self.shared));
        runtime.configure(self.servers).await;
        runtime
    }
}

/// Where server definitions come from, such as a file.
pub trait ConfigSource: Send + Sync + 'static {
    /// Gives the whole set if it has changed since the last call, or a warning if it cannot be
    /// read now, which keeps the last good set. It runs before every binding and before any
    /// child is started, on a thread where it may block.
    fn poll(&self) -> Option<Result<Servers, String>>;

    /// Says that [`poll`](Self::poll) would give nothing, if that is known, as from a watcher's
    /// flag. A binding then does without a lock and another thread, so this must be quick.
    fn is_unchanged(&self) -> bool {
        false
    }

    /// The servers that are defined but not in the last set, each with a reason for the model, such
    /// as that the user has not trusted it. It is asked whenever a set is taken up.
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
    /// How many polls of the source are under way.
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
