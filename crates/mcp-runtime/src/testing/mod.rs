//! A real `rmcp` server whose tools a test can change at any moment.

mod service;
mod tool;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::service::Listener;
pub use self::tool::{TestCall, TestTool};

/// An MCP server for tests. Clones share it, and it serves any number of connections.
#[derive(Clone, Default)]
pub struct TestServer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Notify,
}

type Hook<In, Out> = Arc<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>;

#[derive(Default)]
struct State {
    modern: bool,
    silent: bool,
    instructions: Option<String>,
    tools: BTreeMap<String, TestTool>,
    resources: BTreeMap<String, String>,
    handlers: BTreeMap<String, Hook<TestCall, Value>>,
    on_list: Option<Hook<Value, Option<Value>>>,
    on_start: Option<Hook<(), bool>>,
    listeners: Vec<Listener>,
    alive: CancellationToken,
    log: Log,
    /// On stdio, how many bytes have been written, and how many of them have reached the pipe.
    stdio: Option<(Arc<AtomicU64>, u64)>,
}

/// What a [`TestServer`] has seen so far.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Log {
    /// Every call, in order.
    pub calls: Vec<TestCall>,
    /// How many calls the client cancelled.
    pub cancelled: usize,
    /// How many pages of tools were asked for.
    pub listings: usize,
    /// How many connections are open now.
    pub connections: usize,
}

impl TestServer {
    /// A server that offers `tools`, and speaks the versions that have `initialize`.
    pub fn new(tools: impl IntoIterator<Item = TestTool>) -> Self {
        Self::default().edited(|state| state.add(tools))
    }

    /// Makes it speak only 2026-07-28, or only the versions before.
    #[must_use]
    pub fn modern(self, modern: bool) -> Self {
        self.edited(|state| state.modern = modern)
    }

    /// Makes it one that never announces a change, and says so.
    #[must_use]
    pub fn silent(self) -> Self {
        self.edited(|state| state.silent = true)
    }

    /// Gives it instructions for the model.
    #[must_use]
    pub fn instructions(self, text: impl Into<String>) -> Self {
        self.edited(|state| state.instructions = Some(text.into()))
    }

    /// Gives it a text resource.
    #[must_use]
    pub fn resource(self, uri: impl Into<String>, text: impl Into<String>) -> Self {
        self.edited(|state| drop(state.resources.insert(uri.into(), text.into())))
    }

    /// Sets what a tool does. The handler gives text, or a whole result as a JSON object. Without
    /// one, a tool answers `ran NAME`.
    pub fn on_call<F>(&self, tool: &str, handler: impl Fn(TestCall) -> F + Send + Sync + 'static)
    where
        F: Future<Output: Into<Value>> + Send + 'static,
    {
        let handler: Hook<_, _> = Arc::new(move |call| handler(call).map(Into::into).boxed());
        self.edit(|state| state.handlers.insert(tool.to_owned(), handler));
    }

    /// Lets `hook` delay or alter each page of tools, or fail it by giving `None`.
    pub fn on_list<F>(&self, hook: impl Fn(Value) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Option<Value>> + Send + 'static,
    {
        self.edit(|state| state.on_list = Some(Arc::new(move |page| hook(page).boxed())));
    }

    /// Lets `hook` delay each start, or fail it by giving `false`.
    pub fn on_start<F>(&self, hook: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.edit(|state| state.on_start = Some(Arc::new(move |()| hook().boxed())));
    }

    /// Adds or replaces a tool. The notice has been written when this returns.
    pub async fn set(&self, tool: TestTool) {
        self.edit(|state| state.add([tool]));
        self.announce().await;
    }

    /// Withdraws a tool. The notice has been written when this returns.
    pub async fn remove(&self, tool: &str) {
        self.edit(|state| state.tools.remove(tool));
        self.announce().await;
    }

    /// Tells every client that the tools have changed, whether or not they have.
    pub async fn announce(&self) {
        let listeners = self.0.state.lock().listeners.clone();
        for listener in listeners {
            listener.announce().await;
        }
        let due = self.0.state.lock().stdio.as_ref().map_or(0, |(written, _)| written.load(SeqCst));
        self.until(|state| state.stdio.as_ref().is_none_or(|(_, delivered)| *delivered >= due))
            .await;
    }

    /// Cuts every connection, as a crash would.
    pub fn crash(&self) {
        self.edit(|state| std::mem::take(&mut state.alive)).cancel();
    }

    /// What it has seen so far.
    pub fn log(&self) -> Log {
        self.0.state.lock().log.clone()
    }

    /// Waits until `done` accepts the log.
    pub async fn wait_until(&self, done: impl Fn(&Log) -> bool) {
        self.until(|state| done(&state.log)).await;
    }

    /// Serves one client on this process's stdin and stdout, until it leaves.
    pub async fn serve_stdio(&self) {
        let written = self.edit(|state| state.stdio.insert(Default::default()).0.clone());
        self.serve(tokio::io::stdin(), tokio::io::stdout(), written).await;
    }

    async fn until(&self, done: impl Fn(&State) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if done(&self.0.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let output = edit(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
        output
    }

    fn edited(self, edit: impl FnOnce(&mut State)) -> Self {
        self.edit(edit);
        self
    }
}

impl State {
    fn add(&mut self, tools: impl IntoIterator<Item = TestTool>) {
        self.tools.extend(tools.into_iter().map(|tool| (tool.name().to_owned(), tool)));
    }

    fn page(&self) -> Value {
        json!({ "tools": self.tools.values().map(|tool| &tool.0).collect::<Vec<_>>() })
    }
}

impl PartialEq for TestServer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestServer").finish_non_exhaustive()
    }
}
