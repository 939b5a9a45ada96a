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
    start::{Listening, Opened, listen},
};
use crate::{
    call::{Connection, Link},
    catalog::{Catalog, ListError, Listing, list},
    transport::{Latest, Process},
};

/// The least time between two listings that nobody waits for.
const PACE: Duration = Duration::from_millis(100);

/// How long each part of a goodbye may take: cancellations, then the transport's own.
const GOODBYE: Duration = Duration::from_millis(200);

/// A connection that ends sooner than this, unused, counts as a failed start.
pub(crate) const STEADY: Duration = Duration::from_secs(5);

pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(30);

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
    pub(crate) fn spawn(context: &Context, opened: Opened) -> Ending {
        let Opened { link, listing, subscription, mut service, process, .. } = opened;
        let released = context.tasks.shutdown.child_token();
        let mut task = Self::publish_first(context, &link, listing, &released);
        let (tell, reason) = oneshot::channel();
        let ending = Ending { link: link.clone(), reason };

        context.tasks.tracker.spawn(async move {
            let broken = tokio::select! {
                () = released.cancelled() => None,
                () = link.freshness.lost() => None,
                () = keep_listening(&link, subscription) => None,
                reason = task.keep_listing() => Some(reason),
            };
            link.freshness.lose();
            let mut tell = Some(tell);
            if let Some(reason) = broken.filter(|_| !link.ordered) {
                // Over HTTP, calls that are under way may yet succeed.
                tell.take().map(|tell| tell.send(reason));
                released.cancelled().await;
            }
            link.cancellations.close();
            let _ = timeout(GOODBYE, link.cancellations.wait()).await;
            let _ = service.close_with_timeout(GOODBYE).await;
            let reason = match process {
                Some(process) => process.stop(Process::GRACE).await.to_string(),
                None => "the connection closed".to_owned(),
            };
            tell.map(|tell| tell.send(reason));
        });
        ending
    }

    fn publish_first(
        context: &Context,
        link: &Arc<Link>,
        listing: Listing,
        released: &CancellationToken,
    ) -> Self {
        let _open = released.clone().drop_guard();
        let connection = Arc::new(Connection { link: link.clone(), _open });
        let (mark, latest) = (listing.mark, listing.latest());
        let catalog = Arc::new(Catalog::new(listing, &connection, None));
        let task = Self {
            context: context.clone(),
            link: link.clone(),
            connection: Arc::downgrade(&connection),
            catalog: Arc::downgrade(&catalog),
            is_stale: false,
        };
        link.freshness.cover(mark, latest);
        context.update(|server| {
            server.state = ServerState::Ready;
            server.freshness = link.freshness.clone();
            server.given_up = false;
            server.connection = Some(connection);
            server.catalog = catalog;
        });
        task
    }

    /// Lists whenever a notice is not covered, until the connection breaks. Gives the reason.
    async fn keep_listing(&mut self) -> String {
        let freshness = self.link.freshness.clone();
        let mut retries = pauses();
        loop {
            if !self.is_stale {
                freshness.behind().await;
                retries = pauses();
            }
            let (mark, began) = (freshness.mark(), Instant::now());
            let limit = self.link.config.startup_timeout;
            match timeout(limit, list(&self.link)).await {
                Ok(Ok(listing)) => self.publish(listing),
                Ok(Err(ListError::Broken(error))) => return error.reason,
                Ok(Err(ListError::Refused(reason))) => {
                    self.fail(mark, reason, began.elapsed() > PACE)
                }
                Err(_) => self.fail(mark, format!("it gave no answer within {limit:?}"), true),
            }
            let pause = if self.is_stale { retries.next().unwrap_or(PACE) } else { PACE };
            tokio::select! {
                () = sleep(pause) => {}
                () = freshness.wanted() => {}
            }
        }
    }

    fn publish(&mut self, listing: Listing) {
        let (covered, previous) = ((listing.mark, listing.latest()), self.catalog.upgrade());
        let is_news = self.is_stale || previous.as_ref().is_none_or(|it| !it.matches(&listing));
        let edit = self.connection.upgrade().filter(|_| is_news).map(|connection| {
            let catalog = Arc::new(Catalog::new(listing, &connection, previous.as_deref()));
            (self.catalog, self.is_stale) = (Arc::downgrade(&catalog), false);
            |server: &mut Server| (server.state, server.catalog) = (ServerState::Ready, catalog)
        });
        self.context.end_listing(&self.link.freshness, covered, edit);
    }

    fn fail(&mut self, mark: u64, reason: String, was_slow: bool) {
        let reason = self.link.config.redacted(format!("listing its tools failed: {reason}"));
        let error = Some(reason.clone());
        let edit =
            |server: &mut Server| (server.state, server.last_error) = (ServerState::Stale, error);
        let edit = (!std::mem::replace(&mut self.is_stale, true)).then_some(edit);
        self.context.end_listing(
            &self.link.freshness,
            (mark, Latest::Failed { reason, was_slow }),
            edit,
        );
    }
}

/// Subscribes again whenever the subscription ends. It never returns.
async fn keep_listening(link: &Link, mut listening: Listening) {
    let mut retries = pauses();
    loop {
        match listening {
            Listening::Never => return std::future::pending().await,
            Listening::NotYet => {}
            Listening::Now(mut subscription) => {
                let since = Instant::now();
                while let Ok(Some(_)) = subscription.next().await {}
                // Proxies cut long streams as a matter of course, which is no reason to back off.
                if since.elapsed() >= STEADY {
                    retries = pauses();
                }
                link.announces.store(false, SeqCst);
                link.freshness.announce();
            }
        }
        sleep(retries.next().unwrap_or(PACE)).await;
        listening = listen(link).await;
        // What changed while nobody listened was not announced.
        link.freshness.announce();
    }
}

/// Lets the supervisor see a connection end.
pub(crate) struct Ending {
    link: Arc<Link>,
    reason: oneshot::Receiver<String>,
}

impl Ending {
    pub(crate) async fn lost(self) -> Self {
        self.link.freshness.lost().await;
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
pub(crate) fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .build()
}
