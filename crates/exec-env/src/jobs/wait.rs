//! Waits for a job on behalf of a tool call.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use turn_core::{CallContext, Progress};

use super::{ShellJob, Update};

/// How often a wait looks at its job, and reports new output as progress.
const TICK: Duration = Duration::from_millis(50);
/// A longer tick means that this process was suspended. That time is not counted, because the command
/// may have ended unnoticed, or may have been blocked because nobody read its output.
const MAX_TICK: Duration = Duration::from_millis(500);
/// How long a steer waits for the command, which is often about to finish.
const STEER_DELAY: Duration = Duration::from_secs(1);
/// How long to wait for a stopped job to die. One that runs as another user cannot be killed.
const TIME_TO_DIE: Duration = Duration::from_secs(6);
/// The same once the turn is cancelled, when the user is waiting.
const TIME_TO_DIE_IF_CANCELLED: Duration = Duration::from_millis(200);

/// What to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// The command's exit.
    Exit,
    /// The job's end, or new output that is followed by a pause.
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

impl ShellJob {
    /// Waits for at most `limit`, and meanwhile reports the job's output as the call's progress.
    pub(crate) async fn wait(&self, until: Until, limit: Duration, call: &CallContext) -> WaitEnd {
        let mut waited = Duration::ZERO;
        let mut steer_deadline = None;
        loop {
            let next_end = self.recorder.next_end();
            if call.is_steered() && steer_deadline.is_none() {
                steer_deadline = Some(waited + STEER_DELAY);
            }
            if self.is_ready(until) {
                return WaitEnd::Ready;
            } else if call.turn().cancellation().is_cancelled() {
                return WaitEnd::Cancelled;
            } else if waited >= limit {
                return WaitEnd::TimeUp;
            } else if steer_deadline.is_some_and(|deadline| waited >= deadline) {
                return WaitEnd::Steered;
            }

            let tick_start = Instant::now();
            let _ = call.turn().unless_cancelled(timeout(TICK, next_end)).await;
            let tick = tick_start.elapsed();
            if tick <= MAX_TICK {
                waited += tick;
            }
            let progress = self.recorder.state().take_progress();
            report(call, progress);
        }
    }

    /// Kills the job, and waits until it has ended.
    pub(crate) async fn stop_and_wait(&self, call: &CallContext) {
        self.process.stop();
        let ended = async {
            loop {
                let next_end = self.recorder.next_end();
                if self.recorder.state().final_exit().is_some() {
                    break;
                }
                next_end.await;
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
        let mut update = self.recorder.state().take_update();
        report(call, std::mem::take(&mut update.progress));
        update
    }

    fn is_ready(&self, until: Until) -> bool {
        let state = self.recorder.state();
        state.final_exit().is_some()
            || state.has_unreported_exit()
            || until == Until::Output && state.has_settled_output()
    }
}

fn report(call: &CallContext, output: String) {
    if !output.is_empty() {
        call.report(Progress::message(output));
    }
}
