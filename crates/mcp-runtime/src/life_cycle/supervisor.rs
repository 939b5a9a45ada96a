//! One server's life cycle: connect, wait for the loss, connect again.

use std::time::Duration;

use backon::ExponentialBackoff;
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{
    connection_task::{ConnectionTask, LONGEST_PAUSE, STEADY, pauses},
    context::Context,
    server::ServerState,
    start::connect,
};
use crate::{
    error::{StartError, StartErrorKind},
    transport::Era,
};

/// An attempt that fails within this time is cheap to repeat.
const BRIEF: Duration = Duration::from_secs(1);

/// Keeps the server connected until this future is dropped.
pub(crate) async fn supervise(context: Context) {
    let timeout = context.config().startup_timeout;
    let mut outage = Outage::begin(timeout, context.config().first_start_patience);
    let (mut era, mut has_run) = (Era::Unknown, false);
    loop {
        let began = Instant::now();
        let error = match connect(&context, &mut era, outage.attempt_deadline()).await {
            Err(error) => error,
            Ok(opened) => {
                let started = Instant::now();
                let ending = ConnectionTask::spawn(&context, opened).lost().await;
                let in_a_loop = has_run && !ending.was_used() && started.elapsed() < STEADY;
                has_run = true;
                context.update(|server| {
                    server.state = ServerState::Starting;
                    server.grace = (!in_a_loop).then(|| Instant::now() + context.grace);
                });
                let reason = ending.reason().await;
                if !in_a_loop {
                    context.update(|server| {
                        server.last_error = Some(context.config().redacted(reason))
                    });
                    outage = Outage::begin(timeout, timeout);
                    continue;
                }
                StartError::passing(reason)
            }
        };
        let pause = outage.next_pause();
        report(&context, error, outage.is_hopeless_after(pause), began.elapsed() < BRIEF);
        tokio::select! {
            () = sleep(pause) => {}
            () = context.definition.retry_now.notified() => {}
        }
    }
}

fn report(context: &Context, error: StartError, out_of_time: bool, was_brief: bool) {
    context.update(|server| {
        server.state = match error.kind {
            StartErrorKind::NeedsLogin => ServerState::NeedsLogin,
            _ => ServerState::Failed,
        };
        // A binding that came during this attempt may follow a fix, such as a login, that the
        // attempt was too early for. It gets another, unless that would double a long wait.
        let retry_now = &context.definition.retry_now;
        let is_owed = was_brief && retry_now.notified().now_or_never().is_some();
        if is_owed {
            retry_now.notify_one();
        }
        server.given_up = !is_owed && (out_of_time || error.kind != StartErrorKind::Passing);
        server.grace = None;
        server.last_error = Some(context.config().redacted(error.reason));
    });
}

/// A stretch of time in which the server is not steadily up.
struct Outage {
    since: Instant,
    timeout: Duration,
    /// For how long failed attempts are no reason to give up.
    patience: Duration,
    pauses: ExponentialBackoff,
}

impl Outage {
    fn begin(timeout: Duration, patience: Duration) -> Self {
        Self { since: Instant::now(), timeout, patience, pauses: pauses() }
    }

    /// Bindings wait no longer than the time-out. Attempts after that get a whole one each.
    fn attempt_deadline(&self) -> Instant {
        let waited_for = self.since.elapsed() < self.patience.min(self.timeout);
        (if waited_for { self.since } else { Instant::now() }) + self.timeout
    }

    fn next_pause(&mut self) -> Duration {
        let pause = self.pauses.next().unwrap_or(LONGEST_PAUSE);
        // While a binding may be waiting, the pauses stay short enough for several attempts.
        if self.since.elapsed() < self.patience { pause.min(self.timeout / 8) } else { pause }
    }

    fn is_hopeless_after(&self, pause: Duration) -> bool {
        self.since.elapsed() + 2 * pause >= self.patience.min(self.timeout)
    }
}
