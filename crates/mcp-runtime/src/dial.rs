//! Opens a transport and agrees on a protocol version over it.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::{
        ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationCapability,
        FormElicitationCapability, Implementation, ProtocolVersion,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, InboundStreamOrigin,
        RequestContext, RunningService,
    },
    transport::Transport,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Mutex, oneshot},
    time::Instant,
};

use crate::{
    backlog::Incoming,
    callers::Callers,
    config,
    elicitation::declined,
    error::{Fault, StartError, StartErrorKind, clip},
    freshness::Freshness,
    handshake::Era,
    lines::Lines,
    observed::{Observed, Probe},
    runtime::Slot,
    stdio::Process,
};

/// How long a server may stay silent on the probe before `initialize` follows it.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Dialed {
    pub(crate) service: RunningService<RoleClient, Client>,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) ordered: bool,
}

/// A child that is started goes into `process`, where the caller can ask it what went wrong.
pub(crate) async fn dial(
    slot: &Slot,
    era: Era,
    process: &mut Option<Process>,
) -> Result<Dialed, StartError> {
    match &slot.config().transport {
        config::Transport::Stdio(_) if !slot.is_still_wanted() => {
            Err(StartError::lasting("it is no longer configured"))
        }
        config::Transport::Stdio(stdio) => {
            let (child, output, input) = Process::spawn(stdio, &slot.tasks.tracker)?;
            *process = Some(child);
            over_streams(slot, output, input, era).await
        }
        #[cfg(feature = "http")]
        config::Transport::Http(http) => crate::http::dial(slot, http, era).await,
        #[cfg(feature = "testing")]
        config::Transport::InProcess(server) => {
            let (output, input) = server.accept();
            over_streams(slot, output, input, era).await
        }
    }
}

async fn over_streams(
    slot: &Slot,
    (backlog, output): Incoming<impl AsyncRead + Send + Unpin + 'static>,
    input: impl AsyncWrite + Send + Unpin + 'static,
    era: Era,
) -> Result<Dialed, StartError> {
    let transport = Lines::new(output, input);
    let patience = PROBE_PATIENCE.min(slot.config().startup_timeout / 3);
    let probe = Probe::until((era == Era::Unknown).then(|| Instant::now() + patience));
    let expired = probe.expired.clone();
    let freshness = Arc::new(Freshness::new(backlog));
    agree(transport, era, freshness, Some(probe)).await.map_err(|error| {
        let error = explain(slot, &error);
        let kind = if expired.load(SeqCst) { StartErrorKind::Rushed } else { error.kind };
        StartError { kind, ..error }
    })
}

/// A `probe` is given where all messages share one stream.
pub(crate) async fn agree<T: Transport<RoleClient> + 'static>(
    transport: T,
    era: Era,
    freshness: Arc<Freshness>,
    probe: Option<Probe>,
) -> Result<Dialed, Box<ClientInitializeError>> {
    let (ordered, probe) = (probe.is_some(), probe.unwrap_or_default());
    let transport = Arc::new(Mutex::new(transport));
    let attempt = async |mode, probe| {
        let callers = Arc::<Callers>::default();
        let inner = transport.clone().lock_owned().await;
        let observed =
            Observed { inner, freshness: freshness.clone(), callers: callers.clone(), probe };
        Client { callers }.serve_with_lifecycle(observed, mode).await.map_err(Box::new)
    };

    let modern = || vec![ProtocolVersion::V_2026_07_28];
    let mode = match era {
        Era::Legacy => ClientLifecycleMode::Initialize,
        Era::Modern => ClientLifecycleMode::Discover { preferred_versions: modern() },
        Era::Unknown => {
            ClientLifecycleMode::Auto { preferred_versions: modern(), legacy_version: None }
        }
    };
    let expired = probe.expired.clone();
    let mut service = attempt(mode, probe).await;
    if service.is_err() && expired.load(SeqCst) {
        let mode = ClientLifecycleMode::Discover { preferred_versions: modern() };
        service = attempt(mode, Probe::until(Some(Instant::now() + PROBE_PATIENCE))).await;
    }
    Ok(Dialed { service: service?, freshness, ordered })
}

pub(crate) fn explain(slot: &Slot, error: &ClientInitializeError) -> StartError {
    StartError::passing(match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
            return explain(slot, fallback);
        }
        ClientInitializeError::TransportError { error, .. } => {
            return Fault::of_transport(slot, error).into();
        }
        ClientInitializeError::ConnectionClosed(_) => "it closed the connection".to_owned(),
        ClientInitializeError::JsonRpcError(error) => {
            format!("it refused the handshake: {}", clip(&error.message))
        }
        other => clip(&other.to_string()),
    })
}

/// Our side of the protocol.
pub(crate) struct Client {
    pub(crate) callers: Arc<Callers>,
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
        let _ =
            self.callers.owner(about).and_then(|owner| owner.try_send((params.into(), reply)).ok());
        let answer = context.ct.run_until_cancelled(answer).await;
        Ok(answer.and_then(Result::ok).unwrap_or_else(declined))
    }
}
