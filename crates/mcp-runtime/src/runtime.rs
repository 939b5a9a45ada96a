use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    Binder, Binding, Elicitor, Server, ServerConfig, Servers, Unavailable,
    revision::{Definition, Revision},
    supervisor::supervise,
};

/// Keeps a set of MCP servers running, and their catalogs current. Clones share it.
///
/// Dropping the last clone stops each server once no [`Binding`] holds it. To wait for that, call
/// [`shutdown`](Self::shutdown).
#[derive(Clone)]
pub struct McpRuntime(pub(crate) Arc<Shared>);

impl McpRuntime {
    /// Starts a runtime with no servers.
    pub fn builder() -> McpRuntimeBuilder {
        McpRuntimeBuilder {
            servers: Servers::new(),
            source: None,
            elicitor: None,
            grace: Duration::from_secs(1),
        }
    }

    /// Makes `servers` the set to run, in one revision. Those whose definition is unchanged keep
    /// running. The rest start in the background, and those that they replace stop once no
    /// [`Binding`] holds them.
    pub async fn configure(&self, servers: Servers) {
        self.reconfigure(|| Some(Ok(servers)));
    }

    /// Takes a binding now. An agent loop keeps a [`Binder`] for each turn instead.
    pub async fn bind(&self) -> Result<Binding, Unavailable> {
        Binder::new([self.clone()]).bind().await
    }

    /// The servers as last known, without waiting for any. For display.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.0.revision.load().servers.values().cloned().collect()
    }

    /// Waits until `done` accepts the servers, and gives them. It is asked after each change.
    pub async fn wait_until(&self, done: impl Fn(&[Arc<Server>]) -> bool) -> Vec<Arc<Server>> {
        loop {
            let published = self.0.published.notified();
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
    pub(crate) fn reload(&self) {
        let Some(source) = &self.0.source else { return };
        // A source is unchanged as soon as it has been polled, before its servers are published.
        if !source.is_unchanged() || self.0.polls.load(SeqCst) > 0 {
            self.poll_source();
        }
    }

    fn poll_source(&self) {
        self.0.polls.fetch_add(1, SeqCst);
        self.reconfigure(|| self.0.source.as_ref()?.poll());
        self.0.polls.fetch_sub(1, SeqCst);
    }

    fn reconfigure(&self, poll: impl FnOnce() -> Option<Result<Servers, String>>) {
        // Polling under the lock keeps a second caller from binding before the change is in.
        let mut supervisors = self.0.supervisors.lock();
        match poll() {
            None => {}
            Some(Err(warning)) => self.0.publish(|next| next.config_warning = Some(warning)),
            Some(Ok(_)) if self.0.tasks.shutdown.is_cancelled() => {
                supervisors.stops.clear();
                self.0.publish(|next| *next = Revision::default());
            }
            Some(Ok(servers)) => self.0.publish(|next| self.apply(servers, next, &mut supervisors)),
        }
    }

    fn apply(&self, mut servers: Servers, next: &mut Revision, supervisors: &mut Supervisors) {
        next.config_warning = None;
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
            let slot = Slot {
                definition,
                tasks: self.0.tasks.clone(),
                elicitor: self.0.elicitor.clone(),
                grace: self.0.grace,
                runtime: Arc::downgrade(&self.0),
            };
            self.0.tasks.tracker.spawn(stop.clone().run_until_cancelled_owned(supervise(slot)));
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
    source: Option<Box<dyn ConfigSource>>,
    elicitor: Option<Arc<dyn Elicitor>>,
    grace: Duration,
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
        Self { source: Some(Box::new(source)), ..self }
    }

    /// Sets who answers a server's questions. With nobody, they are declined.
    pub fn elicitor(self, elicitor: impl Elicitor) -> Self {
        Self { elicitor: Some(Arc::new(elicitor)), ..self }
    }

    /// Sets how long after an optional server's start bindings wait for it. The default is 1 s.
    pub fn optional_grace(self, grace: Duration) -> Self {
        Self { grace: grace.min(Duration::from_secs(3600)), ..self }
    }

    /// Starts all servers side by side in the background, and returns at once.
    pub async fn start(self) -> McpRuntime {
        let runtime = McpRuntime(Arc::new(Shared {
            revision: ArcSwap::default(),
            published: Notify::new(),
            writer: Mutex::default(),
            supervisors: Mutex::default(),
            source: self.source,
            polls: AtomicUsize::new(0),
            elicitor: self.elicitor,
            grace: self.grace,
            tasks: Tasks::default(),
        }));
        runtime.configure(self.servers).await;
        runtime
    }
}

/// Where server definitions come from, such as a file.
pub trait ConfigSource: Send + Sync + 'static {
    /// Gives the whole set if it has changed since the last call, or a warning if it cannot be
    /// read now, which keeps the last good set. It runs before every binding and before any
    /// child is started, so it must be quick.
    fn poll(&self) -> Option<Result<Servers, String>>;

    /// Says that [`poll`](Self::poll) would give nothing, if that is known, as from a watcher's
    /// flag. Polls take turns under a lock, which a binding then does without.
    fn is_unchanged(&self) -> bool {
        false
    }
}

pub(crate) struct Shared {
    pub(crate) revision: ArcSwap<Revision>,
    pub(crate) published: Notify,
    /// Puts writers in order. Readers never take it.
    writer: Mutex<()>,
    supervisors: Mutex<Supervisors>,
    source: Option<Box<dyn ConfigSource>>,
    /// How many polls of the source are under way.
    polls: AtomicUsize,
    elicitor: Option<Arc<dyn Elicitor>>,
    grace: Duration,
    tasks: Tasks,
}

impl Shared {
    /// Swaps in an edited copy of the revision.
    fn publish(&self, edit: impl FnOnce(&mut Revision)) {
        let writer = self.writer.lock();
        let mut next = Revision::clone(&self.revision.load());
        edit(&mut next);
        let previous = self.revision.swap(Arc::new(next));
        drop((writer, previous));
        self.published.notify_waiters();
    }

    /// Publishes an edited copy of one server, unless a reload has replaced its definition.
    pub(crate) fn update(&self, definition: &Definition, edit: impl FnOnce(&mut Server)) {
        self.publish(|next| {
            // It counts even if it is dropped, as a binder may still hold the replaced server.
            let edits = definition.count_edit();
            let server = next.servers.get_mut(&definition.name);
            if let Some(server) = server.filter(|server| server.definition.id == definition.id) {
                let server = Arc::make_mut(server);
                server.edits = edits;
                edit(server);
            }
        });
    }
}

#[derive(Default)]
struct Supervisors {
    /// Dropping a guard stops the supervisor of that name.
    stops: BTreeMap<Arc<str>, DropGuard>,
    started: u64,
}

/// The runtime's background tasks, so that a shutdown can end them and wait.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) shutdown: CancellationToken,
}

/// What one server's tasks know of their runtime. It does not keep the runtime alive.
#[derive(Clone)]
pub(crate) struct Slot {
    pub(crate) definition: Arc<Definition>,
    pub(crate) tasks: Tasks,
    pub(crate) elicitor: Option<Arc<dyn Elicitor>>,
    pub(crate) grace: Duration,
    runtime: Weak<Shared>,
}

impl Slot {
    pub(crate) fn config(&self) -> &ServerConfig {
        &self.definition.config
    }

    pub(crate) fn update(&self, edit: impl FnOnce(&mut Server)) {
        if let Some(runtime) = self.runtime.upgrade() {
            runtime.update(&self.definition, edit);
        }
    }

    /// Asks the config's source first, which may no longer allow this program: a restart can come
    /// between two bindings.
    pub(crate) fn is_still_wanted(&self) -> bool {
        self.runtime.upgrade().map(McpRuntime).is_some_and(|runtime| {
            // Even with no source, the lock waits for the revision that brings this definition.
            runtime.poll_source();
            let revision = runtime.0.revision.load();
            let current = revision.servers.get(&self.definition.name);
            current.is_some_and(|server| server.definition.id == self.definition.id)
        })
    }

    /// Takes the server's tokens out of a message about it.
    pub(crate) fn redacted(&self, mut text: String) -> String {
        self.config().secrets().redact(&mut text);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_edit_outdates_the_server_in_hand_even_after_a_reload() {
        let config = ServerConfig::stdio("never-started", [""]);
        let runtime = McpRuntime::builder().server("bank", config).start().await;
        let first = runtime.servers().remove(0);
        runtime.0.update(&first.definition, |_| {});
        let second = runtime.servers().remove(0);
        assert_eq!([first.is_current(), second.is_current()], [false, true]);

        runtime.configure(Servers::new()).await;
        runtime.0.update(&second.definition, |_| {});
        assert!(!second.is_current());
    }
}
