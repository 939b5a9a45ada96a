//! What the workflow asks of a worker. Their errors go into Temporal, so they hold no session's text.

#![allow(unreachable_pub, reason = "Temporal's macros make their items public")]

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::time::sleep;
use tracing::{Instrument, info_span};
use turnstep::CancellationToken;

use super::{Shared, serve::Stopped};
use crate::{inbox::Inbox, workflow::Job};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
const MOST_RUNS: usize = 1_000;

pub struct Activities {
    shared: Arc<Shared>,
    runs: AtomicUsize,
    /// It is cancelled once the SDK's worker that has these should take no more.
    pub(super) retired: CancellationToken,
}

#[activities]
impl Activities {
    /// Says whether the request has been served, or this worker is unfit for it.
    #[activity(name = "turnstep_serve")]
    pub async fn serve(
        self: Arc<Self>,
        ctx: ActivityContext,
        job: Job,
    ) -> Result<bool, ActivityError> {
        self.count_a_run();
        let stop = self.shared.stop.child_token();
        let span = info_span!("request", session = job.session, key = job.key);
        let mut serving = std::pin::pin!(self.shared.serve(&job, &stop).instrument(span.clone()));
        let stopped = loop {
            tokio::select! {
                served = &mut serving => match served {
                    Ok(()) => return Ok(true),
                    Err(stopped) => break stopped,
                },
                // Temporal has given up on this run, or is away. Either way it will start another.
                () = ctx.cancelled(), if !stop.is_cancelled() => stop.cancel(),
                () = sleep(HEARTBEAT) => ctx.record_heartbeat(()).await?,
            }
        };
        match &stopped {
            Stopped::HandedOver => tracing::info!(parent: &span, "{stopped}"),
            _ => tracing::warn!(parent: &span, "{}", turnstep::in_full(&stopped).escape_debug()),
        }
        match stopped {
            Stopped::Unfit(_) if !job.is_last_offer => Ok(false),
            other => Err(std::io::Error::other(other.to_string()).into()),
        }
    }

    /// Says whether that could be done.
    #[activity(name = "turnstep_pass_on")]
    pub async fn pass_on(
        self: Arc<Self>,
        _ctx: ActivityContext,
        job: Job,
    ) -> Result<bool, ActivityError> {
        self.count_a_run();
        let store = self.shared.store.clone().patience(Duration::ZERO);
        Ok(Inbox(&store).pass_on(&job.session, &job.key).await.is_ok())
    }
}

impl Activities {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { retired: shared.stop.child_token(), shared, runs: AtomicUsize::new(0) }
    }

    fn count_a_run(&self) {
        if self.runs.fetch_add(1, Ordering::Relaxed) >= MOST_RUNS {
            self.retired.cancel();
        }
    }
}
