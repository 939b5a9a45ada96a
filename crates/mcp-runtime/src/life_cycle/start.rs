//! One attempt to bring a server up, from nothing to its first listing.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures::future::OptionFuture;
use rmcp::{
    RoleClient, ServiceError,
    model::SubscriptionFilter,
    service::{RunningService, Subscription},
};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::context::Context;
use crate::{
    call::Link,
    catalog::{Listing, list},
    config::Transport,
    error::{
        StartError,
        StartErrorKind::{ProbeTimedOut, Transient, Unresponsive},
    },
    transport::{self, Client, Connected, Process, ProtocolEra, SendQueue},
};

/// How long a server may take to acknowledge a subscription before we go on without one.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that is up.
pub(crate) struct StartedServer {
    pub(crate) link: Arc<Link>,
    pub(crate) listing: Listing,
    pub(crate) subscription: SubscriptionState,
    pub(crate) service: RunningService<RoleClient, Client>,
    pub(crate) process: Option<Process>,
}

/// Goes by what is `known`, and leaves there what the next attempt should go by.
pub(crate) async fn start_server(
    context: &Context,
    known_era: &mut ProtocolEra,
    deadline: Instant,
) -> Result<StartedServer, StartError> {
    let (mut era, mut process) = (std::mem::take(known_era), None);
    let attempt = async {
        let mut seemed_unresponsive = false;
        let connected = loop {
            let error = match connect(context, era, &mut process).await {
                Ok(connected) => break connected,
                Err(error) => error,
            };
            era = match (era, error.kind) {
                // Some older servers answer the probe by exiting or with an HTTP error, or go deaf.
                (ProtocolEra::Unknown, Transient)
                | (ProtocolEra::Unknown | ProtocolEra::Unconfirmed, Unresponsive) => {
                    ProtocolEra::Legacy
                }
                // It was slow, and exited when `initialize` followed the probe. Both kinds can do that.
                (ProtocolEra::Unknown, ProbeTimedOut) => ProtocolEra::Unconfirmed,
                // Behind a relay that reads at once, as `docker run` does, a slow newer one seems deaf.
                (ProtocolEra::Legacy, Transient) if seemed_unresponsive => ProtocolEra::Modern,
                _ => return Err(error),
            };
            seemed_unresponsive |= error.kind == Unresponsive;
            // If time runs out, the next attempt need not learn this again.
            *known_era = if seemed_unresponsive || era == ProtocolEra::Unconfirmed {
                era
            } else {
                ProtocolEra::Unknown
            };
        };
        finish_start(context, connected).await
    };
    let mut error = match timeout_at(deadline, attempt).await {
        Ok(Ok(started_server)) => {
            *known_era = if started_server.link.is_modern() {
                ProtocolEra::Modern
            } else {
                ProtocolEra::Legacy
            };
            return Ok(StartedServer { process, ..started_server });
        }
        Ok(Err(error)) => error,
        Err(_) => {
            let limit = context.config().startup_timeout;
            StartError::transient(format!("it did not start within {limit:?}"))
        }
    };
    if let Some(process) = process {
        error.reason = format!("{}; {}", error.reason, process.stop(Process::SHORT_GRACE).await);
    }
    Err(error)
}

async fn connect(
    context: &Context,
    era: ProtocolEra,
    process: &mut Option<Process>,
) -> Result<Connected, StartError> {
    if matches!(context.config().transport, Transport::Stdio(_))
        && !context.is_still_configured().await
    {
        return Err(StartError::permanent("it is no longer configured"));
    }
    // The last one may still hold a port or a lock.
    OptionFuture::from(process.take().map(|last| last.stop(Duration::ZERO))).await;
    transport::connect(context.config(), &context.tasks, era, process).await
}

async fn finish_start(
    context: &Context,
    connected: Connected,
) -> Result<StartedServer, StartError> {
    let Connected { service, freshness, is_ordered } = connected;
    let info = service.peer_info().ok_or(StartError::transient("it did not say what it is"))?;
    let supports_notifications =
        info.capabilities.tools.as_ref().is_some_and(|it| it.list_changed == Some(true));
    let link = Arc::new(Link {
        name: context.definition.name.clone(),
        config: context.definition.config.clone(),
        elicitor: context.elicitor.clone(),
        peer: service.peer().clone(),
        in_flight: service.service().in_flight.clone(),
        announces_changes: (supports_notifications && info.protocol_version.has_initialize())
            .into(),
        was_used: false.into(),
        cancellations: TaskTracker::new(),
        send_queue: SendQueue::new(is_ordered),
        info,
        freshness,
        is_ordered,
    });
    // Listening comes before listing, or a change between the two would go unseen.
    let subscription = if supports_notifications && link.is_modern() {
        listen(&link).await
    } else {
        SubscriptionState::Unsupported
    };
    let listing = list(&link).await.map_err(|error| error.into_start_error())?;
    Ok(StartedServer { link, listing, subscription, service, process: None })
}

/// The state of the subscription through which a 2026-07-28 server announces changes.
pub(crate) enum SubscriptionState {
    Active(Box<Subscription>),
    /// The request failed, and is worth repeating.
    Retry,
    /// The server has none to give.
    Unsupported,
}

pub(crate) async fn listen(link: &Link) -> SubscriptionState {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    let limit = SUBSCRIBE_TIMEOUT.min(link.config.startup_timeout / 3);
    match timeout(limit, link.peer.listen(filter)).await {
        Ok(Ok(granted)) if granted.acknowledged().tools_list_changed == Some(true) => {
            link.announces_changes.store(true, SeqCst);
            SubscriptionState::Active(Box::new(granted))
        }
        Ok(Ok(_) | Err(ServiceError::McpError(_))) => SubscriptionState::Unsupported,
        _ => SubscriptionState::Retry,
    }
}
