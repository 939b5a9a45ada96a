use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;
use turn_core::{CancellationToken, Secrets, Usage};

use crate::{Event, TooLate, TurnError, event::Events, inbox::Inbox};

/// A turn that is running, or waiting for the session's earlier ones.
///
/// Await it for the answer. To follow it, read its events first, with [`next_event`](Self::next_event)
/// or as a [`Stream`]; they wait in memory until they are read or the handle is awaited. Dropping
/// the handle cancels the turn.
#[derive(Debug)]
#[must_use = "dropping the handle cancels the turn"]
pub struct TurnHandle {
    events: mpsc::UnboundedReceiver<Event>,
    outcome: oneshot::Receiver<Result<Answer, TurnError>>,
    control: TurnControl,
    cancel_on_drop: DropGuard,
}

/// The session's end of a [`TurnHandle`].
pub(crate) struct Wires {
    pub(crate) events: Events,
    pub(crate) outcome: oneshot::Sender<Result<Answer, TurnError>>,
    pub(crate) control: TurnControl,
}

impl TurnHandle {
    pub(crate) fn new(input: Option<String>) -> (Self, Wires) {
        let ((sender, events), (tell, outcome)) = (mpsc::unbounded_channel(), oneshot::channel());
        let inbox = Arc::new(Inbox::new(input));
        let control = TurnControl { inbox, cancellation: CancellationToken::new() };
        let sender = Events { sender, secrets: Secrets::default() };
        let wires = Wires { events: sender, outcome: tell, control: control.clone() };
        let cancel_on_drop = control.cancellation.clone().drop_guard();
        (Self { events, outcome, control, cancel_on_drop }, wires)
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

impl Stream for TurnHandle {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.events.poll_recv(context)
    }
}

impl IntoFuture for TurnHandle {
    type Output = Result<Answer, TurnError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { outcome, cancel_on_drop, .. } = self;
        async move {
            let _cancel_on_drop = cancel_on_drop;
            outcome.await.unwrap_or(Err(TurnError::Closed))
        }
        .boxed()
    }
}

/// How a turn ended well.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The text of the model's last reply.
    pub text: String,
    /// What all of the turn's requests cost.
    pub usage: Usage,
}

/// Steers or cancels one turn. Clones are cheap, and dropping one does nothing.
#[derive(Debug, Clone)]
pub struct TurnControl {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) cancellation: CancellationToken,
}

impl TurnControl {
    /// Adds input, which the next Step carries. The turn will not end with an answer before that,
    /// and if it fails first, the input joins the next turn.
    ///
    /// Once the turn has started, `Ok` means that the input is in the journal. Input that the
    /// journal cannot take is handed back.
    pub fn steer(&self, input: impl Into<String>) -> Result<(), TooLate> {
        self.inbox.push(input.into())
    }

    /// Ends every wait of the turn. Running calls are dropped, and each gets a result that says so.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }
}
