//! Whether the last listing of a connection still stands.
//!
//! Notices are counted where they are read, before any later message is passed on. A listing covers
//! the notices counted before it was asked for. So whoever has seen a result, and then waits until
//! the count is covered, has every change that was announced before that result.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::unread::Unread;
use crate::sync::{
    ArcSwap,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

/// A digest of a tool's description, schemas and annotations. Key order plays no part in it.
pub(crate) type Fingerprint = [u8; 32];

/// How many listings in a row a waiter sits through while notices keep coming. Without a bound, a
/// server that announces a change with every listing could never be called.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    at_least: usize,
    /// It goes on to this many while it has waited less than [`Self::TIME`].
    at_most: usize,
}

impl Patience {
    const TIME: Duration = Duration::from_secs(1);
    /// One listing covers all that came before the binding. More only make a torn one less likely.
    pub(crate) const BINDING: Self = Self { at_least: 3, at_most: 3 };
    pub(crate) const CALL: Self = Self { at_least: 8, at_most: 32 };
}

#[derive(Default)]
pub(crate) struct Freshness {
    announced: AtomicU64,
    covered: AtomicU64,
    lost: AtomicBool,
    latest: ArcSwap<Latest>,
    unread: Unread,
    /// Wakes the lister when a notice comes.
    noticed: Notify,
    /// Wakes the lister when somebody waits for it.
    wanted: Notify,
    /// Wakes the waiters when a listing ends or the connection is lost.
    moved: Notify,
}

/// How the last listing went.
pub(crate) enum Latest {
    Listed { contracts: HashMap<Arc<str>, Fingerprint>, expires: Option<Instant> },
    Failed { reason: String, was_slow: bool },
}

impl Default for Latest {
    fn default() -> Self {
        Self::Listed { contracts: HashMap::new(), expires: None }
    }
}

impl Freshness {
    pub(crate) fn new(unread: Unread) -> Self {
        Self { unread, ..Self::default() }
    }

    /// Notes that the catalog may have changed.
    pub(crate) fn announce(&self) {
        self.announced.fetch_add(1, SeqCst);
        self.noticed.notify_one();
    }

    pub(crate) fn lose(&self) {
        self.lost.store(true, SeqCst);
        self.moved.notify_waiters();
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    pub(crate) async fn lost(&self) {
        self.until(|| false).await;
    }

    pub(crate) fn latest(&self) -> Arc<Latest> {
        self.latest.load_full()
    }

    /// Whether the last listing succeeded, has not expired and covers all that the server has said.
    pub(crate) fn is_settled(&self) -> bool {
        self.unread.is_empty() && !self.needs_a_listing()
    }

    /// This goes only by what has been read so far.
    pub(crate) fn needs_a_listing(&self) -> bool {
        self.is_behind() || self.latest.load().is_spent()
    }

    /// Whether a binding should wait for a listing. After one was slow to fail it should not, or
    /// every Step would be held up for as long.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        let hangs = matches!(**self.latest.load(), Latest::Failed { was_slow: true, .. });
        !hangs && !self.is_lost() && !self.is_settled()
    }

    /// Waits until the listing covers all that the server has said, or the connection is lost.
    pub(crate) async fn catch_up(&self, patience: Patience) {
        if self.latest.load().is_spent() {
            self.announce();
        }
        let began = Instant::now();
        let goes_on =
            |&round: &usize| round < patience.at_least || began.elapsed() < Patience::TIME;
        for _ in (0..patience.at_most).take_while(goes_on) {
            self.unread.drained().await;
            let target = self.announced.load(SeqCst);
            if self.is_lost() || self.covered.load(SeqCst) >= target {
                return;
            }
            self.until(|| {
                let covered = self.covered.load(SeqCst) >= target;
                if !covered {
                    self.wanted.notify_one();
                }
                covered
            })
            .await;
        }
    }

    /// Waits for a notice that no listing covers.
    pub(crate) async fn behind(&self) {
        while !self.is_behind() {
            self.noticed.notified().await;
        }
    }

    /// Waits until somebody needs a listing.
    pub(crate) async fn wanted(&self) {
        self.wanted.notified().await;
    }

    /// The count that a listing asked for now will cover.
    pub(crate) fn mark(&self) -> u64 {
        self.announced.load(SeqCst)
    }

    pub(crate) fn cover(&self, mark: u64, latest: Latest) {
        self.latest.store(Arc::new(latest));
        self.covered.store(mark, SeqCst);
        self.moved.notify_waiters();
    }

    fn is_behind(&self) -> bool {
        self.covered.load(SeqCst) < self.announced.load(SeqCst)
    }

    async fn until(&self, done: impl Fn() -> bool) {
        loop {
            let moved = self.moved.notified();
            if self.is_lost() || done() {
                return;
            }
            moved.await;
        }
    }
}

impl Latest {
    fn is_spent(&self) -> bool {
        match self {
            Self::Listed { expires, .. } => expires.is_some_and(|at| at <= Instant::now()),
            Self::Failed { .. } => true,
        }
    }
}
