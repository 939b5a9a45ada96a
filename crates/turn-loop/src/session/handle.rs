use std::{
    pin::{Pin, pin},
    sync::{Arc, OnceLock, Weak},
    task::{Context, Poll},
};

use futures::{
    FutureExt, Stream,
    future::{BoxFuture, Either, select},
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::DropGuard;
use tracing::Span;
use turn_core::{CancellationToken, Secrets, Usage};

use crate::{
    Answer, Event, TooLate, TurnError, event::Events, inbox::Inbox, live::LiveState, typed::Read,
};

/// A turn that is running, or waiting for the session's earlier ones.
///
/// Await it for the answer. To follow it, read its events first, with [`next_event`](Self::next_event)
/// or as a [`Stream`]; they wait in memory until they are read or the handle is awaited. Dropping
/// the handle cancels the turn.
#[derive(Debug)]
#[must_use = "dropping the handle cancels the turn"]
pub struct TurnHandle<T = ()> {
    events: mpsc::UnboundedReceiver<Event>,
    outcome: oneshot::Receiver<Result<Answer, TurnError>>,
    control: TurnControl,
    cancel_on_drop: DropGuard,
    read: Read<T>,
}

/// The session's end of a [`TurnHandle`].
pub(super) struct TurnChannels {
    pub(super) events: Events,
    pub(super) control: TurnControl,
    pub(super) begun: watch::Sender<Weak<LiveState>>,
    /// The span that the turn was asked for in.
    pub(super) caller: Span,
}

pub(super) type Outcome = oneshot::Sender<Result<Answer, TurnError>>;

impl TurnChannels {
    /// A turn whose `input` is `None` takes no steer either.
    pub(super) fn new(
        input: Option<Vec<String>>,
        events: Events,
        cancellation: CancellationToken,
    ) -> Self {
        let (inbox, (begun, state)) = (Arc::new(Inbox::new(input)), watch::channel(Weak::new()));
        let (suspension, handed_back, usage) = Default::default();
        let control = TurnControl { inbox, cancellation, suspension, handed_back, usage, state };
        Self { events, control, begun, caller: Span::current() }
    }
}

impl<T> TurnHandle<T> {
    pub(super) fn new(input: Option<Vec<String>>, read: Read<T>) -> (Self, TurnChannels, Outcome) {
        let ((sender, events), (tell, outcome)) = (mpsc::unbounded_channel(), oneshot::channel());
        let sender = Events { sender, secrets: Secrets::default(), path: Vec::new() };
        let channels = TurnChannels::new(input, sender, CancellationToken::new());
        let control = channels.control.clone();
        let cancel_on_drop = control.cancellation.clone().drop_guard();
        (Self { events, outcome, control, cancel_on_drop, read }, channels, tell)
    }

    /// The next event, or `None` after the last. Dropping the future loses none.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// The means to steer or cancel this turn, from anywhere.
    pub fn control(&self) -> TurnControl {
        self.control.clone()
    }
}

impl<T> Stream for TurnHandle<T> {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.events.poll_recv(context)
    }
}

impl<T: 'static> IntoFuture for TurnHandle<T> {
    type Output = Result<Answer<T>, TurnError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { outcome, cancel_on_drop, read, .. } = self;
        async move {
            let _cancel_on_drop = cancel_on_drop;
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
    pub(super) cancellation: CancellationToken,
    pub(super) suspension: CancellationToken,
    pub(super) handed_back: Arc<OnceLock<Vec<String>>>,
    pub(super) usage: Arc<OnceLock<Usage>>,
    /// It is sent when the turn begins, and does not keep the journal open.
    pub(crate) state: watch::Receiver<Weak<LiveState>>,
}

impl TurnControl {
    /// Adds input, which the next Step carries. The turn will not end with an answer before that,
    /// and if it fails first, the input is [handed back](Self::handed_back).
    ///
    /// Once the turn has started, the input goes to the journal at once, and is handed back if that
    /// refuses it. A store may have to wait, so await [`stored`](Self::stored) before you tell anyone
    /// that the input is safe.
    pub fn steer(&self, input: impl Into<String>) -> Result<(), TooLate> {
        self.inbox.push(input.into())
    }

    /// Waits until the turn has started, and all of its input so far is in the journal. After an
    /// error, it is stored once the journal works again.
    pub async fn stored(&self) -> Result<(), TurnError> {
        let storing = async {
            let mut state = self.state.clone();
            state.changed().await.map_err(|_| TurnError::Closed)?;
            let state = state.borrow().upgrade().ok_or(TurnError::Closed)?;
            Ok(state.stored().await?)
        };
        match select(pin!(storing), pin!(self.cancellation.cancelled())).await {
            Either::Left((stored, _)) => stored,
            Either::Right(_) => Err(TurnError::Cancelled),
        }
    }

    /// The prompt and steers that got no reply, once the turn has failed or been cancelled. They have
    /// left the session, so prompt again with those that still apply. Secrets in them are masked.
    pub fn handed_back(&self) -> &[String] {
        self.handed_back.get().map_or(&[], Vec::as_slice)
    }

    /// What the turn cost, once it has ended in any way.
    pub fn usage(&self) -> Option<Usage> {
        self.usage.get().copied()
    }

    /// Has the turn stop before its next request or call, and stay open for any process to
    /// [continue](crate::Session::continue_turn), as on a deploy. What is under way ends first, so no
    /// work is lost. It then gives [`TurnError::Suspended`], unless it has ended by then.
    pub fn suspend(&self) {
        self.suspension.cancel();
    }

    /// Ends every wait of the turn. Running calls are dropped, and each gets a result that says so.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }
}
