//! Makes one attempt to start a server, up to and including its first listing.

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

/// How long to wait for a subscription to be acknowledged before continuing without one.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that has completed its handshake and its first listing.
pub(crate) struct StartedServer {
    pub(crate) link: Arc<Link>,
    pub(crate) listing: Listing,
    pub(crate) subscription: SubscriptionState,
    pub(crate) service: RunningService<RoleClient, Client>,
    pub(crate) process: Option<Process>,
}

/// Starts the server, and tries other handshakes if the first one fails. `known_era` holds what
/// earlier attempts learned about the protocol version, and is updated for the next attempt.
pub(crate) async fn start_server(
    context: &Context,
    known_era: &mut ProtocolEra,
    deadline: Instant,
) -> Result<StartedServer, StartError> {
    let mut era = std::mem::take(known_era);
    let mut process = None;
    let attempt = async {
        let mut seemed_unresponsive = false;
        let connected = loop {
            let error = match connect(context, era, &mut process).await {
                Ok(connected) => break connected,
                Err(error) => error,
            };
            era = match (era, error.kind) {
                // Some legacy servers exit on the probe, respond with an HTTP error, or stop
                // responding.
                (ProtocolEra::Unknown, Transient)
                | (ProtocolEra::Unknown | ProtocolEra::Unconfirmed, Unresponsive) => {
                    ProtocolEra::Legacy
                }
                // The server was slow, and exited when `initialize` followed the probe. That
                // happens in both eras.
                (ProtocolEra::Unknown, ProbeTimedOut) => ProtocolEra::Unconfirmed,
                // A slow modern server looks unresponsive behind a relay that reads immediately, as
                // `docker run` does.
                (ProtocolEra::Legacy, Transient) if seemed_unresponsive => ProtocolEra::Modern,
                _ => return Err(error),
            };
            seemed_unresponsive |= error.kind == Unresponsive;
            // If this attempt times out, the next one does not have to learn this again.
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
    // The previous process may still hold a port or a lock.
    if let Some(previous) = process.take() {
        previous.stop(Duration::ZERO).await;
    }
    transport::connect(context.config(), &context.tasks, era, process).await
}

/// Subscribes to changes, and fetches the first listing.
async fn finish_start(
    context: &Context,
    connected: Connected,
) -> Result<StartedServer, StartError> {
    let Connected { service, freshness, is_ordered } = connected;
    let info =
        service.peer_info().ok_or(StartError::transient("it did not report its capabilities"))?;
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
    // The subscription must come first, or a change between it and the listing would be missed.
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
    /// The request failed, and should be repeated.
    Retry,
    /// The server does not offer a subscription.
    Unsupported,
}

/// Subscribes to changes in the server's tools.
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
