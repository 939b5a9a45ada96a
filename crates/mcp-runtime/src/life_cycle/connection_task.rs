//! Keeps one connection's catalog current, and closes the connection when nothing holds it.
//!
//! This goes on after a reload has replaced the server, since an old Step may still call it.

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

/// The least time between two listings that nobody waits for.
const MIN_LISTING_INTERVAL: Duration = Duration::from_millis(100);

/// How long each part of a goodbye may take: cancellations, then the transport's own.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// A connection that ends sooner than this, unused, counts as a failed start.
pub(crate) const STABLE_UPTIME: Duration = Duration::from_secs(5);

pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct ConnectionTask {
    context: Context,
    link: Arc<Link>,
    connection: Weak<Connection>,
    /// The last catalog holds the connection, so a strong reference here would never let it close.
    catalog: Weak<Catalog>,
    is_stale: bool,
}

impl ConnectionTask {
    /// Publishes the server as ready, and keeps it in the background.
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
                // Over HTTP, calls that are under way may yet succeed.
                reason_sender.take().map(|reason_sender| reason_sender.send(reason));
                released.cancelled().await;
            }
            link.cancellations.close();
            let _ = timeout(CLOSE_TIMEOUT, link.cancellations.wait()).await;
            let _ = service.close_with_timeout(CLOSE_TIMEOUT).await;
            let reason = match process {
                Some(process) => process.stop(Process::GRACE).await.to_string(),
                None => "the connection closed".to_owned(),
            };
            reason_sender.map(|reason_sender| reason_sender.send(reason));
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
        let (change_count, last_listing) = (listing.change_count, listing.summary());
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

    /// Lists whenever a notice is not covered, until the connection breaks. Gives the reason.
    async fn keep_listing(&mut self) -> String {
        let freshness = self.link.freshness.clone();
        let mut retries = backoff();
        loop {
            if !self.is_stale {
                freshness.wait_until_outdated().await;
                retries = backoff();
            }
            let (change_count, began) = (freshness.change_count(), Instant::now());
            let limit = self.link.config.startup_timeout;
            match timeout(limit, list(&self.link)).await {
                Ok(Ok(listing)) => self.publish(listing),
                Ok(Err(ListError::Broken(error))) => return error.reason,
                Ok(Err(ListError::Refused(reason))) => {
                    self.fail(change_count, reason, began.elapsed() > MIN_LISTING_INTERVAL)
                }
                Err(_) => {
                    self.fail(change_count, format!("it gave no answer within {limit:?}"), true)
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
        let (covered, previous) =
            ((listing.change_count, listing.summary()), self.catalog.upgrade());
        let has_changed = self.is_stale || previous.as_ref().is_none_or(|it| !it.matches(&listing));
        let edit = self.connection.upgrade().filter(|_| has_changed).map(|connection| {
            let catalog = Arc::new(Catalog::new(listing, &connection, previous.as_deref()));
            (self.catalog, self.is_stale) = (Arc::downgrade(&catalog), false);
            |server: &mut Server| (server.state, server.catalog) = (ServerState::Ready, catalog)
        });
        self.context.end_listing(&self.link.freshness, covered, edit);
    }

    fn fail(&mut self, change_count: u64, reason: String, was_slow: bool) {
        let reason = self.link.config.redacted(format!("listing its tools failed: {reason}"));
        let error = Some(reason.clone());
        let edit =
            |server: &mut Server| (server.state, server.last_error) = (ServerState::Stale, error);
        let edit = (!std::mem::replace(&mut self.is_stale, true)).then_some(edit);
        self.context.end_listing(
            &self.link.freshness,
            (change_count, LastListing::Failed { reason, was_slow }),
            edit,
        );
    }
}

/// Subscribes again whenever the subscription ends. It never returns.
async fn keep_listening(link: &Link, mut listening: SubscriptionState) {
    let mut retries = backoff();
    loop {
        match listening {
            SubscriptionState::Unsupported => return std::future::pending().await,
            SubscriptionState::Retry => {}
            SubscriptionState::Active(mut subscription) => {
                let since = Instant::now();
                while let Ok(Some(_)) = subscription.next().await {}
                // Proxies cut long streams as a matter of course, which is no reason to back off.
                if since.elapsed() >= STABLE_UPTIME {
                    retries = backoff();
                }
                link.announces_changes.store(false, SeqCst);
                link.freshness.invalidate();
            }
        }
        sleep(retries.next().unwrap_or(MIN_LISTING_INTERVAL)).await;
        listening = listen(link).await;
        // What changed while nobody listened was not announced.
        link.freshness.invalidate();
    }
}

/// Lets the supervisor see a connection end.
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

    /// Waits until the process, if any, is gone, and says what happened.
    pub(crate) async fn reason(self) -> String {
        self.reason.await.unwrap_or_default()
    }
}

/// Pauses that double from 100 ms up to a cap, without end.
pub(crate) fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_RETRY_DELAY)
        .without_max_times()
        .build()
}
