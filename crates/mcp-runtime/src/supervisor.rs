//! One server's life cycle: connect, wait for the loss, connect again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use crate::{
    ServerState,
    error::{StartError, StartErrorKind},
    handshake::{Era, connect},
    keeper::Keeper,
    runtime::Slot,
};

/// A connection that ends sooner than this, unused, counts as a failed start.
pub(crate) const STEADY: Duration = Duration::from_secs(5);

/// An attempt that fails within this time is cheap to repeat.
const BRIEF: Duration = Duration::from_secs(1);

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Keeps the server connected until this future is dropped.
pub(crate) async fn supervise(slot: Slot) {
    let timeout = slot.config().startup_timeout;
    let mut outage = Outage::begin(timeout, slot.config().first_start_patience);
    let (mut era, mut has_run) = (Era::Unknown, false);
    loop {
        let began = Instant::now();
        let error = match connect(&slot, &mut era, outage.attempt_deadline()).await {
            Err(error) => error,
            Ok(opened) => {
                let started = Instant::now();
                let ending = Keeper::spawn(&slot, opened).lost().await;
                let in_a_loop = has_run && !ending.was_used() && started.elapsed() < STEADY;
                has_run = true;
                slot.update(|server| {
                    server.state = ServerState::Starting;
                    server.grace = (!in_a_loop).then(|| Instant::now() + slot.grace);
                });
                let reason = ending.reason().await;
                if !in_a_loop {
                    slot.update(|server| server.last_error = Some(slot.redacted(reason)));
                    outage = Outage::begin(timeout, timeout);
                    continue;
                }
                StartError::passing(reason)
            }
        };
        let pause = outage.next_pause();
        report(&slot, error, outage.is_hopeless_after(pause), began.elapsed() < BRIEF);
        tokio::select! {
            () = sleep(pause) => {}
            () = slot.definition.retry_now.notified() => {}
        }
    }
}

fn report(slot: &Slot, error: StartError, out_of_time: bool, was_brief: bool) {
    slot.update(|server| {
        server.state = match error.kind {
            StartErrorKind::NeedsLogin => ServerState::NeedsLogin,
            _ => ServerState::Failed,
        };
        // A binding that came during this attempt may follow a mend, such as a login, that the
        // attempt was too early for. It gets another, unless that would double a long wait.
        let retry_now = &slot.definition.retry_now;
        let is_owed = was_brief && retry_now.notified().now_or_never().is_some();
        if is_owed {
            retry_now.notify_one();
        }
        server.given_up = !is_owed && (out_of_time || error.kind != StartErrorKind::Passing);
        server.grace = None;
        server.last_error = Some(slot.redacted(error.reason));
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

/// Pauses that double from 100 ms up to a cap, without end.
pub(crate) fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .build()
}
