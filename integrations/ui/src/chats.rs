//! The entry points, which pass each request to the task of its chat.

use std::{collections::HashMap, error::Error, fmt, sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt, join_all};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use turn_loop::{Continuation, Prompt, SessionBuilder, TurnError};

use crate::{
    ChatError, ChatKey, ChatStore, Response,
    chat::{Chat, Command, Envelope},
    error::public_text,
    request::Request,
};

const DEFAULT_KEEP_OPEN: Duration = Duration::from_secs(60);
/// The default text for a failed call. It warns of effects, because a stopped or killed call also fails.
const CALL_ERROR_TEXT: &str =
    "The call failed or was interrupted. It may still have had an effect.";
/// An idle chat is closed at once while there are more than this, since each may hold a file open.
const MAX_OPEN_CHATS: usize = 256;
const MAX_PAGE_MESSAGES: usize = 1_000;

/// The major version of the npm package `ai` that the client uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum AiSdk {
    /// Version 6. It cannot remove a part from a message, so withdrawn parts are marked instead.
    V6,
    /// Version 7.
    V7,
}

/// The chats of all tenants. Create one for the whole server.
///
/// Clones share the chats. Each request is served with the settings of the clone that it is given to.
#[derive(Clone)]
pub struct Chats {
    pub(crate) client: AiSdk,
    pub(crate) store: Arc<dyn ChatStore>,
    pub(crate) agent: Arc<MakeAgent>,
    pub(crate) error_text: ErrorText,
    pub(crate) call_error_text: CallErrorText,
    pub(crate) on_prompt: Arc<dyn Fn(Prompt) -> Prompt + Send + Sync>,
    pub(crate) on_continue: Arc<dyn Fn(Continuation) -> Continuation + Send + Sync>,
    keep_open: Duration,
    tasks: Arc<Mutex<Tasks>>,
}

type MakeAgent =
    dyn Fn(ChatKey) -> BoxFuture<'static, Result<SessionBuilder, BoxError>> + Send + Sync;
type BoxError = Box<dyn Error + Send + Sync>;

pub(crate) type ErrorText = Arc<dyn Fn(&TurnError) -> String + Send + Sync>;
/// Takes a tool's name and its error, and returns what the client is told.
pub(crate) type CallErrorText = Arc<dyn Fn(&str, &str) -> String + Send + Sync>;

#[derive(Default)]
struct Tasks {
    by_chat: HashMap<ChatKey, mpsc::UnboundedSender<Envelope>>,
    is_shut_down: bool,
}

impl Chats {
    /// Creates the chats in `store`. `agent` is called each time that a chat is opened. Its journal and
    /// its approver are set for you, and each approval goes to the client.
    pub fn new<F>(
        client: AiSdk,
        store: impl ChatStore,
        agent: impl Fn(ChatKey) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<SessionBuilder, Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        Self {
            client,
            store: Arc::new(store),
            agent: Arc::new(move |chat| agent(chat).boxed()),
            error_text: Arc::new(public_text),
            call_error_text: Arc::new(|_, _| CALL_ERROR_TEXT.to_owned()),
            on_prompt: Arc::new(|prompt| prompt),
            on_continue: Arc::new(|continuation| continuation),
            keep_open: DEFAULT_KEEP_OPEN,
            tasks: Arc::default(),
        }
    }

    /// Sets how long an idle chat stays open, which saves reading its journal again. The default is a
    /// minute. Set zero if another process may write to the same chats.
    #[must_use]
    pub fn keep_open(self, keep_open: Duration) -> Self {
        Self { keep_open, ..self }
    }

    /// Sets what the client is told when a turn fails. By default it learns only of a spent budget, a
    /// refused message or an unusable file. The whole error is always logged with `tracing`.
    #[must_use]
    pub fn error_text(self, text: impl Fn(&TurnError) -> String + Send + Sync + 'static) -> Self {
        Self { error_text: Arc::new(text), ..self }
    }

    /// Sets what the client is told when a call fails, given the tool's name and the error that the model
    /// sees. That may name paths and hosts, so by default the client learns only that the call failed or was
    /// interrupted.
    #[must_use]
    pub fn call_error_text(
        self,
        text: impl Fn(&str, &str) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { call_error_text: Arc::new(text), ..self }
    }

    /// Returns a clone that adds settings to turns, such as the user who sent this request.
    ///
    /// A request either begins a turn or continues one, so give both. A prompt's `data`, `model` and
    /// `environment` are not saved in the journal, and its continuation needs them again.
    #[must_use]
    pub fn for_request(
        &self,
        on_prompt: impl Fn(Prompt) -> Prompt + Send + Sync + 'static,
        on_continue: impl Fn(Continuation) -> Continuation + Send + Sync + 'static,
    ) -> Self {
        Self { on_prompt: Arc::new(on_prompt), on_continue: Arc::new(on_continue), ..self.clone() }
    }

    /// Serves the `body` of a POST from the client, and returns the stream of the assistant's message.
    ///
    /// The request sends, edits or regenerates a message, or answers approvals and calls in the browser.
    /// `tenant` must come from your authentication, and never from the request.
    ///
    /// # Errors
    ///
    /// Fails if the request is invalid, too large or answers nothing that is open, if the chat has a
    /// running turn, or if it cannot be opened. An error after the turn has begun is sent in the stream.
    pub async fn submit(&self, tenant: &str, body: &[u8]) -> Result<Response, ChatError> {
        let Request { chat_id, action } = Request::parse(body)?;
        self.send(ChatKey::new(tenant, chat_id)?, Command::Submit(action)).await
    }

    /// Returns the stream of the assistant's last message from its start, whether or not its turn is still
    /// running. A turn that a restart or an outage has interrupted is continued.
    ///
    /// # Errors
    ///
    /// Fails if the id is invalid, or if the chat cannot be read or opened.
    pub async fn reconnect(&self, tenant: &str, chat_id: &str) -> Result<Response, ChatError> {
        self.send(ChatKey::new(tenant, chat_id)?, Command::Reconnect).await
    }

    /// Returns the last `limit` messages, or the last ones `before` the message with that id, as
    /// `{"messages": [UIMessage], "hasMore": bool}`. A page has at most 1,000.
    ///
    /// # Errors
    ///
    /// Fails if an id is invalid or unknown, or if the chat cannot be read.
    pub async fn messages(
        &self,
        tenant: &str,
        chat_id: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Response, ChatError> {
        let (before, limit) = (before.map(str::to_owned), limit.min(MAX_PAGE_MESSAGES));
        self.send(ChatKey::new(tenant, chat_id)?, Command::Page { before, limit }).await
    }

    /// Cancels the chat's running or interrupted turn, and waits until that has ended. A turn that is
    /// waiting for the user stays open.
    ///
    /// # Errors
    ///
    /// Fails if the id is invalid, or if the chat cannot be read or opened.
    pub async fn stop(&self, tenant: &str, chat_id: &str) -> Result<Response, ChatError> {
        self.send(ChatKey::new(tenant, chat_id)?, Command::Stop).await
    }

    /// Suspends the chat's running turn and frees its journal. To delete a chat, [`stop`](Self::stop) it,
    /// close it, and then remove the journal.
    ///
    /// # Errors
    ///
    /// Fails if the id is invalid.
    pub async fn close(&self, tenant: &str, chat_id: &str) -> Result<(), ChatError> {
        self.send(ChatKey::new(tenant, chat_id)?, Command::Close).await.map(drop)
    }

    /// Suspends every running turn, closes every chat, and refuses all later requests. A reply or a call
    /// that is under way finishes first. The next process continues a turn when its client reconnects.
    pub async fn shutdown(&self) {
        let tasks = {
            let mut tasks = self.tasks.lock();
            tasks.is_shut_down = true;
            std::mem::take(&mut tasks.by_chat)
        };
        let closing = tasks.into_values().map(|task| {
            let (reply, closed) = oneshot::channel();
            let _ = task.send(Envelope { command: Command::Close, chats: self.clone(), reply });
            closed
        });
        join_all(closing).await;
    }

    /// Returns how long a chat that has just become idle should stay open.
    pub(crate) fn idle_time(&self) -> Duration {
        if self.tasks.lock().by_chat.len() > MAX_OPEN_CHATS {
            Duration::ZERO
        } else {
            self.keep_open
        }
    }

    /// Forgets a chat's task unless a request is waiting for it, and returns whether it did. Requests are
    /// sent under the same lock, so none is lost.
    pub(crate) fn retire(
        &self,
        key: &ChatKey,
        requests: &mpsc::UnboundedReceiver<Envelope>,
    ) -> bool {
        let mut tasks = self.tasks.lock();
        if requests.is_empty() {
            tasks.by_chat.remove(key);
        }
        requests.is_empty()
    }

    async fn send(&self, key: ChatKey, command: Command) -> Result<Response, ChatError> {
        let (reply, response) = oneshot::channel();
        {
            let mut tasks = self.tasks.lock();
            if tasks.is_shut_down {
                return Err(ChatError::Unavailable);
            }
            // A task that has panicked has left its sender behind.
            if tasks.by_chat.get(&key).is_none_or(mpsc::UnboundedSender::is_closed) {
                let (sender, requests) = mpsc::unbounded_channel();
                tokio::spawn(Chat::new(key.clone(), self.clone()).serve(requests));
                tasks.by_chat.insert(key.clone(), sender);
            }
            let _ = tasks.by_chat[&key].send(Envelope { command, chats: self.clone(), reply });
        }
        response.await.map_err(|_| ChatError::Unavailable)?
    }
}

impl fmt::Debug for Chats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chats").field("client", &self.client).finish_non_exhaustive()
    }
}
