//! Whether the last listing of a connection still stands.
//!
//! Notices are counted where they are read, before any later message is passed on. A listing covers
//! the notices counted before it was asked for. So whoever has seen a result, and then waits until
//! the count is covered, has every change that was announced before that result.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::unread::UnreadOutput;
use crate::sync::{
    ArcSwap,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

/// A digest of a tool's description, schemas and annotations. Key order plays no part in it.
pub(crate) type Fingerprint = [u8; 32];

/// How many listings in a row a waiter sits through while notices keep coming. Without a bound, a
/// server that announces a change with every listing could never be called.
#[derive(Clone, Copy)]
pub(crate) struct ListingLimit {
    min_listings: usize,
    /// It goes on to this many while it has waited less than [`Self::EXTRA_TIME`].
    max_listings: usize,
}

impl ListingLimit {
    const EXTRA_TIME: Duration = Duration::from_secs(1);
    /// One listing covers all that came before the binding. More only make a torn one less likely.
    pub(crate) const BINDING: Self = Self { min_listings: 3, max_listings: 3 };
    pub(crate) const CALL: Self = Self { min_listings: 8, max_listings: 32 };
}

#[derive(Default)]
pub(crate) struct Freshness {
    changes_seen: AtomicU64,
    changes_listed: AtomicU64,
    lost: AtomicBool,
    last_listing: ArcSwap<LastListing>,
    unread: UnreadOutput,
    /// Wakes the lister when a notice comes.
    invalidated: Notify,
    /// Wakes the lister when somebody waits for it.
    listing_requested: Notify,
    /// Wakes the waiters when a listing ends or the connection is lost.
    state_changed: Notify,
}

/// How the last listing went.
pub(crate) enum LastListing {
    Listed { contracts: HashMap<Arc<str>, Fingerprint>, expires: Option<Instant> },
    Failed { reason: String, was_slow: bool },
}

impl Default for LastListing {
    fn default() -> Self {
        Self::Listed { contracts: HashMap::new(), expires: None }
    }
}

impl Freshness {
    pub(crate) fn new(unread: UnreadOutput) -> Self {
        Self { unread, ..Self::default() }
    }

    /// Notes that the catalog may have changed.
    pub(crate) fn invalidate(&self) {
        self.changes_seen.fetch_add(1, SeqCst);
        self.invalidated.notify_one();
    }

    pub(crate) fn mark_lost(&self) {
        self.lost.store(true, SeqCst);
        self.state_changed.notify_waiters();
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    pub(crate) async fn wait_until_lost(&self) {
        self.wait_until(|| false).await;
    }

    pub(crate) fn last_listing(&self) -> Arc<LastListing> {
        self.last_listing.load_full()
    }

    /// Whether the last listing succeeded, has not expired and covers all that the server has said.
    pub(crate) fn is_up_to_date(&self) -> bool {
        self.unread.is_empty() && !self.needs_listing()
    }

    /// This goes only by what has been read so far.
    pub(crate) fn needs_listing(&self) -> bool {
        self.is_outdated() || self.last_listing.load().needs_refresh()
    }

    /// Whether a binding should wait for a listing. After one was slow to fail it should not, or
    /// every Step would be held up for as long.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        let failed_slowly =
            matches!(**self.last_listing.load(), LastListing::Failed { was_slow: true, .. });
        !failed_slowly && !self.is_lost() && !self.is_up_to_date()
    }

    /// Waits until the listing covers all that the server has said, or the connection is lost.
    pub(crate) async fn catch_up(&self, limit: ListingLimit) {
        if self.last_listing.load().needs_refresh() {
            self.invalidate();
        }
        let began = Instant::now();
        let should_continue = |&round: &usize| {
            round < limit.min_listings || began.elapsed() < ListingLimit::EXTRA_TIME
        };
        for _ in (0..limit.max_listings).take_while(should_continue) {
            self.unread.drained().await;
            let target = self.changes_seen.load(SeqCst);
            if self.is_lost() || self.changes_listed.load(SeqCst) >= target {
                return;
            }
            self.wait_until(|| {
                let changes_listed = self.changes_listed.load(SeqCst) >= target;
                if !changes_listed {
                    self.listing_requested.notify_one();
                }
                changes_listed
            })
            .await;
        }
    }

    /// Waits for a notice that no listing covers.
    pub(crate) async fn wait_until_outdated(&self) {
        while !self.is_outdated() {
            self.invalidated.notified().await;
        }
    }

    /// Waits until somebody needs a listing.
    pub(crate) async fn wait_until_requested(&self) {
        self.listing_requested.notified().await;
    }

    /// The count that a listing asked for now will cover.
    pub(crate) fn change_count(&self) -> u64 {
        self.changes_seen.load(SeqCst)
    }

    pub(crate) fn record_listing(&self, change_count: u64, last_listing: LastListing) {
        self.last_listing.store(Arc::new(last_listing));
        self.changes_listed.store(change_count, SeqCst);
        self.state_changed.notify_waiters();
    }

    fn is_outdated(&self) -> bool {
        self.changes_listed.load(SeqCst) < self.changes_seen.load(SeqCst)
    }

    async fn wait_until(&self, done: impl Fn() -> bool) {
        loop {
            let state_changed = self.state_changed.notified();
            if self.is_lost() || done() {
                return;
            }
            state_changed.await;
        }
    }
}

impl LastListing {
    fn needs_refresh(&self) -> bool {
        match self {
            Self::Listed { expires, .. } => expires.is_some_and(|at| at <= Instant::now()),
            Self::Failed { .. } => true,
        }
    }
}
