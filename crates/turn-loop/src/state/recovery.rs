//! What a failed attempt does to the state, and what the turn does about it.
//!
//! The remedies are tried in this order: a retry, another request for the summary, a
//! [repair](super::repair), and the next model. None of them is tried after a safety stop.

use turn_core::{ModelError, ModelErrorKind};

use super::{Conditions, Next, Phase, State};
use crate::{
    TurnError,
    record::{Failure, Record},
};

/// The turn fails when this many replies in a row are unusable.
const MAX_UNUSABLE_REPLIES: usize = 3;

const FORK_HINT: &str = " (If the next prompt is refused too, the cause is earlier in the session. Fork \
                      the session at an earlier turn to go on without it.)";

impl State {
    /// Returns the safety stop that has ended this turn, if there is one.
    pub(crate) fn safety_stop(&self) -> Option<&ModelError> {
        self.turn.failure.as_ref().filter(|error| error.kind == ModelErrorKind::SafetyStop)
    }

    /// Whether the provider must see the history unchanged, as it must from a safety stop until it
    /// replies again.
    pub(crate) fn is_history_frozen(&self) -> bool {
        self.safety_stop.is_some()
    }

    /// Whether `failure`, which has just been applied, was an unusable reply that the model is told of.
    pub(crate) fn asks_again_after(&self, failure: &Failure) -> bool {
        self.turn.failure.is_none() && failure.error().is_some()
    }

    pub(super) fn add_failure(&mut self, failure: &Failure) {
        self.turn.partial_text.clone_from(&failure.text);
        let Some(error) = failure.error() else { return };
        self.turn.failed_attempts += 1;
        if error.kind == ModelErrorKind::SafetyStop {
            self.safety_stop = Some(error.clone());
        }
        if self.turn.phase == Phase::AwaitingReply
            && let Some(advice) = advice_for(&error)
        {
            self.turn.steps += 1;
            self.turn.unusable_replies += 1;
            if self.turn.unusable_replies < MAX_UNUSABLE_REPLIES {
                self.restart_cut_answer();
                self.turn.notice = Some(format!(
                    "Your last reply was dropped, and no call in it was run. {advice}"
                ));
                return self.turn.enter(Phase::BetweenSteps);
            }
        }
        self.turn.failure = Some(error);
    }

    /// A safety stop in an agent that runs as a tool also stops its caller, which could otherwise do
    /// the same work itself.
    pub(super) fn stop_with_child(&mut self, record: &Record) {
        if let Record::Failed(failure) = record.innermost()
            && let Some(error) = failure.error()
            && error.kind == ModelErrorKind::SafetyStop
        {
            self.safety_stop = Some(error.clone());
            self.turn.failure = Some(error);
        }
    }

    pub(super) fn fall_back(&mut self, model: &str) {
        self.end_repair();
        self.use_model(model);
        self.turn.model_index += 1;
        self.turn.limits = None;
        self.turn.refuses_schema = false;
        self.turn.failed_attempts = 0;
        self.turn.enter(Phase::BetweenSteps);
    }

    /// Decides what to do about the error of the last attempt.
    pub(super) fn recover(&self, error: &ModelError, conditions: &Conditions) -> Next {
        let retries = conditions.retries.with_fallback(self.can_fall_back(conditions));
        // If a 500 began the repair, it has had its retries, and now counts as a refusal.
        let is_refused_repair =
            self.is_repairing_after_a_server_error() && error.may_be_about_content;
        if !is_refused_repair
            && let Some(retries_so_far) = self.turn.retries.next_retry(error, &retries)
        {
            return Next::Retry { error: error.clone(), retries, retries_so_far };
        }

        let remedy = match &self.turn.phase {
            _ if self.is_history_frozen() => None,
            Phase::AwaitingSummary(request) => {
                self.summary_request_after(request, error).map(Next::Summarize)
            }
            Phase::AwaitingReply => self.next_repair(error, &retries),
            _ => None,
        };
        remedy.unwrap_or_else(|| {
            let mut error = error.clone();
            if let Some(wait) = error.retry_after.filter(|wait| *wait > retries.longest_pause) {
                error.message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
            }
            self.give_up(error, conditions)
        })
    }

    fn give_up(&self, mut error: ModelError, conditions: &Conditions) -> Next {
        let is_outage = error.is_retryable() || error.kind == ModelErrorKind::QuotaSpent;
        let may_be_about_history =
            error.may_be_about_content && (error.kind.is_a_refusal() || self.turn.repair.is_some());
        if may_be_about_history && self.history.last_reply_index().is_some() {
            error.message += FORK_HINT;
        }
        let error = if let Phase::AwaitingSummary(_) = self.turn.phase {
            TurnError::Compaction(error)
        } else {
            TurnError::Model { error, attempts: self.turn.failed_attempts }
        };
        if is_outage && self.can_fall_back(conditions) {
            return Next::FallBack { reason: error.with_causes() };
        }
        Next::Stop(error)
    }

    fn can_fall_back(&self, conditions: &Conditions) -> bool {
        conditions.has_fallback && self.safety_stop.is_none()
    }
}

/// Returns what to tell a model whose reply went wrong in a way that it can correct.
fn advice_for(error: &ModelError) -> Option<String> {
    Some(match error.kind {
        ModelErrorKind::CallTruncated => {
            "It reached the limit on output tokens. Think less, and send less at once: write a long \
             file in several smaller calls."
                .to_owned()
        }
        ModelErrorKind::BadCall => format!(
            "Its call could not be read: {:?}. Call again, as the schema says.",
            error.message
        ),
        ModelErrorKind::Unfinished => {
            "It was empty or unfinished. Go on with the task, or give your answer.".to_owned()
        }
        _ => return None,
    })
}
