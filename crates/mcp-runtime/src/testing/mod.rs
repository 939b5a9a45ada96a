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
    /// On stdio, the number of bytes that have been written, and the number that have reached the
    /// pipe.
    stdio: Option<(Arc<AtomicU64>, u64)>,
}

/// The requests and connections that a [`TestServer`] has received.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Log {
    /// Every call, in order.
    pub calls: Vec<TestCall>,
    /// How many calls the client cancelled.
    pub cancelled: usize,
    /// How many pages of tools were requested.
    pub listings: usize,
    /// How many connections are open now.
    pub connections: usize,
}

impl TestServer {
    /// Creates a server that offers `tools`, and uses a protocol version with `initialize`.
    pub fn new(tools: impl IntoIterator<Item = TestTool>) -> Self {
        Self::default().edited(|state| state.add(tools))
    }

    /// Sets whether the server supports only 2026-07-28, or only an earlier version.
    #[must_use]
    pub fn modern(self, modern: bool) -> Self {
        self.edited(|state| state.modern = modern)
    }

    /// Makes the server declare that it does not announce changes, and never announce any.
    #[must_use]
    pub fn silent(self) -> Self {
        self.edited(|state| state.silent = true)
    }

    /// Sets the server's instructions for the model.
    #[must_use]
    pub fn instructions(self, text: impl Into<String>) -> Self {
        self.edited(|state| state.instructions = Some(text.into()))
    }

    /// Adds a text resource.
    #[must_use]
    pub fn resource(self, uri: impl Into<String>, text: impl Into<String>) -> Self {
        self.edited(|state| drop(state.resources.insert(uri.into(), text.into())))
    }

    /// Sets a tool's handler, which returns text or a whole result as a JSON object. A tool without
    /// a handler returns `ran NAME`.
    pub fn on_call<F>(&self, tool: &str, handler: impl Fn(TestCall) -> F + Send + Sync + 'static)
    where
        F: Future<Output: Into<Value>> + Send + 'static,
    {
        let handler: Hook<_, _> = Arc::new(move |call| handler(call).map(Into::into).boxed());
        self.edit(|state| state.handlers.insert(tool.to_owned(), handler));
    }

    /// Sets a hook that can delay or change each page of tools. Returning `None` fails the request.
    pub fn on_list<F>(&self, hook: impl Fn(Value) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Option<Value>> + Send + 'static,
    {
        self.edit(|state| state.on_list = Some(Arc::new(move |page| hook(page).boxed())));
    }

    /// Sets a hook that can delay each start. Returning `false` fails the start.
    pub fn on_start<F>(&self, hook: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.edit(|state| state.on_start = Some(Arc::new(move |()| hook().boxed())));
    }

    /// Adds or replaces a tool. The notification has been written when this returns.
    pub async fn set(&self, tool: TestTool) {
        self.edit(|state| state.add([tool]));
        self.announce().await;
    }

    /// Removes a tool. The notification has been written when this returns.
    pub async fn remove(&self, tool: &str) {
        self.edit(|state| state.tools.remove(tool));
        self.announce().await;
    }

    /// Notifies every client that the tools have changed, even if they have not.
    pub async fn announce(&self) {
        let listeners = self.0.state.lock().listeners.clone();
        for listener in listeners {
            listener.announce().await;
        }
        let due = self.0.state.lock().stdio.as_ref().map_or(0, |(written, _)| written.load(SeqCst));
        self.until(|state| state.stdio.as_ref().is_none_or(|(_, delivered)| *delivered >= due))
            .await;
    }

    /// Closes every connection abruptly, as a crash would.
    pub fn crash(&self) {
        self.edit(|state| std::mem::take(&mut state.alive)).cancel();
    }

    /// Returns a copy of the log.
    pub fn log(&self) -> Log {
        self.0.state.lock().log.clone()
    }

    /// Waits until `done` returns `true` for the log.
    pub async fn wait_until(&self, done: impl Fn(&Log) -> bool) {
        self.until(|state| done(&state.log)).await;
    }

    /// Serves one client on this process's stdin and stdout, until the client disconnects.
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
