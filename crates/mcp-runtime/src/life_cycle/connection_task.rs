//! Keeps one connection's catalog up to date, and closes the connection when nothing holds it.
//!
//! The task continues after a reload has replaced the server, because an older Step may still call
//! it.

use std::{
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    context::Context,
    server::{Server, ServerState},
    start::{StartedServer, SubscriptionState, listen},
};
use crate::{
    call::{Connection, Link},
    catalog::{Catalog, ListError, Listing, list},
    transport::{LastListing, Process},
};

/// The minimum interval between listings that no task is waiting for.
const MIN_LISTING_INTERVAL: Duration = Duration::from_millis(100);

/// The timeout for each stage of closing: sending cancellations, and then closing the transport.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// A connection that ends unused within this time counts as a failed start.
pub(crate) const STABLE_UPTIME: Duration = Duration::from_secs(5);

pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// The state of the background task of one connection.
pub(crate) struct ConnectionTask {
    context: Context,
    link: Arc<Link>,
    connection: Weak<Connection>,
    /// This is weak because the catalog holds the connection, which could otherwise never close.
    catalog: Weak<Catalog>,
    is_stale: bool,
}

impl ConnectionTask {
    /// Publishes the server as ready, and spawns the task that maintains its connection.
    pub(crate) fn spawn(context: &Context, started_server: StartedServer) -> ConnectionMonitor {
        let StartedServer { link, listing, subscription, mut service, process, .. } =
            started_server;
        let released = context.tasks.shutdown.child_token();
        let mut task = Self::publish_first(context, &link, listing, &released);
        let (reason_sender, reason) = oneshot::channel();
        let monitor = ConnectionMonitor { link: link.clone(), reason };

        context.tasks.tracker.spawn(async move {
            let broken = tokio::select! {
                () = released.cancelled() => None,
                () = link.freshness.wait_until_lost() => None,
                () = keep_listening(&link, subscription) => None,
                reason = task.keep_listing() => Some(reason),
            };
            link.freshness.mark_lost();
            let mut reason_sender = Some(reason_sender);
            if let Some(reason) = broken.filter(|_| !link.is_ordered) {
                // Over HTTP, calls in progress may still succeed, so the connection stays open for
                // them.
                if let Some(sender) = reason_sender.take() {
                    let _ = sender.send(reason);
                }
                released.cancelled().await;
            }
            link.cancellations.close();
            let _ = timeout(CLOSE_TIMEOUT, link.cancellations.wait()).await;
            let _ = service.close_with_timeout(CLOSE_TIMEOUT).await;
            let reason = match process {
                Some(process) => process.stop(Process::GRACE).await.to_string(),
                None => "the connection closed".to_owned(),
            };
            if let Some(sender) = reason_sender {
                let _ = sender.send(reason);
            }
        });
        monitor
    }

    fn publish_first(
        context: &Context,
        link: &Arc<Link>,
        listing: Listing,
        released: &CancellationToken,
    ) -> Self {
        let _close_on_drop = released.clone().drop_guard();
        let connection = Arc::new(Connection { link: link.clone(), _close_on_drop });
        let change_count = listing.change_count;
        let last_listing = listing.summary();
        let catalog = Arc::new(Catalog::new(listing, &connection, None));
        let task = Self {
            context: context.clone(),
            link: link.clone(),
            connection: Arc::downgrade(&connection),
            catalog: Arc::downgrade(&catalog),
            is_stale: false,
        };
        link.freshness.record_listing(change_count, last_listing);
        context.update(|server| {
            server.state = ServerState::Ready;
            server.freshness = link.freshness.clone();
            server.has_given_up = false;
            server.connection = Some(connection);
            server.catalog = catalog;
        });
        task
    }

    /// Lists the tools whenever they may have changed. Returns the reason when the connection
    /// breaks.
    async fn keep_listing(&mut self) -> String {
        let freshness = self.link.freshness.clone();
        let mut retries = backoff();
        loop {
            if !self.is_stale {
                freshness.wait_until_outdated().await;
                retries = backoff();
            }
            let change_count = freshness.change_count();
            let began = Instant::now();
            let limit = self.link.config.startup_timeout;
            match timeout(limit, list(&self.link)).await {
                Ok(Ok(listing)) => self.publish(listing),
                Ok(Err(ListError::Broken(error))) => return error.reason,
                Ok(Err(ListError::Refused(reason))) => {
                    self.fail(change_count, reason, began.elapsed() > MIN_LISTING_INTERVAL)
                }
                Err(_) => {
                    self.fail(change_count, format!("it did not respond within {limit:?}"), true)
                }
            }
            let delay = if self.is_stale {
                retries.next().unwrap_or(MIN_LISTING_INTERVAL)
            } else {
                MIN_LISTING_INTERVAL
            };
            tokio::select! {
                () = sleep(delay) => {}
                () = freshness.wait_until_requested() => {}
            }
        }
    }

    fn publish(&mut self, listing: Listing) {
        let change_count = listing.change_count;
        let summary = listing.summary();
        let previous = self.catalog.upgrade();
        let is_unchanged = previous.as_ref().is_some_and(|catalog| catalog.matches(&listing));
        let mut edit = None;
        if (self.is_stale || !is_unchanged)
            && let Some(connection) = self.connection.upgrade()
        {
            let catalog = Arc::new(Catalog::new(listing, &connection, previous.as_deref()));
            self.catalog = Arc::downgrade(&catalog);
            self.is_stale = false;
            edit = Some(|server: &mut Server| {
                server.state = ServerState::Ready;
                server.catalog = catalog;
            });
        }
        self.context.end_listing(&self.link.freshness, change_count, summary, edit);
    }

    /// Records a failed listing. The server is published as stale only after the first of a series
    /// of failures.
    fn fail(&mut self, change_count: u64, reason: String, was_slow: bool) {
        let reason = self.link.config.redacted(format!("listing its tools failed: {reason}"));
        let error = reason.clone();
        let mark_stale = |server: &mut Server| {
            server.state = ServerState::Stale;
            server.last_error = Some(error);
        };
        let edit = if self.is_stale { None } else { Some(mark_stale) };
        self.is_stale = true;
        let outcome = LastListing::Failed { reason, was_slow };
        self.context.end_listing(&self.link.freshness, change_count, outcome, edit);
    }
}

/// Subscribes again whenever the subscription ends. This never returns.
async fn keep_listening(link: &Link, mut listening: SubscriptionState) {
    let mut retries = backoff();
    loop {
        match listening {
            SubscriptionState::Unsupported => return std::future::pending().await,
            SubscriptionState::Retry => {}
            SubscriptionState::Active(mut subscription) => {
                let since = Instant::now();
                while let Ok(Some(_)) = subscription.next().await {}
                // Proxies routinely close long-lived streams, and that is no reason to back off.
                if since.elapsed() >= STABLE_UPTIME {
                    retries = backoff();
                }
                link.announces_changes.store(false, SeqCst);
                link.freshness.invalidate();
            }
        }
        sleep(retries.next().unwrap_or(MIN_LISTING_INTERVAL)).await;
        listening = listen(link).await;
        // A change that happened without a subscription was not announced.
        link.freshness.invalidate();
    }
}

/// Tells the supervisor when and why a connection has ended.
pub(crate) struct ConnectionMonitor {
    link: Arc<Link>,
    reason: oneshot::Receiver<String>,
}

impl ConnectionMonitor {
    pub(crate) async fn wait_until_lost(self) -> Self {
        self.link.freshness.wait_until_lost().await;
        self
    }

    pub(crate) fn was_used(&self) -> bool {
        self.link.was_used.load(SeqCst)
    }

    /// Waits until any child process has ended, and returns why the connection was lost.
    pub(crate) async fn reason(self) -> String {
        self.reason.await.unwrap_or_default()
    }
}

/// Returns an endless series of delays that double from 100 ms up to [`MAX_RETRY_DELAY`].
pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_RETRY_DELAY)
        .without_max_times()
        .build()
}
