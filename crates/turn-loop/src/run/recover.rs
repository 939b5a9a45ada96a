//! Finds a way on after a Step that got no reply which could be used. Each leads to a new Step.

use std::vec;

use turn_core::{ModelError, ModelErrorKind, Usage};

use super::Run;
use crate::{
    Event, TurnError,
    record::{Record, Suspect},
    state::Remedy,
};

/// How many replies in a row may be of no use before the turn fails.
const MOST_LAPSES: usize = 3;

/// A search for the least change that makes the provider take the request.
pub(crate) struct Recovery {
    refusal: ModelError,
    untried: vec::IntoIter<Remedy>,
    is_checking: bool,
}

impl Run<'_> {
    pub(super) async fn recover(
        &mut self,
        error: ModelError,
        attempts: usize,
    ) -> Result<(), TurnError> {
        let notice = notice_for(&error);
        if notice.is_some() && self.is_checking() {
            return self.narrow_down(error.usage).await;
        }
        self.note_lapse(&error.message, error.usage, notice.clone());
        if notice.is_some() {
            let attempts = self.state.get().spent.lapses;
            if attempts >= MOST_LAPSES {
                return Err(TurnError::Model { error, attempts });
            }
            self.warn(format!("{}; the model is told, and asked again", error.message));
            return Ok(());
        }
        // A gateway may blame a setting for appended tool changes that it does not know.
        let appends = self.state.get().step_appends_tools();
        let may_be_about_the_form = appends && error.kind == ModelErrorKind::Rejected;
        if !(error.may_be_about_content || may_be_about_the_form) || self.is_checking() {
            return Err(TurnError::Model { error, attempts });
        }
        // A try may get past one objection only to meet another, which has other remedies.
        let overflows = |error: &ModelError| error.kind == ModelErrorKind::ContextOverflow;
        self.recovery.take_if(|it| {
            !it.refusal.may_be_about_content || overflows(&error) && !overflows(&it.refusal)
        });
        self.recovery.get_or_insert_with(|| Recovery {
            untried: self.state.get().remedies(&error, self.turn.capabilities()).into_iter(),
            refusal: error.clone(),
            is_checking: false,
        });
        self.try_next_remedy(error, attempts).await
    }

    /// Whether this Step goes without all that could be set aside, so that its reply is not to be used.
    pub(super) fn is_checking(&self) -> bool {
        self.recovery.as_ref().is_some_and(|it| it.is_checking)
    }

    /// The check got a reply, so the cause is somewhere in the history.
    pub(super) async fn narrow_down(&mut self, usage: Usage) -> Result<(), TurnError> {
        let reason = "its reply only shows that a repair can help";
        self.note_lapse(reason, usage, None);
        let mut passed = ModelError::new(ModelErrorKind::Rejected, reason);
        passed.usage = usage;
        self.try_next_remedy(passed, 1).await
    }

    async fn try_next_remedy(
        &mut self,
        error: ModelError,
        attempts: usize,
    ) -> Result<(), TurnError> {
        let remedy = self.recovery.as_mut().and_then(|it| {
            it.untried.next().inspect(|next| it.is_checking = matches!(next, Remedy::Check(_)))
        });
        match remedy {
            Some(Remedy::SetAside(set_aside) | Remedy::Check(set_aside)) => {
                self.commit(Record::Repaired { reason: error.message, set_aside });
                Ok(())
            }
            Some(Remedy::Compact) => self.compact_after_overflow(error.usage).await,
            None => Err(TurnError::Model { error, attempts }),
        }
    }

    /// Records a reply that is not used, if it was paid for or the model is to be told.
    pub(super) fn note_lapse(&self, reason: &str, usage: Usage, notice: Option<String>) {
        if notice.is_some() || usage != Usage::default() {
            self.commit(Record::Lapsed { reason: reason.to_owned(), notice, usage });
        }
    }

    /// Comes just before a reply is committed, which makes a repair stand.
    pub(super) fn end_recovery(&mut self) {
        let Some(Recovery { refusal, .. }) = self.recovery.take() else { return };
        let state = self.state.get();
        if state.on_trial.set_aside.iter().any(Suspect::is_text) {
            self.steps.files_seen().forget_text();
        }
        let only_the_form =
            |it: &Suspect| matches!(it, Suspect::ToolChanges | Suspect::Reasoning(_));
        let set_aside = &state.on_trial.set_aside;
        if set_aside.contains(&Suspect::ToolChanges) && set_aside.iter().all(only_the_form) {
            let lost =
                "from now on, each change to the tools rewrites the prompt and loses its cache";
            self.warn(format!("{lost}: {refusal}"));
        } else if let Some(parts) = state.step.as_ref().and_then(|step| step.set_aside.as_ref()) {
            self.warn(format!("set aside {parts}, and told the model so: {refusal}"));
        }
    }

    pub(super) fn warn(&self, message: String) {
        self.events.send(|| Event::Warning { message });
    }
}

/// What to tell a model whose reply went wrong in a way that it can mend.
fn notice_for(error: &ModelError) -> Option<String> {
    let advice = match error.kind {
        ModelErrorKind::CallTruncated => {
            "It reached the limit on output tokens. Think less, and send less at once: write a long \
             file in several smaller calls."
                .to_owned()
        }
        ModelErrorKind::BadCall => {
            format!("Its call could not be read: {:?}. Call again, as the schema says.", error.message)
        }
        ModelErrorKind::Unfinished => {
            "It was empty or unfinished. Go on with the task, or give your answer.".to_owned()
        }
        _ => return None,
    };
    Some(format!("Your last reply was dropped, and no call in it was run. {advice}"))
}
