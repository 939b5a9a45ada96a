//! The handles that an embedder holds, and the task behind them.

mod builder;
mod child;
mod continuation;
mod driver;
mod handle;
mod order;
mod prompt;
mod turn;

use std::sync::{Arc, Weak};

use step_capture::{Change, Step};
use tokio::{
    sync::{mpsc::UnboundedSender, oneshot},
    task,
};
use turn_core::{Item, Model};

pub use self::{
    builder::SessionBuilder,
    continuation::Continuation,
    handle::{Answer, TurnControl, TurnHandle},
    prompt::Prompt,
};
use self::{
    driver::{Command, Preview},
    order::Order,
};
use crate::{
    OpenApproval, TurnError, inbox::Inbox, journal::JournalError, live::LiveState, typed::Reader,
};

/// One conversation with a model. Clones share it.
///
/// A session handles its requests in order, each after the previous turn has ended. Only
/// [`history`](Self::history) answers at once. So a tool or a hook that awaits anything else of its own
/// session receives [`TurnError::InsideTurn`].
///
/// The session ends some time after every clone has been dropped and its turns are over. To know when,
/// [`close`](Self::close) it.
#[derive(Debug, Clone)]
pub struct Session {
    id: Arc<str>,
    commands: UnboundedSender<Command>,
    live: Weak<LiveState>,
    /// The task that runs the session's turns, including their tools and hooks.
    task: task::Id,
}

impl Session {
    /// Starts building a session that has no system prompt, tool, environment or journal.
    pub fn builder(model: impl Model) -> SessionBuilder {
        SessionBuilder::new(Arc::new(model))
    }

    /// Returns the session's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Starts a turn.
    ///
    /// If the previous turn was paused or killed, it can no longer be continued, and the model is told
    /// that its open calls were not run.
    pub fn prompt<T>(&self, prompt: impl Into<Prompt<T>>) -> TurnHandle<T> {
        let Prompt { text, quote, details, edits, reader } = prompt.into();
        let quote = if quote.is_empty() { &details.recorded_quote } else { &quote };
        let inbox = Inbox::with_quote(text, quote);
        self.start(Order::Prompt { edits, details }, inbox, reader)
    }

    /// Continues the last turn, which was paused or whose process was killed.
    ///
    /// A request that had no reply is sent again. A call that had started is never run again, and any
    /// other call runs only if its tool still has the recorded contract. The turn keeps its models and
    /// settings, and has only the permissions that both it and this session allow.
    pub fn continue_turn<T>(&self, continuation: Continuation<T>) -> TurnHandle<T> {
        let Continuation { decisions, budget, edits, reader } = continuation;
        self.start(Order::Continue { edits, decisions, budget }, Inbox::new(Vec::new()), reader)
    }

    /// Returns what the last turn is waiting for, once that turn has stopped.
    /// [`Recording::approvals`](crate::journal::Recording::approvals) does the same without a session.
    ///
    /// # Errors
    ///
    /// Fails if the session has ended, or if one of its own tools or hooks calls this.
    pub async fn approvals(&self) -> Result<Vec<OpenApproval>, TurnError> {
        self.request(Command::Approvals).await
    }

    /// Asks the model to summarise the history, in a turn of its own whose answer is empty. If that
    /// turn fails or is cancelled, the history is unchanged.
    pub fn compact(&self) -> TurnHandle {
        self.start(Order::Compact, Inbox::closed(), Reader::untyped())
    }

    /// Uses `model` from the next turn on.
    pub fn set_model(&self, model: impl Model) {
        let _ = self.commands.send(Command::SetModel(Arc::new(model)));
    }

    /// Captures the Step that a turn with this input would begin with, and leaves the session unchanged.
    ///
    /// No model is called, although a local server is asked for its window. Dropping the future ends the
    /// capture.
    ///
    /// # Errors
    ///
    /// Fails if the capture fails, if the session has ended, or if one of its own tools or hooks calls this.
    pub async fn preview(&self, input: Option<&str>) -> Result<Step, TurnError> {
        Ok(self.capture_preview(input).await?.step)
    }

    /// Returns what has changed since the last Step, as the next one would report it to the model.
    ///
    /// # Errors
    ///
    /// Fails as [`preview`](Self::preview) does.
    pub async fn news(&self) -> Result<Vec<Change>, TurnError> {
        let Preview { step, sent_world } = self.capture_preview(None).await?;
        Ok(step.news(Some(&sent_world)).changes().to_vec())
    }

    /// Returns the history as it is now, which [`SessionBuilder::history`] can start another session from.
    ///
    /// This does not wait for a running turn. A call that has not finished has the result that the model
    /// would see if the turn stopped now.
    ///
    /// # Errors
    ///
    /// Fails if the session has ended.
    pub async fn history(&self) -> Result<Vec<Item>, TurnError> {
        let live = self.live.upgrade().filter(|_| !self.commands.is_closed());
        Ok(live.ok_or(TurnError::Closed)?.state().history.items().to_vec())
    }

    /// Ends the session for all of its clones, once the turns that were asked for have ended or paused.
    /// When this returns, another session can open the journal.
    ///
    /// # Errors
    ///
    /// Fails if the last records could not be stored. The journal is released all the same. If one of the
    /// session's own tools or hooks calls this, it fails and the session stays open.
    pub async fn close(self) -> Result<(), JournalError> {
        match self.request(Command::Close).await {
            Ok(closed) => closed,
            Err(TurnError::Closed) => Ok(()),
            Err(error) => Err(JournalError::store(error)),
        }
    }

    async fn capture_preview(&self, input: Option<&str>) -> Result<Preview, TurnError> {
        self.request(|reply| Command::Preview { input: input.map(str::to_owned), reply }).await?
    }

    fn start<T>(&self, order: Order, inbox: Inbox, reader: Reader<T>) -> TurnHandle<T> {
        let (handle, channels, reply) = TurnHandle::new(inbox, reader, self.task);
        let (channels, is_from_inside) = (channels.into(), check_not_inside(self.task).is_err());
        // If the session has ended, the command is dropped, and the handle reports that.
        let _ = self.commands.send(Command::Turn { order, channels, reply, is_from_inside });
        handle
    }

    async fn request<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, TurnError> {
        check_not_inside(self.task)?;
        let (reply, response) = oneshot::channel();
        let _ = self.commands.send(command(reply));
        response.await.map_err(|_| TurnError::Closed)
    }
}

/// Fails on the session's own task, which would wait for itself for ever.
fn check_not_inside(session_task: task::Id) -> Result<(), TurnError> {
    if task::try_id() == Some(session_task) { Err(TurnError::InsideTurn) } else { Ok(()) }
}
