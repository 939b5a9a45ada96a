//! Tracks whether the last listing of a connection's tools is still valid.
//!
//! Change notifications are counted as they are read, before any later message is delivered. A
//! listing includes every change that was counted before it was requested. A task that has received
//! a result, and then waits for such a listing, therefore sees every change that the server
//! announced before that result.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::Instant};

use super::unread::UnreadOutput;
use crate::sync::{
    ArcSwap,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

/// A digest of a tool's description, schemas and annotations. It does not depend on key order.
pub(crate) type Fingerprint = [u8; 32];

/// How many consecutive listings a task waits for while notifications keep arriving. Without a
/// limit, a server that announces a change with every listing could never be called.
#[derive(Clone, Copy)]
pub(crate) struct ListingLimit {
    min_listings: usize,
    /// The task waits for up to this many, until [`Self::EXTRA_TIME`] has passed.
    max_listings: usize,
}

impl ListingLimit {
    const EXTRA_TIME: Duration = Duration::from_secs(1);
    /// The limit for a binding. One listing includes every earlier change, and further ones only
    /// make it less likely that the catalog changed between two pages.
    pub(crate) const BINDING: Self = Self { min_listings: 3, max_listings: 3 };
    /// The limit for a call.
    pub(crate) const CALL: Self = Self { min_listings: 8, max_listings: 32 };
}

/// The state that a connection's reader, its listing task and its callers share.
#[derive(Default)]
pub(crate) struct Freshness {
    /// How many times the catalog may have changed.
    changes_seen: AtomicU64,
    /// How many of those changes the last listing includes.
    changes_listed: AtomicU64,
    /// Whether the connection has ended.
    lost: AtomicBool,
    last_listing: ArcSwap<LastListing>,
    unread: UnreadOutput,
    /// Wakes the listing task when the catalog may have changed.
    invalidated: Notify,
    /// Wakes the listing task when another task is waiting for a listing.
    listing_requested: Notify,
    /// Wakes the waiting tasks when a listing ends or the connection is lost.
    state_changed: Notify,
}

/// The outcome of the last listing.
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

    /// Records that the catalog may have changed.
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

    /// Returns whether the last listing succeeded, has not expired, and includes every change that
    /// the server has announced.
    pub(crate) fn is_up_to_date(&self) -> bool {
        self.unread.is_empty() && !self.needs_listing()
    }

    /// Returns whether a new listing is needed. Output that has not been read yet is not
    /// considered.
    pub(crate) fn needs_listing(&self) -> bool {
        self.is_outdated() || self.last_listing.load().needs_refresh()
    }

    /// Returns whether a binding should wait for a listing. It should not if the last one was slow
    /// to fail, because every Step would then be delayed by as much.
    pub(crate) fn is_worth_waiting_for(&self) -> bool {
        let failed_slowly =
            matches!(**self.last_listing.load(), LastListing::Failed { was_slow: true, .. });
        !failed_slowly && !self.is_lost() && !self.is_up_to_date()
    }

    /// Waits until the last listing includes every announced change, the connection is lost, or
    /// `limit` is reached.
    pub(crate) async fn catch_up(&self, limit: ListingLimit) {
        if self.last_listing.load().needs_refresh() {
            self.invalidate();
        }
        let began = Instant::now();
        for round in 0..limit.max_listings {
            if round >= limit.min_listings && began.elapsed() >= ListingLimit::EXTRA_TIME {
                return;
            }
            self.unread.drained().await;
            let target = self.changes_seen.load(SeqCst);
            if self.is_lost() || self.changes_listed.load(SeqCst) >= target {
                return;
            }
            self.wait_until(|| {
                let is_listed = self.changes_listed.load(SeqCst) >= target;
                if !is_listed {
                    self.listing_requested.notify_one();
                }
                is_listed
            })
            .await;
        }
    }

    /// Waits until there is a change that no listing includes.
    pub(crate) async fn wait_until_outdated(&self) {
        while !self.is_outdated() {
            self.invalidated.notified().await;
        }
    }

    /// Waits until another task needs a listing.
    pub(crate) async fn wait_until_requested(&self) {
        self.listing_requested.notified().await;
    }

    /// Returns the number of changes that a listing would include if it were requested now.
    pub(crate) fn change_count(&self) -> u64 {
        self.changes_seen.load(SeqCst)
    }

    /// Stores the outcome of a listing that was requested at `change_count`, and wakes the waiting
    /// tasks.
    pub(crate) fn record_listing(&self, change_count: u64, last_listing: LastListing) {
        self.last_listing.store(Arc::new(last_listing));
        self.changes_listed.store(change_count, SeqCst);
        self.state_changed.notify_waiters();
    }

    fn is_outdated(&self) -> bool {
        self.changes_listed.load(SeqCst) < self.changes_seen.load(SeqCst)
    }

    /// Waits until `done` returns `true` or the connection is lost.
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
