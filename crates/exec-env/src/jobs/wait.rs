//! Waits for a job on behalf of a tool call.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use turn_core::{CallContext, Job, Progress};

use super::{ShellJob, Update};

/// How often a wait looks at its job, and reports new output as progress.
const TICK: Duration = Duration::from_millis(50);
/// A longer tick means that this process was suspended. That time is not counted, because the command
/// may have ended unnoticed, or may have been blocked because nobody read its output.
const MAX_TICK: Duration = Duration::from_millis(500);
/// How long a wait collects new output from a job that never goes quiet.
const MAX_COLLECTING: Duration = Duration::from_secs(5);
/// How long a steer waits for the command, which is often about to finish.
const STEER_DELAY: Duration = Duration::from_secs(1);
/// How long to wait for a stopped job to die. One that runs as another user cannot be killed.
const TIME_TO_DIE: Duration = Duration::from_secs(6);
/// The same once the turn is cancelled, when the user is waiting.
const TIME_TO_DIE_IF_CANCELLED: Duration = Duration::from_millis(200);

/// What to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// The command's exit, or the end of its background processes once that has been reported.
    Exit,
    /// The same, or new output.
    Output,
}

/// Why a wait is over.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WaitEnd {
    /// What was waited for has happened.
    Ready,
    TimeUp,
    /// The user has sent a steer, which the model receives only after this call.
    Steered,
    Cancelled,
}

impl WaitEnd {
    /// Returns whether the later calls of the reply would overtake work that they were meant to follow.
    pub(crate) fn leaves_unfinished(self, until: Until) -> bool {
        self == Self::Steered || self == Self::TimeUp && until == Until::Exit
    }
}

impl ShellJob {
    /// Waits for at most `limit`, and meanwhile reports the job's output as the call's progress.
    pub(crate) async fn wait(&self, until: Until, limit: Duration, call: &CallContext) -> WaitEnd {
        let mut waited = Duration::ZERO;
        let mut steer_deadline = None;
        let mut news_deadline = None;
        loop {
            let next_change = self.recorder.next_change();
            if call.is_steered() && steer_deadline.is_none() {
                steer_deadline = Some(waited + STEER_DELAY);
            }
            let is_ready = {
                let record = self.recorder.lock();
                if until == Until::Output && record.has_news() && news_deadline.is_none() {
                    news_deadline = Some(waited + MAX_COLLECTING);
                }
                record.state.has_ended()
                    || record.state != record.reported_state
                    || news_deadline.is_some_and(|deadline| record.is_quiet() || waited >= deadline)
            };
            if is_ready {
                return WaitEnd::Ready;
            } else if call.turn().cancellation().is_cancelled() {
                return WaitEnd::Cancelled;
            } else if waited >= limit {
                return WaitEnd::TimeUp;
            } else if steer_deadline.is_some_and(|deadline| waited >= deadline) {
                return WaitEnd::Steered;
            }

            let tick_start = Instant::now();
            let _ = call.turn().unless_cancelled(timeout(TICK, next_change)).await;
            let tick = tick_start.elapsed();
            if tick <= MAX_TICK {
                waited += tick;
            }
            let progress = self.recorder.lock().take_progress();
            report(call, progress);
        }
    }

    /// Kills the job, and waits until it has ended.
    pub(crate) async fn stop_and_wait(&self, call: &CallContext) {
        self.process.stop();
        let ended = async {
            loop {
                let next_change = self.recorder.next_change();
                if self.state().has_ended() {
                    break;
                }
                next_change.await;
            }
        };
        let give_up = async {
            let _ = call.turn().unless_cancelled(sleep(TIME_TO_DIE)).await;
            sleep(TIME_TO_DIE_IF_CANCELLED).await;
        };
        tokio::select! {
            () = ended => {}
            () = give_up => {}
        }
    }

    /// Returns what the job has done since the last call, and reports the rest of its progress.
    pub(crate) fn take_update(&self, call: &CallContext) -> Update {
        let mut update = self.recorder.lock().take_update();
        report(call, std::mem::take(&mut update.progress));
        // Redrawing is normal in a terminal. Elsewhere, a carriage return may have been data.
        update.was_redrawn &= !self.has_terminal;
        update
    }
}

fn report(call: &CallContext, output: String) {
    if !output.is_empty() {
        call.report(Progress::message(output));
    }
}
