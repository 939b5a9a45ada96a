//! Carries messages to and from one server, and counts its notices where they are read.

mod callers;
pub(crate) mod fault;
mod freshness;
#[cfg(feature = "http")]
mod http;
mod json_repair;
mod lines;
mod negotiate;
mod observed;
mod send_queue;
mod stdio;
pub(crate) mod task_support;
mod unread;

use std::sync::{Arc, atomic::Ordering::SeqCst};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

pub(crate) use self::{
    callers::{Caller, Callers},
    freshness::{Fingerprint, Freshness, Latest, Patience},
    negotiate::{Client, Dialed, Era, declined},
    send_queue::{SendPermit, SendQueue},
    stdio::Process,
};
use self::{
    lines::Lines,
    negotiate::{PROBE_PATIENCE, agree, explain},
    observed::Probe,
    stdio::deaf::InputMonitor,
    unread::Incoming,
};
use crate::{
    config::{ServerConfig, Transport},
    error::{StartError, StartErrorKind},
    sync::Tasks,
};

/// A child that is started goes into `process`, where the caller can ask it what went wrong.
pub(crate) async fn dial(
    config: &ServerConfig,
    tasks: &Tasks,
    era: Era,
    process: &mut Option<Process>,
) -> Result<Dialed, StartError> {
    match &config.transport {
        Transport::Stdio(stdio) => {
            let (child, output, input) = Process::spawn(stdio, &tasks.tracker)?;
            *process = Some(child);
            over_streams(config, output, InputMonitor::attach(input), era).await
        }
        #[cfg(feature = "http")]
        Transport::Http(http) => http::dial(config, http, tasks, era).await,
        #[cfg(feature = "testing")]
        Transport::InProcess(server) => {
            let (output, input, is_readable) = server.accept();
            over_streams(
                config,
                unread::Unread::of(output, is_readable),
                (InputMonitor::default(), input),
                era,
            )
            .await
        }
    }
}

async fn over_streams(
    config: &ServerConfig,
    (unread, output): Incoming<impl AsyncRead + Send + Unpin + 'static>,
    (mut monitor, input): (InputMonitor, impl AsyncWrite + Send + Unpin + 'static),
    era: Era,
) -> Result<Dialed, StartError> {
    let transport = Lines::new(output, input);
    let patience = PROBE_PATIENCE.min(config.startup_timeout / 3);
    let probe = Probe::until((era == Era::Unknown).then(|| Instant::now() + patience));
    let (expired, is_silent) = (probe.expired.clone(), probe.is_silent.clone());
    is_silent.store(era == Era::Doubted, SeqCst);
    let freshness = Arc::new(Freshness::new(unread));
    let agreed = tokio::select! {
        agreed = agree(transport, era, freshness, Some(probe)) => agreed,
        () = monitor.goes_deaf(&is_silent, patience / 2) => {
            return Err(StartError { kind: StartErrorKind::Deaf, reason: "it gave no answer".to_owned() });
        }
    };
    agreed.map_err(|error| {
        let error = explain(config, &error);
        let kind = match expired.load(SeqCst) {
            true if monitor.has_read_in_time && is_silent.load(SeqCst) => StartErrorKind::Deaf,
            true => StartErrorKind::Rushed,
            // An older one may exit on the probe, however long it took to read it.
            false if is_silent.load(SeqCst) => StartErrorKind::Deaf,
            false => error.kind,
        };
        StartError { kind, ..error }
    })
}
