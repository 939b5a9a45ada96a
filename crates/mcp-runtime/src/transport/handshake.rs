//! Negotiates a protocol version over an open transport.
//!
//! A modern server (2026-07-28) responds to a `server/discover` request, which is called the probe
//! here. A legacy server (any earlier version) needs `initialize` instead.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
        ElicitationCapability, FormElicitationCapability, Implementation, ProtocolVersion,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, InboundStreamOrigin,
        RequestContext, RunningService,
    },
    transport::Transport,
};
use tokio::{
    sync::{Mutex, oneshot},
    time::Instant,
};

use super::{
    freshness::Freshness,
    in_flight::InFlightCalls,
    observed::{ObservedTransport, Probe},
    request_error,
};
use crate::{
    config::ServerConfig,
    error::{StartError, truncate_message},
};

/// How long to wait for a response to the probe before sending `initialize`.
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What is known about a server's protocol version before the handshake.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ProtocolEra {
    /// Nothing is known. The client sends the probe, and falls back to `initialize`.
    #[default]
    Unknown,
    /// The client sends `initialize` without a probe.
    Legacy,
    /// The client waits for the response to the probe, however long that takes.
    Modern,
    /// The server may be a modern one that starts slowly. The client waits for the response to the
    /// probe, unless the server has read the probe and stays silent.
    Unconfirmed,
}

/// A connection whose handshake has succeeded.
pub(crate) struct Connected {
    pub(crate) service: RunningService<RoleClient, Client>,
    pub(crate) freshness: Arc<Freshness>,
    /// Whether all messages share one stream, and so arrive in order.
    pub(crate) is_ordered: bool,
}

/// Performs the handshake that suits `era`. `probe` is set only if all messages share one stream.
pub(crate) async fn handshake<T: Transport<RoleClient> + 'static>(
    transport: T,
    era: ProtocolEra,
    freshness: Arc<Freshness>,
    probe: Option<Probe>,
) -> Result<Connected, Box<ClientInitializeError>> {
    let is_ordered = probe.is_some();
    let probe = probe.unwrap_or_default();
    let transport = Arc::new(Mutex::new(transport));
    let attempt = async |mode, probe| {
        let in_flight = Arc::<InFlightCalls>::default();
        let inner = transport.clone().lock_owned().await;
        let observed = ObservedTransport {
            inner,
            freshness: freshness.clone(),
            in_flight: in_flight.clone(),
            probe,
        };
        Client { in_flight }.serve_with_lifecycle(observed, mode).await.map_err(Box::new)
    };

    let modern = || vec![ProtocolVersion::V_2026_07_28];
    let mode = match era {
        ProtocolEra::Legacy => ClientLifecycleMode::Initialize,
        ProtocolEra::Modern | ProtocolEra::Unconfirmed => {
            ClientLifecycleMode::Discover { preferred_versions: modern() }
        }
        ProtocolEra::Unknown => {
            ClientLifecycleMode::Auto { preferred_versions: modern(), legacy_version: None }
        }
    };
    let expired = probe.expired.clone();
    let mut service = attempt(mode, probe).await;
    if service.is_err() && expired.load(SeqCst) {
        let mode = ClientLifecycleMode::Discover { preferred_versions: modern() };
        service = attempt(mode, Probe::until(Some(Instant::now() + PROBE_TIMEOUT))).await;
    }
    Ok(Connected { service: service?, freshness, is_ordered })
}

/// Converts a failed handshake into an error for the user.
pub(crate) fn to_start_error(config: &ServerConfig, error: &ClientInitializeError) -> StartError {
    StartError::transient(match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
            return to_start_error(config, fallback);
        }
        ClientInitializeError::TransportError { error, .. } => {
            return request_error::classify_transport(config, error).into();
        }
        ClientInitializeError::ConnectionClosed(_) => "it closed the connection".to_owned(),
        ClientInitializeError::JsonRpcError(error) => {
            format!("it refused the handshake: {}", truncate_message(&error.message))
        }
        other => truncate_message(&other.to_string()),
    })
}

/// Handles the requests that a server sends to the client.
pub(crate) struct Client {
    pub(crate) in_flight: Arc<InFlightCalls>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(FormElicitationCapability::default()));
        ClientConfig::new(capabilities, Implementation::new("turnstep", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let request_id = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(id)) => Some(id),
            _ => None,
        };
        let (reply, answer) = oneshot::channel();
        // If there is no recipient or its queue is full, `reply` is dropped, which declines the
        // question.
        let question = (Box::new(params), reply);
        match self.in_flight.question_recipient(request_id) {
            Some(recipient) => drop(recipient.try_send(question)),
            None => drop(question),
        }
        let answer = context.ct.run_until_cancelled(answer).await;
        Ok(answer.and_then(Result::ok).unwrap_or_else(declined))
    }
}

pub(crate) fn declined() -> ElicitResult {
    ElicitResult::new(ElicitationAction::Decline)
}
