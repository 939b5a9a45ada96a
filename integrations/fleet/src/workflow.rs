//! Orders a session's requests. It knows them only by their keys, and ends when none is left, so a
//! session that is idle or paused costs Temporal nothing. The next request starts it again.
//!
//! Workers replay this against running histories. So a change to what it does, or to the order of
//! that, must be behind `ctx.patched`; `tests/fixtures/history-v1.json` must still replay.

#![allow(unreachable_pub, reason = "Temporal's macros make their items public")]

use std::{collections::VecDeque, pin::pin, time::Duration};

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityOptions, LocalActivityOptions, SyncWorkflowContext, TimerOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
    workflows::select,
};

use crate::worker::Activities;

/// With this many events, it continues as new before the next request.
const LONG_HISTORY: u32 = 200;
/// With this many, it does so at once. The running turn is then taken over.
const LONGEST_HISTORY: u32 = 4_000;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    pub(crate) session: String,
    /// How long a worker may be silent.
    pub(crate) silence: Duration,
    pub(crate) tickets: VecDeque<Ticket>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) key: String,
    /// Whether it has yet to be passed on to the turn that is running.
    pub(crate) interrupts: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub(crate) session: String,
    pub(crate) key: String,
}

#[workflow]
pub struct SessionWorkflow(Start);

#[workflow_methods]
impl SessionWorkflow {
    #[init]
    fn new(_: &WorkflowContextView, start: Start) -> Self {
        Self(start)
    }

    #[signal]
    pub fn take(&mut self, _: &mut SyncWorkflowContext<Self>, ticket: Ticket) {
        // The first may have been withdrawn, and its worker be done with it.
        if !self.0.tickets.iter().skip(1).any(|it| it.key == ticket.key) {
            self.0.tickets.push_back(ticket);
        }
    }

    #[run(name = "turnstep_session")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        ctx.wait_condition(|it| !it.0.tickets.is_empty()).await?;
        while ctx.state(|it| !it.0.tickets.is_empty()) {
            continue_as_new_past(ctx, LONG_HISTORY)?;
            pass_on(ctx).await?;
            let mut serving = pin!(serve(ctx).fuse());
            loop {
                select! {
                    served = serving => break served?,
                    woken = ctx.wait_condition(|it| {
                        it.to_pass_on().is_some() || ctx.history_length() > LONGEST_HISTORY
                    }) => woken?,
                }
                continue_as_new_past(ctx, LONGEST_HISTORY)?;
                pass_on(ctx).await?;
            }
            ctx.state_mut(|it| it.0.tickets.pop_front());
        }
        Ok(())
    }
}

impl SessionWorkflow {
    fn to_pass_on(&self) -> Option<usize> {
        (1..self.0.tickets.len()).find(|place| self.0.tickets[*place].interrupts)
    }

    fn job(&self, place: usize) -> Job {
        Job { session: self.0.session.clone(), key: self.0.tickets[place].key.clone() }
    }
}

type Context = WorkflowContext<SessionWorkflow>;

/// Temporal itself tries again after a worker has died, frozen, failed or handed over.
async fn serve(ctx: &Context) -> WorkflowResult<()> {
    let (job, silence) = ctx.state(|it| (it.job(0), it.0.silence));
    let retries = RetryPolicy::builder().initial_interval(Duration::from_millis(100));
    let options = ActivityOptions::with_start_to_close_timeout(YEAR)
        .heartbeat_timeout(silence)
        .retry_policy(retries.maximum_interval(Duration::from_secs(1)).build())
        .cancellation_token(detached());
    Ok(ctx.execute_activity(Activities::serve, job, options.build()).await?)
}

/// Each stays in the queue too, in case the turn ends before it sees it. This is a local activity,
/// so that a fleet whose workers are all full can still cancel.
async fn pass_on(ctx: &Context) -> WorkflowResult<()> {
    while let Some(place) = ctx.state(SessionWorkflow::to_pass_on) {
        let job = ctx.state(|it| it.job(place));
        let options = LocalActivityOptions::builder().start_to_close_timeout(YEAR);
        let options = options.cancellation_token(detached()).build();
        if ctx.execute_local_activity(Activities::pass_on, job, options).await? {
            ctx.state_mut(|it| it.0.tickets[place].interrupts = false);
        } else {
            continue_as_new_past(ctx, LONGEST_HISTORY)?;
            let pause = TimerOptions::builder(Duration::from_secs(2));
            ctx.timer(pause.cancellation_token(detached()).build()).await;
        }
    }
    Ok(())
}

/// With the workflow's own token, an operation and the SDK's context refer to each other, and a
/// workflow that is dropped while it waits is never freed.
fn detached() -> WorkflowCancellationToken {
    WorkflowCancellationToken::new()
}

fn continue_as_new_past(ctx: &Context, events: u32) -> WorkflowResult<()> {
    if ctx.history_length() > events {
        ctx.continue_as_new(ctx.state(|it| it.0.clone()), Default::default())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use temporalio_client::WorkflowHistory;
    use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

    #[tokio::test]
    async fn a_history_of_version_1_replays() {
        let options = WorkflowReplayerOptions::new().register_workflow::<super::SessionWorkflow>();
        let history =
            WorkflowHistory::from_json(include_bytes!("../tests/fixtures/history-v1.json"));
        let replayer = WorkflowReplayer::new(options.unwrap().build()).unwrap();
        replayer.replay_workflow(history.unwrap()).await.unwrap();
    }
}
