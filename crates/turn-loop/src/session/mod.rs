//! What an embedder holds, and the task behind it.

mod begin;
mod builder;
mod child;
mod continuation;
mod driver;
mod handle;
mod prompt;
mod turn;

use std::sync::Arc;

use step_capture::{Change, Step};
use tokio::sync::{mpsc::UnboundedSender, oneshot};
use turn_core::{Item, Model};

use self::{
    begin::Job,
    driver::{Command, Previewed},
};
pub use self::{
    builder::SessionBuilder,
    continuation::Continuation,
    handle::{TurnControl, TurnHandle},
    prompt::Prompt,
};
use crate::{OpenApproval, TurnError, journal::JournalError, typed::Read};

/// One conversation with a model. Clones share it.
///
/// What is asked of it happens in order, each after the turn before has ended. It ends some time
/// after every clone is dropped and its turns are over. To know when, [`close`](Self::close) it.
#[derive(Debug, Clone)]
pub struct Session {
    id: Arc<str>,
    commands: UnboundedSender<Command>,
}

impl Session {
    /// Starts a session with no system prompt, no tool, no environment and no journal.
    pub fn builder(model: impl Model) -> SessionBuilder {
        SessionBuilder::new(Arc::new(model))
    }

    /// What tells it from other sessions.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Starts a turn. One that was paused or killed can then no longer be continued, and the model is
    /// told that its open calls were not run.
    pub fn prompt<T>(&self, prompt: impl Into<Prompt<T>>) -> TurnHandle<T> {
        let Prompt { text, files, edits, read } = prompt.into();
        self.start(Job::Prompt(edits, files), Some(vec![text]), read)
    }

    /// Goes on with the last turn, which was paused or whose process was killed.
    ///
    /// A request that got no reply is sent again, a call that had started is never run again, and
    /// any other is run only if its tool's contract is the recorded one. The turn keeps its models
    /// and settings, and is allowed no more than it began with, nor than this session is.
    pub fn continue_turn<T>(&self, continuation: Continuation<T>) -> TurnHandle<T> {
        let Continuation { decisions, edits, read } = continuation;
        self.start(Job::Continue(edits, decisions), Some(Vec::new()), read)
    }

    /// What the last turn waits for. [`Recording::approvals`](crate::journal::Recording::approvals)
    /// gives the same with no session.
    pub async fn approvals(&self) -> Result<Vec<OpenApproval>, TurnError> {
        let (reply, approvals) = oneshot::channel();
        self.send(Command::Approvals(reply));
        approvals.await.map_err(|_| TurnError::Closed)
    }

    /// Has the model summarise the history, in a turn of its own whose answer is empty. If that
    /// fails or is cancelled, the history stays as it was.
    pub fn compact(&self) -> TurnHandle {
        self.start(Job::Compact, None, |_| Ok(()))
    }

    /// Uses `model` from the next Turn on.
    pub fn set_model(&self, model: impl Model) {
        self.send(Command::SetModel(Arc::new(model)));
    }

    /// Captures the Step that a turn with this input would begin with. No model is called, though a
    /// local server is asked for its window, and the session stays as it is. Dropping the future ends the capture.
    pub async fn preview(&self, input: Option<&str>) -> Result<Step, TurnError> {
        Ok(self.previewed(input).await?.0)
    }

    /// What has changed since the last Step, as the next would tell the model. This captures one as
    /// [`preview`](Self::preview) does.
    pub async fn news(&self) -> Result<Vec<Change>, TurnError> {
        let (step, told) = self.previewed(None).await?;
        Ok(step.news(Some(&told)).changes().to_vec())
    }

    async fn previewed(&self, input: Option<&str>) -> Previewed {
        let (reply, step) = oneshot::channel();
        self.send(Command::Preview { input: input.map(str::to_owned), reply });
        step.await.unwrap_or(Err(TurnError::Closed))
    }

    /// The history, which [`SessionBuilder::history`] can start another session from.
    pub async fn history(&self) -> Result<Vec<Item>, TurnError> {
        let (reply, history) = oneshot::channel();
        self.send(Command::History(reply));
        history.await.map_err(|_| TurnError::Closed)
    }

    /// Ends the session for all of its clones, once the turns that were asked for have ended or
    /// paused. When this returns, the journal is free, even if it could not take the last records.
    pub async fn close(self) -> Result<(), JournalError> {
        let (reply, closed) = oneshot::channel();
        self.send(Command::Close(reply));
        closed.await.unwrap_or(Ok(()))
    }

    fn start<T>(&self, job: Job, input: Option<Vec<String>>, read: Read<T>) -> TurnHandle<T> {
        let (handle, channels, outcome) = TurnHandle::new(input, read);
        self.send(Command::Turn(job, channels.into(), outcome));
        handle
    }

    /// If the session's task is gone, the command is dropped, and whoever waits on it sees that.
    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }
}
