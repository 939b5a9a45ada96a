//! The handles of one turn.

use std::{
    pin::{Pin, pin},
    sync::{Arc, OnceLock, Weak},
    task::{Context, Poll, ready},
};

use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, Either, select},
};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task,
};
use tokio_util::sync::DropGuard;
use tracing::Span;
use turn_core::{CancellationToken, Secrets, Usage};

use super::check_not_inside;
use crate::{
    Event, TooLate, TurnError, event::Events, inbox::Inbox, live::LiveState,
    partial_answer::PartialAnswer, runner::StopSignals, typed::Reader,
};

/// The result of a turn that succeeded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer<T = ()> {
    /// The model's answer, or the JSON of a typed answer.
    pub text: String,
    /// The [typed](crate::Typed) answer.
    pub value: T,
    /// What all of the turn's requests cost.
    pub usage: Usage,
}

/// A turn that is running, or waiting for the session's earlier turns.
///
/// Await it for the answer. To follow the turn, read its events first, with
/// [`next_event`](Self::next_event) or as a [`Stream`]. Events wait in memory until they are read or the
/// handle is awaited. Dropping the handle cancels the turn.
#[derive(Debug)]
#[must_use = "dropping the handle cancels the turn"]
pub struct TurnHandle<T = ()> {
    events: mpsc::UnboundedReceiver<Event>,
    outcome: oneshot::Receiver<Result<Answer, TurnError>>,
    control: TurnControl,
    cancel_on_drop: DropGuard,
    read: fn(&str) -> Result<T, String>,
    /// This is `None` unless the answer is typed.
    partial_answer: Option<PartialAnswer>,
    session_task: task::Id,
}

/// The session's end of a [`TurnHandle`].
pub(super) struct TurnChannels {
    pub(super) events: Events,
    pub(super) control: TurnControl,
    /// Announces that the turn has started.
    pub(super) started: watch::Sender<Weak<LiveState>>,
    /// The span in which the turn was asked for.
    pub(super) caller: Span,
}

impl TurnChannels {
    pub(super) fn new(inbox: Inbox, events: Events, signals: StopSignals) -> Self {
        let (started, live) = watch::channel(Weak::new());
        let control = TurnControl {
            inbox: Arc::new(inbox),
            signals,
            handed_back: Arc::default(),
            usage: Arc::default(),
            added_usage: Arc::default(),
            live,
        };
        Self { events, control, started, caller: Span::current() }
    }
}

impl<T> TurnHandle<T> {
    /// Returns the handle, the session's end of it, and the sender for the turn's outcome.
    pub(super) fn new(
        inbox: Inbox,
        Reader { read, schema }: Reader<T>,
        session_task: task::Id,
    ) -> (Self, TurnChannels, oneshot::Sender<Result<Answer, TurnError>>) {
        let (sender, events) = mpsc::unbounded_channel();
        let (reply, outcome) = oneshot::channel();
        let sender = Events { sender, secrets: Secrets::default(), path: Vec::new() };
        let channels = TurnChannels::new(inbox, sender, StopSignals::new(CancellationToken::new()));
        let control = channels.control.clone();
        let cancel_on_drop = control.signals.cancel.clone().drop_guard();
        let partial_answer = schema.map(PartialAnswer::new);
        let handle =
            Self { events, outcome, control, cancel_on_drop, read, partial_answer, session_task };
        (handle, channels, reply)
    }

    /// Returns the next event, or `None` after the last. Dropping the future loses no event.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.next().await
    }

    /// Returns as much of a [typed](crate::Typed) answer as the events that you have read contain.
    ///
    /// The value has not been checked. Its last string may be unfinished, and later fields are missing. It
    /// starts again from `None` if the model has to answer again. Each call parses the text so far.
    pub fn partial_answer(&self) -> Option<Value> {
        self.partial_answer.as_ref()?.value()
    }

    /// Returns a handle that steers, suspends or cancels this turn from any task.
    pub fn control(&self) -> TurnControl {
        self.control.clone()
    }
}

impl<T> Stream for TurnHandle<T> {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        if check_not_inside(self.session_task).is_err() {
            return Poll::Ready(None);
        }
        let event = ready!(self.events.poll_recv(context));
        if let (Some(event), Some(answer)) = (&event, &mut self.partial_answer) {
            answer.follow(event);
        }
        Poll::Ready(event)
    }
}

impl<T: 'static> IntoFuture for TurnHandle<T> {
    type Output = Result<Answer<T>, TurnError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { outcome, cancel_on_drop, read, session_task, .. } = self;
        async move {
            let _cancel_on_drop = cancel_on_drop;
            check_not_inside(session_task)?;
            let Answer { text, usage, .. } = outcome.await.unwrap_or(Err(TurnError::Closed))?;
            Ok(Answer { value: read(&text).map_err(TurnError::BadAnswer)?, text, usage })
        }
        .boxed()
    }
}

/// Steers, suspends or cancels one turn. Clones are cheap, and dropping one does nothing.
#[derive(Debug, Clone)]
pub struct TurnControl {
    pub(super) inbox: Arc<Inbox>,
    pub(super) signals: StopSignals,
    pub(super) handed_back: Arc<OnceLock<Vec<String>>>,
    pub(super) usage: Arc<OnceLock<Usage>>,
    pub(super) added_usage: Arc<OnceLock<Usage>>,
    /// Set when the turn starts. It is weak, so that it does not keep the journal open.
    pub(crate) live: watch::Receiver<Weak<LiveState>>,
}

impl TurnControl {
    /// Adds input for the next Step to carry. The turn does not end with an answer before that. If it
    /// fails first, the input is [handed back](Self::handed_back).
    ///
    /// Once the turn has started, the input goes to the journal at once. A store may be slow, so await
    /// [`stored`](Self::stored) before you tell anyone that the input is safe.
    ///
    /// # Errors
    ///
    /// Returns the input if the turn has ended, or if the journal refuses it at once.
    pub fn steer(&self, input: impl Into<String>) -> Result<(), TooLate> {
        self.inbox.push(input.into())
    }

    /// Waits until the turn has started, and all of its input so far is in the journal.
    ///
    /// # Errors
    ///
    /// Fails if the turn is cancelled or never starts. It also fails if the journal does, and the input
    /// is then stored once the journal works again.
    pub async fn stored(&self) -> Result<(), TurnError> {
        let storing = async {
            let mut live = self.live.clone();
            live.changed().await.map_err(|_| TurnError::Closed)?;
            let live = live.borrow().upgrade().ok_or(TurnError::Closed)?;
            Ok(live.stored().await?)
        };
        match select(pin!(storing), pin!(self.signals.cancel.cancelled())).await {
            Either::Left((stored, _)) => stored,
            Either::Right(_) => Err(TurnError::Cancelled),
        }
    }

    /// Returns the prompt and steers that the model wrote nothing in reply to, once the turn has failed
    /// or been cancelled. They have left the session, so prompt again with those that still apply.
    /// Secrets in them are masked.
    pub fn handed_back(&self) -> &[String] {
        self.handed_back.get().map_or(&[], Vec::as_slice)
    }

    /// Returns what the whole turn has cost, once it has ended or paused.
    pub fn usage(&self) -> Option<Usage> {
        self.usage.get().copied()
    }

    /// Returns the part of the [usage](Self::usage) that this prompt or continuation added. A sum of
    /// these counts nothing twice, however often a turn pauses. It lacks what a killed process spent.
    pub fn added_usage(&self) -> Option<Usage> {
        self.added_usage.get().copied()
    }

    /// Stops the turn before its next request or call, as for a deploy, and leaves it open for any
    /// process to [continue](crate::Session::continue_turn).
    ///
    /// A reply or a call that is under way finishes first, so no work is lost. The turn then returns
    /// [`TurnError::Suspended`], unless it has ended by then.
    pub fn suspend(&self) {
        self.signals.suspend.cancel();
    }

    /// Suspends the turn without waiting for what is under way.
    ///
    /// Running calls are dropped, and the model will be told that their outcome is unknown. A request
    /// that has no reply yet is sent again when the turn is continued.
    pub fn suspend_now(&self) {
        self.suspend();
        self.signals.abort.cancel();
    }

    /// Ends the turn. Running calls are dropped, and each gets a result that says so. If the model has
    /// begun to write its reply, that text stays in the history, marked as interrupted.
    pub fn cancel(&self) {
        self.signals.cancel.cancel();
    }
}
