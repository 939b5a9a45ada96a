//! Decides what a turn does next.

use std::{sync::Arc, time::Duration};

use tool_router::{AttachmentError, Effects};
use turn_core::{Budget, Item, ModelError, ToolResult};

use super::{Candidate, Phase, State};
use crate::{
    Retries, TurnError,
    record::{HistoryPart, ModelLimits, SummaryRequest},
};

/// One action of the runner. Each either commits a record or ends the run.
#[derive(Debug)]
pub(crate) enum Next {
    /// Shows the input with this id to the hooks.
    ScreenInput { id: String, text: String },
    /// Asks the model's server what the model accepts.
    ProbeModel,
    /// Captures a Step and records its request.
    Capture,
    /// Records a request for the rest of a paused reply, with the world and the tools unchanged.
    ContinueReply,
    /// Makes one attempt at the last Step's request.
    Send,
    /// Runs the calls that are [ready](State::calls_to_run).
    RunCalls,
    /// Gives a call this result without running it.
    SkipCall(ToolResult),
    /// Asks the user whether the model may see this result.
    ReleaseResult { result: ToolResult, effects: Effects },
    /// Shows the answer to the hooks and to its check.
    CheckAnswer(Candidate),

    /// Pauses before the same request is sent again.
    Retry { error: ModelError, retries: Retries, retries_so_far: usize },
    /// Pauses before a request that omits these parts of the history.
    Repair { reason: String, omitted: Vec<HistoryPart>, rung: usize, pause: Duration },
    /// Moves to the next model.
    FallBack { reason: String },

    /// Records a request for a summary.
    Summarize(SummaryRequest),
    /// Makes one attempt at that request.
    SendSummary(SummaryRequest),
    /// Replaces the history. There is no new summary if the last compaction is only made smaller.
    Compact { items: Vec<Item>, summary: Option<String> },

    /// Ends the turn with its answer.
    Finish,
    /// Ends the run without an answer. Some errors, such as `Paused`, leave the turn open.
    Stop(TurnError),
}

/// What [`State::next`] needs to know about the process that runs the turn.
#[derive(Debug, Clone, Default)]
pub(crate) struct Conditions {
    pub(crate) retries: Retries,
    pub(crate) budget: Budget,
    /// The budget and the state of each turn that this one runs inside, if it runs as a tool.
    pub(crate) callers: Vec<(Budget, Arc<State>)>,
    /// Whether there is another model to move to.
    pub(crate) has_fallback: bool,
    /// Whether the embedder wants the turn to stop before its next request or call.
    pub(crate) is_suspended: bool,
}

impl State {
    pub(crate) fn next(&self, conditions: &Conditions) -> Next {
        let next = match &self.turn.failure {
            Some(error) => self.recover(error, conditions),
            None => self.advance(conditions),
        };
        if conditions.is_suspended && !next.survives_suspension() {
            return Next::Stop(TurnError::Suspended);
        }
        let forbidden = next.leads_to_a_request().then(|| self.forbids_requests(conditions));
        forbidden.flatten().map_or(next, Next::Stop)
    }

    fn advance(&self, conditions: &Conditions) -> Next {
        let is_probed = self.turn.limits.is_some();
        match &self.turn.phase {
            Phase::BetweenSteps if self.turn.only_compacts() => self.compact_on_request(),
            Phase::BetweenSteps => self.prepare_step(),
            Phase::PromptRefused(reason) => Next::Stop(TurnError::Refused(reason.clone())),

            Phase::AwaitingReply | Phase::AwaitingSummary(_) if !is_probed => Next::ProbeModel,
            Phase::AwaitingReply => Next::Send,
            Phase::AwaitingSummary(request) => Next::SendSummary(*request),
            Phase::Summarized { .. } if !is_probed => Next::ProbeModel,
            Phase::Summarized { summary, request } => Next::Compact {
                items: self.compacted_history(summary, request),
                summary: Some(summary.clone()),
            },
            Phase::ReplyPaused if !is_probed => Next::ProbeModel,
            Phase::ReplyPaused => {
                self.turn.exceeded_limit().map_or(Next::ContinueReply, Next::Stop)
            }
            Phase::RepairAccepted => self.resend_original(&conditions.retries),

            Phase::Calling => self.advance_calls().unwrap_or_else(|| self.pause()),

            // A steer has arrived, so the model must reply once more.
            Phase::Answering(_) | Phase::Answered(_) if self.input.has_unsent() => {
                self.prepare_step()
            }
            Phase::Answering(answer) if answer.is_deferred() => self.pause(),
            Phase::Answering(answer) => Next::CheckAnswer(answer.clone()),
            Phase::Answered(_) => Next::Finish,

            Phase::Ended(_) => Next::Stop(TurnError::NothingToContinue),
        }
    }

    /// Does, in order, everything that must come before a Step is captured.
    fn prepare_step(&self) -> Next {
        if let Some(error) = self.turn.exceeded_limit().or_else(|| self.stuck()) {
            return Next::Stop(error);
        }
        if let Some(input) = self.input.first_unscreened() {
            return match &self.turn.input_approval {
                Some(approval) if approval.is_deferred() => self.pause(),
                Some(approval) => input.to_screen(approval.id().to_owned()),
                None => input.to_screen(format!("input-{}", input.number)),
            };
        }
        let Some(limits) = &self.turn.limits else { return Next::ProbeModel };
        if let Some(error) = self.unsupported_attachment(limits) {
            return Next::Stop(error.into());
        }
        if self.needs_compaction(limits) {
            return Next::Summarize(self.first_summary_request(limits, None));
        }
        Next::Capture
    }

    /// Runs a turn that [`Session::compact`](crate::Session::compact) began.
    fn compact_on_request(&self) -> Next {
        if let Some(stop) = &self.safety_stop {
            return Next::Stop(TurnError::Compaction(stop.clone()));
        }
        if !self.can_summarize() {
            return Next::Finish;
        }
        match &self.turn.limits {
            Some(limits) => Next::Summarize(self.first_summary_request(limits, None)),
            None => Next::ProbeModel,
        }
    }

    fn pause(&self) -> Next {
        Next::Stop(TurnError::Paused(self.approvals()))
    }

    /// The model that was chosen for a prompt must be able to see its files. A fallback model that
    /// cannot receives a note instead.
    fn unsupported_attachment(&self, limits: &ModelLimits) -> Option<AttachmentError> {
        if self.turn.model_index > 0 {
            return None;
        }
        let own_input = self.input.unsent().filter(|input| input.turn == self.turn.number);
        let file = own_input
            .flat_map(|input| &input.attachments)
            .find(|file| if file.is_pdf() { !limits.pdfs } else { !limits.images })?;
        let kind = if file.is_pdf() { "a PDF" } else { "an image" };
        let reason = format!("the model `{}` cannot be shown {kind}", self.model);
        Some(AttachmentError::new(&file.name, reason))
    }
}

impl Next {
    fn leads_to_a_request(&self) -> bool {
        use Next::*;
        matches!(
            self,
            Capture
                | ContinueReply
                | Send
                | Retry { .. }
                | Repair { .. }
                | Summarize(_)
                | SendSummary(_)
        )
    }

    /// Whether a suspended turn still takes this action. It only finishes what needs no request or call.
    fn survives_suspension(&self) -> bool {
        match self {
            // The agent inside a call pauses when it is suspended, and nothing then needs approval.
            Self::Stop(TurnError::Paused(_)) => false,
            Self::CheckAnswer(_) | Self::Compact { .. } | Self::Finish | Self::Stop(_) => true,
            _ => false,
        }
    }
}
