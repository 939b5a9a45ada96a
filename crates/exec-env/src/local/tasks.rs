//! Keeps track of the commands, background jobs and edits that are under way.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

/// How long to wait for a killed command to die. One that runs as another user cannot be killed.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

/// Dropping this stops all commands and jobs.
#[derive(Debug, Default)]
pub(super) struct Tasks {
    pub(super) tracker: TaskTracker,
    pub(super) closing: CancellationToken,
    /// The number of commands and edits so far.
    count: AtomicU64,
    unfinished: Mutex<Vec<Signals>>,
}

#[derive(Debug, Clone)]
struct Signals {
    stop: CancellationToken,
    done: CancellationToken,
}

/// One command or edit. It counts as done when this is dropped.
pub(super) struct Work {
    /// Is cancelled when the caller gives up on the work.
    pub(super) stop: CancellationToken,
    _done: DropGuard,
}

impl Tasks {
    pub(super) fn begin(&self) -> Work {
        let stop = self.closing.child_token();
        let done = CancellationToken::new();
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|signals| !signals.done.is_cancelled());
        unfinished.push(Signals { stop: stop.clone(), done: done.clone() });
        self.count.fetch_add(1, SeqCst);
        Work { stop, _done: done.drop_guard() }
    }

    /// Waits for the work that was given up on, which may still be writing files.
    pub(super) async fn wait_for_stopped(&self) {
        let unfinished = self.unfinished.lock().clone();
        for signals in unfinished.iter().filter(|signals| signals.stop.is_cancelled()) {
            let _ = timeout(TIME_TO_DIE, signals.done.cancelled()).await;
        }
    }

    /// Returns the number of commands and edits so far, or `None` while anything is under way.
    pub(super) fn activity(&self) -> Option<u64> {
        self.tracker.is_empty().then(|| self.count.load(SeqCst))
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
