//! The loop. It does what [`State::next`](crate::state::State::next) says, and commits a record of what came of that.

mod answer;
mod approver;
mod budget;
mod calls;
mod context;
mod hooks;
mod meter;
mod models;
mod observer;
mod progress;
mod reply_check;
mod request_builder;
mod send;
mod step;
mod stream;

use std::sync::Arc;

use step_capture::{Sampled, StepRequest, Steps};
use tracing::Span;
use turn_core::{Model, Request, Turn};

pub(crate) use self::{
    answer::answer_tool_spec,
    budget::within_time_limit,
    calls::Caller,
    context::{RunContext, StopSignals},
    meter::{Meter, estimate_reply},
    reply_check::{check_reply, detect_overflow},
    request_builder::RequestBuilder,
    step::prepare_capture,
};
use crate::{
    TurnError,
    inbox::Inbox,
    record::Record,
    state::{Conditions, Next},
};

/// Runs one turn. It holds only handles: everything that a decision depends on is in the session's
/// [`State`](crate::state::State), so a new runner can take over after any record. Only the user's
/// grants are not passed on, on purpose.
pub(crate) struct Runner<'a> {
    context: &'a Arc<RunContext>,
    /// The Turn, with the active model and everything that the user has granted so far.
    turn: Turn,
    /// The active model.
    model: Arc<dyn Model>,
    /// The models after the active one.
    fallbacks: &'a [Arc<dyn Model>],
    steps: Steps<'a>,
    requests: &'a mut RequestBuilder,

    /// The last Step's request, until the model replies. If an earlier process sent it, it is rebuilt.
    request: Option<StepRequest>,
    /// The last reply, until its calls run. If an earlier process received it, it is rebuilt.
    sampled: Option<Sampled>,
    /// The reply to a repaired request, which is used if the very same bytes have to be sent again.
    held_reply: Option<(Request, Sampled)>,
    step_span: Span,
}

impl<'a> Runner<'a> {
    /// Runs the turn until it has its answer, fails or pauses.
    pub(crate) async fn run(&mut self, inbox: &Inbox) -> Result<(), TurnError> {
        loop {
            // Most actions are boxed, so that the future of an ordinary Step stays small.
            match self.next() {
                Next::ScreenInput { id, text } => Box::pin(self.screen_input(id, text)).await?,
                Next::ProbeModel => Box::pin(self.probe_model()).await?,
                Next::Capture => self.capture().await?,
                Next::ContinueReply => Box::pin(self.continue_reply()).await?,
                Next::Send => self.send().await?,
                Next::RunCalls => self.run_calls().await?,
                Next::SkipCall(result) => self.skip_call(result),
                Next::ReleaseResult { result, effects } => {
                    Box::pin(self.release_result(result, effects)).await?;
                }
                Next::CheckAnswer(answer) => Box::pin(self.check_answer(answer)).await?,

                Next::Retry { error, retries, retries_so_far } => {
                    let pause = retries.pause(&error, retries_so_far);
                    Box::pin(self.retry(error, pause)).await?;
                }
                Next::Repair { reason, omitted, rung, pause } => {
                    self.commit(Record::Repaired { reason, omitted, rung });
                    Box::pin(self.pause_for(pause)).await?;
                }
                Next::FallBack { reason } => self.fall_back(reason),

                Next::Summarize(request) => self.begin_summary(request),
                Next::SendSummary(request) => Box::pin(self.send_summary(request)).await?,
                Next::Compact { items, summary } => self.compact(items, summary),

                Next::Finish => {
                    // A steer may have arrived just now, and the turn then goes on.
                    if inbox.close_unless_input_is_waiting() {
                        return Ok(());
                    }
                }
                Next::Stop(error) => return Err(error),
            }
        }
    }

    pub(crate) fn new(
        context: &'a Arc<RunContext>,
        steps: Steps<'a>,
        requests: &'a mut RequestBuilder,
    ) -> Self {
        Self {
            context,
            turn: context.build_turn(),
            model: context.agent.model.clone(),
            fallbacks: &context.agent.fallbacks,
            steps,
            requests,
            request: None,
            sampled: None,
            held_reply: None,
            step_span: Span::none(),
        }
    }

    /// The Turn, with everything that the user has granted so far.
    pub(crate) fn turn(&self) -> &Turn {
        &self.turn
    }

    fn next(&self) -> Next {
        let conditions = self.conditions();
        let state = self.context.state();
        let next = state.next(&conditions);
        #[cfg(test)]
        self.context
            .live
            .trace
            .lock()
            .push(crate::state::tests::Observed::action(&next, conditions));
        next
    }

    fn conditions(&self) -> Conditions {
        let callers = self.context.ancestry().skip(1);
        Conditions {
            retries: self.context.agent.retries,
            budget: self.context.agent.settings.budget,
            callers: callers.map(|caller| (caller.agent.settings.budget, caller.state())).collect(),
            has_fallback: !self.fallbacks.is_empty(),
            is_suspended: self.context.signals.is_suspended(),
        }
    }

    fn commit(&self, record: Record) {
        self.charge_shared_budgets(&record);
        self.context.commit(record);
    }

    /// Waits until the journal has every record so far. This comes before every side effect.
    async fn stored(&self) -> Result<(), TurnError> {
        Ok(self.turn.unless_cancelled(self.context.live.stored()).await??)
    }
}
