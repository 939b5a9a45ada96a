//! Detects output that a server has written but that has not been read yet.
//!
//! A change notification may still be in the pipe while another task checks a contract. Checking
//! the pipe first makes the outcome depend on what the server did, and not on which task ran first.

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

/// This exceeds the capacity of a pipe. After this many bytes, all earlier output has been read.
const MAX_PIPE_BYTES: u64 = 2 * 1024 * 1024;

/// A view of a server's unread output. The default is for a transport that cannot be inspected, and
/// is always empty.
#[derive(Default)]
pub(crate) struct UnreadOutput(Option<Arc<ReadState>>);

/// The view of a server's unread output, and the reader of that output.
pub(crate) type Incoming<R> = (UnreadOutput, TrackedReader<R>);

struct ReadState {
    /// Takes the number of bytes read so far, and returns whether a read would complete without
    /// waiting.
    is_readable: Box<dyn Fn(u64) -> bool + Send + Sync>,
    read: AtomicU64,
    /// Whether the reader has handled everything that it read, and is waiting for more.
    idle: AtomicBool,
    ended: AtomicBool,
    /// The latest ticket that a waiting task has taken. When the pipe is empty, all earlier tickets
    /// are served together, so a thousand sessions are woken once instead of at every read.
    last_ticket: AtomicU64,
    served_ticket: AtomicU64,
    progressed: Notify,
}

impl UnreadOutput {
    /// Returns a view of the unread output in `source`, and the reader to use in its place.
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
        // The pipe is checked first. If bytes are read between the two checks, the reader is no
        // longer idle.
        self.0.as_ref().is_none_or(|state| {
            state.ended.load(SeqCst)
                || !(state.is_readable)(state.read.load(SeqCst)) && state.idle.load(SeqCst)
        })
    }

    /// Waits until everything that the server has written so far has been handled.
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

/// A reader that reports its progress to an [`UnreadOutput`].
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
        let state = &self.state;
        let count = (buffer.filled().len() - before) as u64;
        let read = state.read.fetch_add(count, SeqCst) + count;
        // The line reader asks for more only after it has delivered every complete line.
        state.idle.store(poll.is_pending(), SeqCst);
        let last_ticket = state.last_ticket.load(SeqCst);
        if poll.is_pending()
            && last_ticket > state.served_ticket.load(SeqCst)
            && !(state.is_readable)(read)
        {
            state.served_ticket.store(last_ticket, SeqCst);
            state.progressed.notify_waiters();
        } else if read % MAX_PIPE_BYTES < count {
            // If the server writes continuously, the pipe may never be empty.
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
