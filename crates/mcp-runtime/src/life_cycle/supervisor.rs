//! Keeps one server running, by connecting again whenever its connection is lost.

use std::time::Duration;

use backon::ExponentialBackoff;
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{
    connection_task::{ConnectionTask, MAX_RETRY_DELAY, STABLE_UPTIME, backoff},
    context::Context,
    server::ServerState,
    start::start_server,
};
use crate::{
    error::{StartError, StartErrorKind},
    transport::ProtocolEra,
};

/// An attempt that fails within this time is cheap to repeat.
const QUICK_FAILURE: Duration = Duration::from_secs(1);

/// Keeps the server connected until this future is dropped.
pub(crate) async fn supervise(context: Context) {
    let timeout = context.config().startup_timeout;
    let mut outage = Outage::begin(timeout, context.config().first_start_retry_window);
    let mut era = ProtocolEra::Unknown;
    let mut has_run = false;
    loop {
        let began = Instant::now();
        let error = match start_server(&context, &mut era, outage.attempt_deadline()).await {
            Err(error) => error,
            Ok(started_server) => {
                let started = Instant::now();
                let monitor =
                    ConnectionTask::spawn(&context, started_server).wait_until_lost().await;
                let is_crash_loop =
                    has_run && !monitor.was_used() && started.elapsed() < STABLE_UPTIME;
                has_run = true;
                context.update(|server| {
                    server.state = ServerState::Starting;
                    server.grace = (!is_crash_loop).then(|| Instant::now() + context.grace);
                });
                let reason = monitor.reason().await;
                if !is_crash_loop {
                    context.update(|server| {
                        server.last_error = Some(context.config().redacted(reason))
                    });
                    outage = Outage::begin(timeout, timeout);
                    continue;
                }
                StartError::transient(reason)
            }
        };
        let delay = outage.next_delay();
        publish_failure(
            &context,
            error,
            outage.is_out_of_time_after(delay),
            began.elapsed() < QUICK_FAILURE,
        );
        tokio::select! {
            () = sleep(delay) => {}
            () = context.definition.retry_now.notified() => {}
        }
    }
}

fn publish_failure(context: &Context, error: StartError, out_of_time: bool, was_quick: bool) {
    context.update(|server| {
        server.state = match error.kind {
            StartErrorKind::NeedsLogin => ServerState::NeedsLogin,
            _ => ServerState::Failed,
        };
        // A binding that arrived during this attempt may follow a fix, such as a login, that came
        // too late for the attempt. The binding gets another attempt, unless that would double a
        // long wait.
        let retry_now = &context.definition.retry_now;
        let must_retry = was_quick && retry_now.notified().now_or_never().is_some();
        if must_retry {
            retry_now.notify_one();
        }
        server.has_given_up =
            !must_retry && (out_of_time || error.kind != StartErrorKind::Transient);
        server.grace = None;
        server.last_error = Some(context.config().redacted(error.reason));
    });
}

/// A period in which the server is not running reliably.
struct Outage {
    since: Instant,
    timeout: Duration,
    /// How long attempts may keep failing before bindings stop waiting.
    retry_window: Duration,
    backoff: ExponentialBackoff,
}

impl Outage {
    fn begin(timeout: Duration, retry_window: Duration) -> Self {
        Self { since: Instant::now(), timeout, retry_window, backoff: backoff() }
    }

    /// Returns the deadline for the next attempt. The attempts that bindings wait for share one
    /// timeout, and each later attempt gets its own.
    fn attempt_deadline(&self) -> Instant {
        let is_awaited = self.since.elapsed() < self.retry_window.min(self.timeout);
        let start = if is_awaited { self.since } else { Instant::now() };
        start + self.timeout
    }

    fn next_delay(&mut self) -> Duration {
        let delay = self.backoff.next().unwrap_or(MAX_RETRY_DELAY);
        // While a binding may be waiting, the delays stay short enough to allow several attempts.
        if self.since.elapsed() < self.retry_window { delay.min(self.timeout / 8) } else { delay }
    }

    /// Returns whether too little time would remain after `delay` for bindings to keep waiting.
    fn is_out_of_time_after(&self, delay: Duration) -> bool {
        self.since.elapsed() + 2 * delay >= self.retry_window.min(self.timeout)
    }
}
