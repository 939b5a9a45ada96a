//! Keeps one connection's catalog current, and closes the connection when nothing holds it.
//!
//! This goes on after a reload has replaced the server, since an old Step may still call it.

use std::{
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Server, ServerState,
    catalog::Catalog,
    connection::{Connection, Link},
    freshness::Latest,
    handshake::{Listening, Opened, listen},
    listing::{ListError, Listing, list},
    runtime::Slot,
    stdio::Process,
    supervisor::{STEADY, pauses},
};

/// The least time between two listings that nobody waits for.
const PACE: Duration = Duration::from_millis(100);

/// How long each part of a goodbye may take: cancellations, then the transport's own.
const GOODBYE: Duration = Duration::from_millis(200);

pub(crate) struct Keeper {
    link: Arc<Link>,
    connection: Weak<Connection>,
    /// The last catalog holds the connection, so a strong reference here would never let it close.
    catalog: Weak<Catalog>,
    is_stale: bool,
}

impl Keeper {
    /// Publishes the server as ready, and keeps it in the background.
    pub(crate) fn spawn(slot: &Slot, opened: Opened) -> Ending {
        let Opened { link, listing, subscription, mut service, process, .. } = opened;
        let released = slot.tasks.shutdown.child_token();
        let mut keeper = Self::publish_first(&link, listing, &released);
        let (tell, reason) = oneshot::channel();
        let ending = Ending { link: link.clone(), reason };

        slot.tasks.tracker.spawn(async move {
            let broken = tokio::select! {
                () = released.cancelled() => None,
                () = link.freshness.lost() => None,
                () = keep_listening(&link, subscription) => None,
                reason = keeper.keep_listing() => Some(reason),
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

    fn publish_first(link: &Arc<Link>, listing: Listing, released: &CancellationToken) -> Self {
        let _open = released.clone().drop_guard();
        let connection = Arc::new(Connection { link: link.clone(), _open });
        let (mark, latest) = (listing.mark, listing.latest());
        let catalog = Arc::new(Catalog::new(listing, &connection, None));
        let keeper = Self {
            link: link.clone(),
            connection: Arc::downgrade(&connection),
            catalog: Arc::downgrade(&catalog),
            is_stale: false,
        };
        link.freshness.cover(mark, latest);
        link.slot.update(|server| {
            server.state = ServerState::Ready;
            server.given_up = false;
            server.connection = Some(connection);
            server.catalog = catalog;
        });
        keeper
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
            let limit = self.link.slot.config().startup_timeout;
            // Each outcome is published before it is covered, so that a waiter finds it.
            match timeout(limit, list(&self.link)).await {
                Ok(Ok(listing)) => {
                    let (mark, latest) = (listing.mark, listing.latest());
                    self.publish(listing);
                    freshness.cover(mark, latest);
                }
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
        let Some(connection) = self.connection.upgrade() else { return };
        let previous = self.catalog.upgrade();
        let catalog = match previous {
            Some(previous) if previous.matches(&listing) && !self.is_stale => return,
            previous => Arc::new(Catalog::new(listing, &connection, previous.as_deref())),
        };
        (self.catalog, self.is_stale) = (Arc::downgrade(&catalog), false);
        self.update(|server| (server.state, server.catalog) = (ServerState::Ready, catalog));
    }

    fn fail(&mut self, mark: u64, reason: String, was_slow: bool) {
        let reason = self.link.slot.redacted(format!("listing its tools failed: {reason}"));
        if !std::mem::replace(&mut self.is_stale, true) {
            let error = Some(reason.clone());
            self.update(|server| (server.state, server.last_error) = (ServerState::Stale, error));
        }
        self.link.freshness.cover(mark, Latest::Failed { reason, was_slow });
    }

    /// Edits the published server, unless the supervisor has moved on from this connection.
    fn update(&self, edit: impl FnOnce(&mut Server)) {
        self.link.slot.update(|server| {
            if !self.link.freshness.is_lost() {
                edit(server);
            }
        });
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
