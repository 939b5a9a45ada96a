//! One attempt to bring a server up, from nothing to its first listing.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rmcp::{
    RoleClient, ServiceError,
    model::SubscriptionFilter,
    service::{RunningService, Subscription},
};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use crate::{
    connection::Link,
    dial::{Client, Dialed, dial},
    error::{StartError, StartErrorKind},
    listing::{Listing, list},
    outbox::Outbox,
    runtime::Slot,
    stdio::Process,
};

/// How long a server may take to acknowledge a subscription before we go on without one.
const LISTEN_PATIENCE: Duration = Duration::from_secs(5);

/// What is known of a server's protocol before we connect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Era {
    /// Probe for 2026-07-28, and fall back on `initialize`.
    #[default]
    Unknown,
    /// Go straight to `initialize`.
    Legacy,
    /// Wait for the answer to the probe, however long it takes.
    Modern,
}

/// A server that is up.
pub(crate) struct Opened {
    pub(crate) link: Arc<Link>,
    pub(crate) listing: Listing,
    pub(crate) subscription: Listening,
    pub(crate) service: RunningService<RoleClient, Client>,
    pub(crate) process: Option<Process>,
}

/// Goes by what is `known`, and leaves there what the next attempt should go by.
pub(crate) async fn connect(
    slot: &Slot,
    known: &mut Era,
    deadline: Instant,
) -> Result<Opened, StartError> {
    let (era, mut process) = (std::mem::take(known), None);
    let attempt = async {
        let dialed = match dial(slot, era, &mut process).await {
            // Some older servers answer the probe by exiting, or with an HTTP error.
            Err(error) if era == Era::Unknown && error.kind == StartErrorKind::Passing => {
                dial(slot, Era::Legacy, &mut process).await?
            }
            // Some newer ones that are slow to start exit when `initialize` follows the probe.
            Err(error) if error.kind == StartErrorKind::Rushed => {
                *known = Era::Modern;
                dial(slot, Era::Modern, &mut process).await?
            }
            dialed => dialed?,
        };
        open(slot, dialed).await
    };
    let mut error = match timeout_at(deadline, attempt).await {
        Ok(Ok(opened)) => {
            *known = if opened.link.is_modern() { Era::Modern } else { Era::Legacy };
            return Ok(Opened { process, ..opened });
        }
        Ok(Err(error)) => error,
        Err(_) => {
            let limit = slot.config().startup_timeout;
            StartError::passing(format!("it did not start within {limit:?}"))
        }
    };
    if let Some(process) = process {
        error.reason = format!("{}; {}", error.reason, process.stop(Process::MOMENT).await);
    }
    Err(error)
}

async fn open(slot: &Slot, dialed: Dialed) -> Result<Opened, StartError> {
    let Dialed { service, freshness, ordered } = dialed;
    let info = service.peer_info().ok_or(StartError::passing("it did not say what it is"))?;
    let promises = info.capabilities.tools.as_ref().is_some_and(|it| it.list_changed == Some(true));
    let link = Arc::new(Link {
        slot: slot.clone(),
        peer: service.peer().clone(),
        callers: service.service().callers.clone(),
        announces: (promises && info.protocol_version.has_initialize()).into(),
        was_used: false.into(),
        cancellations: TaskTracker::new(),
        outbox: Outbox::new(ordered),
        info,
        freshness,
        ordered,
    });
    // Listening comes before listing, or a change between the two would go unseen.
    let subscription =
        if promises && link.is_modern() { listen(&link).await } else { Listening::Never };
    let listing = list(&link).await.map_err(|error| error.into_start_error())?;
    Ok(Opened { link, listing, subscription, service, process: None })
}

/// The state of the subscription through which a 2026-07-28 server announces changes.
pub(crate) enum Listening {
    Now(Box<Subscription>),
    /// The request failed, and is worth repeating.
    NotYet,
    /// The server has none to give.
    Never,
}

pub(crate) async fn listen(link: &Link) -> Listening {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    let patience = LISTEN_PATIENCE.min(link.slot.config().startup_timeout / 3);
    match timeout(patience, link.peer.listen(filter)).await {
        Ok(Ok(granted)) if granted.acknowledged().tools_list_changed == Some(true) => {
            link.announces.store(true, SeqCst);
            Listening::Now(Box::new(granted))
        }
        Ok(Ok(_) | Err(ServiceError::McpError(_))) => Listening::Never,
        _ => Listening::NotYet,
    }
}
