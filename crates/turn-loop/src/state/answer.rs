//! A reply that may become the turn's answer.

use super::{Phase, State, approval::Approval, turn::TurnState};

/// The tool through which a model without structured output gives a typed answer.
pub(crate) const FINAL_ANSWER: &str = "final_answer";

/// An answer that the hooks and the check of its type have not seen yet.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Candidate {
    /// The text of the last reply.
    pub(crate) text: String,
    /// The text before that, if the limit on output tokens had cut the answer.
    pub(crate) earlier_text: String,
    /// The arguments of the reply's call of [`FINAL_ANSWER`], if it has one.
    pub(crate) arguments: Option<String>,
    pub(super) approval: Option<Approval>,
}

impl Candidate {
    pub(super) fn is_deferred(&self) -> bool {
        self.approval.as_ref().is_some_and(Approval::is_deferred)
    }
}

impl State {
    /// Whether the next request may ask the provider to enforce the answer's schema. If not, the
    /// model answers through [`FINAL_ANSWER`].
    pub(crate) fn may_send_schema(&self) -> bool {
        !self.turn.refuses_schema && !self.history.omits_answer_schema()
    }

    /// Whether the active model's requests carry the answer's schema, unless a repair omits it.
    pub(super) fn enforces_schema(&self) -> bool {
        !self.turn.refuses_schema && self.turn.limits.is_some_and(|limits| limits.enforces_schema)
    }

    /// The id that an approval of the current answer has.
    pub(crate) fn answer_id(&self) -> String {
        format!("answer-{}", self.last_step.number)
    }
}

impl TurnState {
    /// Treats a reply without calls as the answer.
    pub(super) fn propose_answer(&mut self, text: String) {
        let earlier_text = std::mem::take(&mut self.cut_answer);
        self.phase = Phase::Answering(Candidate { text, earlier_text, ..Candidate::default() });
    }

    /// Moves on once every call has a result. A lone call of [`FINAL_ANSWER`] is a typed answer.
    pub(super) fn finish_calls(&mut self) {
        let is_typed = self.settings.as_ref().is_some_and(|it| it.answer_schema.is_some());
        self.phase = match &self.calls[..] {
            [call] if is_typed && call.written.name == FINAL_ANSWER => {
                let arguments = Some(call.arguments().to_owned());
                Phase::Answering(Candidate { arguments, ..Candidate::default() })
            }
            _ => Phase::BetweenSteps,
        };
    }

    pub(super) fn rule_on_answer(&mut self, refusal: Option<&str>) {
        if let Some(reason) = refusal {
            self.phase = Phase::BetweenSteps;
            self.rejected_answers.push(reason.to_owned());
            self.notice =
                Some(format!("Your answer was not accepted, so answer again. Why: {reason}"));
        } else if let Phase::Answering(answer) = &mut self.phase {
            answer.approval = None;
        }
    }

    pub(super) fn accept_answer(&mut self, text: Option<&str>) {
        if let Phase::Answering(answer) = &self.phase {
            self.phase = Phase::Answered(text.unwrap_or(&answer.text).to_owned());
        }
    }
}
