//! Whether a server has written something that we have not yet read.
//!
//! A notice may sit in the pipe while another task goes on to check a contract. Looking into the
//! pipe first makes the outcome depend on what the server did, not on which task ran first.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, ReadBuf},
    sync::Notify,
};

/// More than a pipe holds. Once this much is read, all that was waiting earlier has been.
const MAX_PIPE_BYTES: u64 = 2 * 1024 * 1024;

/// The default is that of a transport that cannot be looked into, and is always empty.
#[derive(Default)]
pub(crate) struct UnreadOutput(Option<Arc<ReadState>>);

/// A server's output, and the means to look into it.
pub(crate) type Incoming<R> = (UnreadOutput, TrackedReader<R>);

struct ReadState {
    /// Given the bytes read so far, says whether a read would now give more, or the end.
    is_readable: Box<dyn Fn(u64) -> bool + Send + Sync>,
    read: AtomicU64,
    /// Whether the reader has dealt with all that it read, and waits for more.
    idle: AtomicBool,
    ended: AtomicBool,
    /// Each waiter takes the next number. One moment with nothing to read serves all who came
    /// before it, so a thousand sessions are woken once and not at every read.
    last_ticket: AtomicU64,
    served_ticket: AtomicU64,
    progressed: Notify,
}

impl UnreadOutput {
    /// Gives the view into `source`, and the reader to use in its place.
    pub(crate) fn track<R>(
        source: R,
        is_readable: impl Fn(u64) -> bool + Send + Sync + 'static,
    ) -> Incoming<R> {
        let state = Arc::new(ReadState {
            is_readable: Box::new(is_readable),
            read: AtomicU64::new(0),
            idle: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            last_ticket: AtomicU64::new(0),
            served_ticket: AtomicU64::new(0),
            progressed: Notify::new(),
        });
        (Self(Some(state.clone())), TrackedReader { source, state })
    }

    pub(crate) fn is_empty(&self) -> bool {
        // The pipe comes first: bytes that leave it between the two looks make the reader busy.
        self.0.as_ref().is_none_or(|state| {
            state.ended.load(SeqCst)
                || !(state.is_readable)(state.read.load(SeqCst)) && state.idle.load(SeqCst)
        })
    }

    /// Waits until all that was written before now has been dealt with.
    pub(crate) async fn drained(&self) {
        let Some(state) = &self.0 else { return };
        let enough = state.read.load(SeqCst) + MAX_PIPE_BYTES;
        let ticket = state.last_ticket.fetch_add(1, SeqCst) + 1;
        loop {
            let progressed = state.progressed.notified();
            let is_served = state.served_ticket.load(SeqCst) >= ticket;
            if is_served || self.is_empty() || state.read.load(SeqCst) > enough {
                return;
            }
            progressed.await;
        }
    }
}

/// A reader that keeps an [`UnreadOutput`] informed.
pub(crate) struct TrackedReader<R> {
    source: R,
    state: Arc<ReadState>,
}

impl<R: AsyncRead + Unpin> AsyncRead for TrackedReader<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.state.idle.store(false, SeqCst);
        let before = buffer.filled().len();
        let poll = Pin::new(&mut self.source).poll_read(context, buffer);
        let (state, count) = (&self.state, (buffer.filled().len() - before) as u64);
        let read = state.read.fetch_add(count, SeqCst) + count;
        // The line reader above asks for more only when it has passed on every whole line.
        state.idle.store(poll.is_pending(), SeqCst);
        let last_ticket = state.last_ticket.load(SeqCst);
        if poll.is_pending()
            && last_ticket > state.served_ticket.load(SeqCst)
            && !(state.is_readable)(read)
        {
            state.served_ticket.store(last_ticket, SeqCst);
            state.progressed.notify_waiters();
        } else if read % MAX_PIPE_BYTES < count {
            // Under a flood there may never be such a moment.
            state.progressed.notify_waiters();
        }
        poll
    }
}

impl<R> Drop for TrackedReader<R> {
    fn drop(&mut self) {
        self.state.ended.store(true, SeqCst);
        self.state.progressed.notify_waiters();
    }
}
