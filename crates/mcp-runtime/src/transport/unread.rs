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
const MOST_WAITING: u64 = 2 * 1024 * 1024;

/// The default is that of a transport that cannot be looked into, and is always empty.
#[derive(Default)]
pub(crate) struct Unread(Option<Arc<Gauge>>);

/// A server's output, and the means to look into it.
pub(crate) type Incoming<R> = (Unread, Gauged<R>);

struct Gauge {
    /// Given the bytes read so far, says whether a read would now give more, or the end.
    is_readable: Box<dyn Fn(u64) -> bool + Send + Sync>,
    read: AtomicU64,
    /// Whether the reader has dealt with all that it read, and waits for more.
    idle: AtomicBool,
    ended: AtomicBool,
    /// Each waiter takes the next number. One moment with nothing to read serves all who came
    /// before it, so a thousand sessions are woken once and not at every read.
    waiters: AtomicU64,
    served: AtomicU64,
    moved: Notify,
}

impl Unread {
    /// Gives the view into `source`, and the reader to use in its place.
    pub(crate) fn of<R>(
        source: R,
        is_readable: impl Fn(u64) -> bool + Send + Sync + 'static,
    ) -> Incoming<R> {
        let gauge = Arc::new(Gauge {
            is_readable: Box::new(is_readable),
            read: AtomicU64::new(0),
            idle: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            waiters: AtomicU64::new(0),
            served: AtomicU64::new(0),
            moved: Notify::new(),
        });
        (Self(Some(gauge.clone())), Gauged { source, gauge })
    }

    pub(crate) fn is_empty(&self) -> bool {
        // The pipe comes first: bytes that leave it between the two looks make the reader busy.
        self.0.as_ref().is_none_or(|gauge| {
            gauge.ended.load(SeqCst)
                || !(gauge.is_readable)(gauge.read.load(SeqCst)) && gauge.idle.load(SeqCst)
        })
    }

    /// Waits until all that was written before now has been dealt with.
    pub(crate) async fn drained(&self) {
        let Some(gauge) = &self.0 else { return };
        let enough = gauge.read.load(SeqCst) + MOST_WAITING;
        let number = gauge.waiters.fetch_add(1, SeqCst) + 1;
        loop {
            let moved = gauge.moved.notified();
            let is_served = gauge.served.load(SeqCst) >= number;
            if is_served || self.is_empty() || gauge.read.load(SeqCst) > enough {
                return;
            }
            moved.await;
        }
    }
}

/// A reader that keeps an [`Unread`] informed.
pub(crate) struct Gauged<R> {
    source: R,
    gauge: Arc<Gauge>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Gauged<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.gauge.idle.store(false, SeqCst);
        let before = buffer.filled().len();
        let poll = Pin::new(&mut self.source).poll_read(context, buffer);
        let (gauge, count) = (&self.gauge, (buffer.filled().len() - before) as u64);
        let read = gauge.read.fetch_add(count, SeqCst) + count;
        // The line reader above asks for more only when it has passed on every whole line.
        gauge.idle.store(poll.is_pending(), SeqCst);
        let waiters = gauge.waiters.load(SeqCst);
        if poll.is_pending() && waiters > gauge.served.load(SeqCst) && !(gauge.is_readable)(read) {
            gauge.served.store(waiters, SeqCst);
            gauge.moved.notify_waiters();
        } else if read % MOST_WAITING < count {
            // Under a flood there may never be such a moment.
            gauge.moved.notify_waiters();
        }
        poll
    }
}

impl<R> Drop for Gauged<R> {
    fn drop(&mut self) {
        self.gauge.ended.store(true, SeqCst);
        self.gauge.moved.notify_waiters();
    }
}
