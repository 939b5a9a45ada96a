//! The part of the state that starts afresh with each turn.

use std::sync::Arc;

use turn_core::{Budget, ModelError, ModelErrorKind, Usage};

use super::{
    Call, Candidate, approval::Approval, idempotency::UnknownOutcome, repair::Repair,
    repeats::Repeats,
};
use crate::{
    TurnError,
    error::is_external,
    record::{ModelLimits, Record, StepRecord, SummaryRequest},
    retries::RetryCount,
    settings::TurnSettings,
};

/// The turn fails when this many answers have been rejected.
const MAX_ANSWER_ATTEMPTS: usize = 3;
/// How often the model is asked to continue an answer that the limit on output tokens has cut.
const MAX_CONTINUATIONS: usize = 3;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TurnState {
    /// The turn's number in the session, counted from 1.
    pub(crate) number: u64,
    pub(crate) settings: Option<Arc<TurnSettings>>,
    pub(crate) phase: Phase,
    /// The calls of the last reply.
    pub(crate) calls: Vec<Call>,

    /// The index of the active model among the turn's models.
    pub(crate) model_index: usize,
    /// What the active model accepts. Each process probes that for itself.
    pub(super) limits: Option<ModelLimits>,
    /// Whether the active model's provider has refused the schema for the answer.
    pub(super) refuses_schema: bool,
    /// The error of the last attempt, until something has been done about it.
    pub(super) failure: Option<ModelError>,
    /// That error, if it is an earlier process's. Nothing is done about it until the model is probed.
    failure_before_probe: Option<ModelError>,
    /// How many attempts at the active model have failed since its last reply.
    pub(super) failed_attempts: usize,
    pub(super) retries: RetryCount,
    pub(super) repair: Option<Repair>,
    /// The text that the last attempt streamed before it failed.
    pub(crate) partial_text: String,
    /// What the next Step tells the model about its last reply.
    pub(crate) notice: Option<String>,

    /// How many inputs the turn has received, not counting those that a hook refused.
    pub(super) inputs_accepted: usize,
    /// How many of those are in the history.
    pub(super) inputs_sent: usize,
    /// The approval that the first unscreened input is waiting for.
    pub(super) input_approval: Option<Approval>,
    /// The input that the turn returned to the caller when it failed.
    pub(crate) handed_back: Vec<String>,

    /// How many Steps have had a reply, usable or not. Requests for a summary do not count.
    pub(super) steps: usize,
    /// How many replies in a row were unusable.
    pub(super) unusable_replies: usize,
    /// The answer so far, if it was cut or paused and the model is to continue it.
    pub(super) cut_answer: String,
    /// Whether the last record discarded that answer, so that the model has to write all of it again.
    pub(crate) has_just_restarted_answer: bool,
    /// How many replies in a row the limit on output tokens has cut.
    pub(super) truncations: usize,
    /// The reason for each answer that was rejected.
    pub(super) rejected_answers: Vec<String>,
    pub(super) repeats: Repeats,
    pub(super) unknown_outcomes: Vec<UnknownOutcome>,

    /// Whether the turn has recorded a Step.
    pub(crate) has_steps: bool,
    /// Whether the model has replied in this turn.
    pub(super) has_reply: bool,
    /// Whether the turn has been continued after a pause or a kill.
    pub(super) was_continued: bool,

    /// What the turn's requests cost, including those of agents that ran as tools.
    pub(crate) usage: Usage,
    /// The part of that which was spent since the turn began, or was last continued.
    pub(crate) usage_since_continued: Usage,
    /// What the last Step alone cost.
    pub(crate) step_usage: Usage,
    /// Our estimate for the replies of a server that counts nothing, so that a budget still holds.
    pub(crate) estimated: Usage,
    /// How long the turn has run, without the time that it was paused or dead.
    pub(crate) elapsed_ms: u64,
    /// The time of the latest record that has one.
    pub(super) now: u64,
}

/// Where a turn is in its cycle of Step, reply and calls.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Phase {
    /// The next request has not been recorded yet.
    #[default]
    BetweenSteps,
    /// A Step has been recorded, and the model has not replied.
    AwaitingReply,
    /// The provider has paused the last reply, and the request for its rest has not been recorded.
    ReplyPaused,
    /// Some calls of the last reply have no result.
    Calling,
    /// The last reply is an answer that has not been checked.
    Answering(Candidate),
    /// This answer has been accepted.
    Answered(String),
    /// A request for a summary has been recorded, and the model has not replied.
    AwaitingSummary(SummaryRequest),
    /// The model has written a summary, and the history has not been replaced yet.
    Summarized {
        summary: String,
        request: SummaryRequest,
    },
    /// The provider has accepted a repaired request, and the original must be sent once more.
    RepairAccepted,
    /// A hook refused the prompt, for this reason.
    PromptRefused(String),
    Ended(Outcome),
}

/// How a turn ended.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    Answer(String),
    Cancelled,
    Failed(String),
}

impl TurnState {
    pub(super) fn new(number: u64, settings: Option<Arc<TurnSettings>>, now: u64) -> Self {
        Self { number, settings, now, ..Self::default() }
    }

    /// Whether [`Session::compact`](crate::Session::compact) began the turn.
    pub(crate) fn only_compacts(&self) -> bool {
        self.settings.is_none()
    }

    /// Whether the turn stays open after `error`. Whoever continues a turn has no prompt to send again,
    /// so trouble outside the turn must not end it.
    pub(crate) fn stays_open_after(&self, error: &TurnError) -> bool {
        match error {
            TurnError::Paused(_) | TurnError::Suspended => true,
            error => self.was_continued && self.has_reply && error.is_external(),
        }
    }

    /// Whether each call's start must be synced to disk before it runs. Otherwise a power cut could
    /// leave a journal which says that the call is still waiting.
    pub(crate) fn must_sync_calls(&self) -> bool {
        self.calls.iter().any(|call| {
            let script_has_asked = call.script.as_ref().is_some_and(|script| script.has_asked);
            call.is_resumed || call.approval.is_some() || script_has_asked
        })
    }

    /// Returns the error for a limit that forbids another Step, if the turn has reached one.
    pub(super) fn exceeded_limit(&self) -> Option<TurnError> {
        let max_steps = self.settings.as_ref().map_or(usize::MAX, |settings| settings.max_steps);
        if self.rejected_answers.len() >= MAX_ANSWER_ATTEMPTS {
            self.rejected_answers.last().cloned().map(TurnError::BadAnswer)
        } else if self.truncations > MAX_CONTINUATIONS {
            let message = "the limit on output tokens cut the answer each time";
            let error = ModelError::new(ModelErrorKind::Truncated, message);
            Some(TurnError::Model { error, attempts: self.truncations })
        } else if self.steps >= max_steps {
            Some(TurnError::StepLimit(max_steps))
        } else {
            None
        }
    }

    /// Adds the tokens and the time that `record` accounts for.
    pub(super) fn count_spending(&mut self, record: &Record) {
        self.usage += record.innermost().usage();
        self.usage_since_continued += record.innermost().usage();
        self.estimated += record.innermost().estimated_usage();
        self.step_usage += record.usage();
        let at = match record {
            Record::Step(step) => step.at,
            Record::Reply { at, .. } | Record::Result { at, .. } | Record::Paused { at, .. } => *at,
            Record::Continued { at, .. } => {
                self.usage_since_continued = Usage::default();
                self.now = *at;
                return;
            }
            _ => return,
        };
        self.elapsed_ms = self.elapsed_ms.saturating_add(at.saturating_sub(self.now));
        self.now = at;
    }

    pub(super) fn finish_probe(&mut self, limits: ModelLimits) {
        self.limits = Some(limits);
        self.failure = self.failure_before_probe.take();
        self.failed_attempts = usize::from(self.failure.is_some());
        self.retries = RetryCount::default();
    }

    pub(super) fn tighten_budget(&mut self, budget: Budget) {
        if let Some(settings) = &mut self.settings {
            Arc::make_mut(settings).budget = settings.budget.within(budget);
        }
    }

    pub(super) fn begin_step(&mut self, step: &StepRecord) {
        self.enter(step.summary.map_or(Phase::AwaitingReply, Phase::AwaitingSummary));
        self.has_steps = true;
        self.calls.clear();
        self.input_approval = None;
        self.step_usage = Usage::default();
        if step.summary.is_none() && !step.continues_reply {
            self.notice = None;
        }
    }

    /// Moves to `phase`, and leaves the last request and its failed attempts behind.
    pub(super) fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.failure = None;
        self.failure_before_probe = None;
        self.retries = RetryCount::default();
        self.partial_text.clear();
    }

    pub(super) fn retry(&mut self) {
        if let Some(error) = self.failure.take() {
            self.retries.count_retry(&error);
        }
        self.partial_text.clear();
    }

    /// Forgets what was true only for the previous process. The new one may find the provider
    /// available again, or have a valid key.
    pub(super) fn resume(&mut self) {
        self.was_continued = true;
        self.limits = None;
        self.retries = RetryCount::default();
        let failure = self.failure.take_if(|error| error.kind != ModelErrorKind::SafetyStop);
        if let Some(error) = failure.filter(|error| !is_external(error)) {
            self.failure_before_probe = Some(error);
        }
    }

    pub(super) fn end(&mut self, error: Option<&str>, was_cancelled: bool) {
        let outcome = match (error, &self.phase) {
            (Some(_), _) if was_cancelled => Outcome::Cancelled,
            (Some(error), _) => Outcome::Failed(error.to_owned()),
            (None, Phase::Answered(text)) => Outcome::Answer(text.clone()),
            (None, Phase::Answering(answer)) => Outcome::Answer(answer.text.clone()),
            (None, _) => Outcome::Answer(String::new()),
        };
        self.enter(Phase::Ended(outcome));
        self.input_approval = None;
    }
}
