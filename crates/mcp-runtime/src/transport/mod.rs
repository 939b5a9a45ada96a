//! Carries messages to and from one server, and counts its change notifications as they are read.

mod freshness;
mod handshake;
#[cfg(feature = "http")]
mod http;
mod in_flight;
pub(crate) mod json;
mod lines;
mod observed;
pub(crate) mod request_error;
mod send_queue;
mod stdio;
mod unread;

use std::sync::{Arc, atomic::Ordering::SeqCst};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

pub(crate) use self::{
    freshness::{Fingerprint, Freshness, LastListing, ListingLimit},
    handshake::{Client, Connected, ProtocolEra, declined},
    in_flight::{InFlightCall, InFlightCalls},
    send_queue::{SendPermit, SendQueue},
    stdio::Process,
};
use self::{
    handshake::{PROBE_TIMEOUT, handshake, to_start_error},
    lines::LineTransport,
    observed::Probe,
    stdio::input_monitor::InputMonitor,
    unread::Incoming,
};
use crate::{
    config::{ServerConfig, Transport},
    error::{StartError, StartErrorKind},
    sync::Tasks,
};

/// Connects to the server and performs the handshake. A child process is stored in `process` as
/// soon as it is spawned, so that the caller can report its exit status after a failure.
pub(crate) async fn connect(
    config: &ServerConfig,
    tasks: &Tasks,
    era: ProtocolEra,
    process: &mut Option<Process>,
) -> Result<Connected, StartError> {
    match &config.transport {
        Transport::Stdio(stdio) => {
            let (child, output, input) = Process::spawn(stdio, &tasks.tracker)?;
            *process = Some(child);
            connect_streams(config, output, InputMonitor::attach(input), era).await
        }
        #[cfg(feature = "http")]
        Transport::Http(http) => http::connect(config, http, tasks, era).await,
        #[cfg(feature = "testing")]
        Transport::InProcess(server) => {
            let (output, input, is_readable) = server.accept();
            connect_streams(
                config,
                unread::UnreadOutput::track(output, is_readable),
                (InputMonitor::default(), input),
                era,
            )
            .await
        }
    }
}

/// Performs the handshake over the output and input of a stdio or in-process server.
async fn connect_streams(
    config: &ServerConfig,
    (unread, output): Incoming<impl AsyncRead + Send + Unpin + 'static>,
    (mut monitor, input): (InputMonitor, impl AsyncWrite + Send + Unpin + 'static),
    era: ProtocolEra,
) -> Result<Connected, StartError> {
    let transport = LineTransport::new(output, input, config.max_message_bytes);
    let probe_timeout = PROBE_TIMEOUT.min(config.startup_timeout / 3);
    let probe = Probe::until((era == ProtocolEra::Unknown).then(|| Instant::now() + probe_timeout));
    let (expired, is_silent) = (probe.expired.clone(), probe.is_silent.clone());
    is_silent.store(era == ProtocolEra::Unconfirmed, SeqCst);
    let freshness = Arc::new(Freshness::new(unread));
    let result = tokio::select! {
        result = handshake(transport, era, freshness, Some(probe)) => result,
        () = monitor.wait_until_unresponsive(&is_silent, probe_timeout / 2) => {
            let reason = "it did not respond".to_owned();
            return Err(StartError { kind: StartErrorKind::Unresponsive, reason });
        }
    };
    result.map_err(|error| {
        let error = to_start_error(config, &error);
        let kind = match (expired.load(SeqCst), is_silent.load(SeqCst)) {
            (true, true) if monitor.has_read_in_time => StartErrorKind::Unresponsive,
            (true, _) => StartErrorKind::ProbeTimedOut,
            // A legacy server may exit on the probe, however long it took to read it.
            (false, true) => StartErrorKind::Unresponsive,
            (false, false) => error.kind,
        };
        StartError { kind, ..error }
    })
}
