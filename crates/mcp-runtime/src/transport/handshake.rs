//! Agrees on a protocol version over a transport that is open.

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

/// How long a server may stay silent on the probe before `initialize` follows it.
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What is known of a server's protocol before we connect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ProtocolEra {
    /// Probe for 2026-07-28, and fall back on `initialize`.
    #[default]
    Unknown,
    /// Go straight to `initialize`.
    Legacy,
    /// Wait for the answer to the probe, however long it takes.
    Modern,
    /// The same, but only until the server has read it and stays silent.
    Unconfirmed,
}

pub(crate) struct Connected {
    pub(crate) service: RunningService<RoleClient, Client>,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) is_ordered: bool,
}

/// A `probe` is given where all messages share one stream.
pub(crate) async fn handshake<T: Transport<RoleClient> + 'static>(
    transport: T,
    era: ProtocolEra,
    freshness: Arc<Freshness>,
    probe: Option<Probe>,
) -> Result<Connected, Box<ClientInitializeError>> {
    let (is_ordered, probe) = (probe.is_some(), probe.unwrap_or_default());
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

/// Our side of the protocol.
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
        let about = match context.extensions.get() {
            Some(InboundStreamOrigin::OutboundRequest(id)) => Some(id),
            _ => None,
        };
        let (reply, answer) = oneshot::channel();
        // With no owner, or a busy one, `reply` is dropped, which declines.
        let _ = self
            .in_flight
            .question_recipient(about)
            .and_then(|owner| owner.try_send((params.into(), reply)).ok());
        let answer = context.ct.run_until_cancelled(answer).await;
        Ok(answer.and_then(Result::ok).unwrap_or_else(declined))
    }
}

pub(crate) fn declined() -> ElicitResult {
    ElicitResult::new(ElicitationAction::Decline)
}
