//! What the workflow asks of a worker. Their errors go into Temporal, so they hold no session's text.

#![allow(unreachable_pub, reason = "Temporal's macros make their items public")]

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::time::sleep;
use tracing::{Instrument, info_span};
use turnstep::CancellationToken;

use super::{
    Shared,
    serve::{Attempt, Stopped},
};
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
    #[activity(name = "turnstep_serve")]
    pub async fn serve(
        self: Arc<Self>,
        ctx: ActivityContext,
        job: Job,
    ) -> Result<(), ActivityError> {
        self.count_a_run();
        let (stop, span) =
            (self.shared.stop.child_token(), info_span!("request", job.session, job.key));
        let at = ctx.info().current_attempt_scheduled_time.unwrap_or(SystemTime::UNIX_EPOCH);
        let (shared, its_stop) = (self.shared.clone(), stop.clone());
        let attempt = async move {
            Attempt { shared: &shared, job: &job, at, stop: &its_stop }.serve().await
        };
        let mut serving = self.shared.runtime.spawn(attempt.instrument(span.clone()));
        let served = loop {
            tokio::select! {
                served = &mut serving => break served.unwrap_or(Err(Stopped::HandedOver)),
                // Either way it will start another attempt.
                () = ctx.cancelled(), if !stop.is_cancelled() => {
                    tracing::warn!(parent: &span, "Temporal is away, or has given this turn to another");
                    stop.cancel();
                }
                () = sleep(HEARTBEAT) => ctx.record_heartbeat(()).await?,
            }
        };
        let Err(stopped) = served else { return Ok(()) };
        match &stopped {
            Stopped::HandedOver => tracing::info!(parent: &span, "{stopped}"),
            _ => {
                tracing::warn!(parent: &span, "{}", turnstep_text::escape_controls(&turnstep_text::error_chain(&stopped)))
            }
        }
        Err(std::io::Error::other(stopped.to_string()).into())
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
        Ok(Inbox(&store).pass_on(&job).await.is_ok())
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
