//! Lets a call wait for something from outside, even if that arrives in a later process.
//!
//! Every wait is a [`Question`] whose answer is a [`Choice`], and an approval is the simplest one. So a
//! new kind of wait needs no new record or state. To add one:
//!
//! 1. Add a variant to `Choice` that holds the answer, and a method to
//!    [`Continuation`](crate::Continuation) that supplies it.
//! 2. In the tool's handler, before any side effect, [`ask`](RunContext::ask) for that variant. If there
//!    is no answer yet, [`defer`](RunContext::defer) the call.
//!
//! The turn then pauses, and lists the question as an [`OpenApproval`](crate::OpenApproval). When a
//! process continues the turn, the handler runs again from its start, and `ask` returns the answer.
//! What the handler returns is an ordinary result. `tests/unit/waits.rs` has a complete example.

use std::sync::Arc;

use turn_core::{CallContext, Refusal};

use super::{Caller, RunContext};
use crate::{
    journal::JournalError,
    mask,
    record::{Choice, Question, Record, now},
    state::Call,
};

impl RunContext {
    /// Returns the turn that made a call, unless the call runs outside a session.
    pub(crate) fn of(call: &CallContext) -> Option<Arc<Self>> {
        call.extensions().get::<Caller>()?.context.upgrade()
    }

    /// Records a question about the call, input or answer with this id. Returns the continuation's answer
    /// to exactly that question, if there is one and `accept` takes it. Otherwise the question stays open.
    pub(crate) async fn ask<T>(
        &self,
        id: &str,
        question: Question,
        accept: impl FnOnce(&Choice) -> Option<T>,
    ) -> Result<Option<T>, JournalError> {
        let question = mask::question(&question, self.secrets());
        let answer = self.state().answer_to(id, &question).and_then(accept);
        self.commit(Record::Asked { id: id.to_owned(), question, can_pause: true, at: now() });
        if answer.is_some() {
            self.decide(id, true).await?;
        }
        Ok(answer)
    }

    /// Leaves the open question with this id for a later process. A handler returns the
    /// `Refusal` as its error, which the model never sees.
    pub(crate) fn defer(&self, id: &str) -> Refusal {
        self.commit(Record::Deferred { id: id.to_owned() });
        Refusal::Paused
    }

    /// Records that a question has been answered.
    pub(super) async fn decide(&self, id: &str, is_allowed: bool) -> Result<(), JournalError> {
        self.commit(Record::Decided { id: id.to_owned(), is_allowed, at: now() });
        // A handler that asked carries on from here, and not even a power cut may hide that.
        let carries_on = self.state().call(id).is_some_and(Call::outcome_would_be_unknown);
        if is_allowed && carries_on { self.live.synced().await } else { Ok(()) }
    }
}
