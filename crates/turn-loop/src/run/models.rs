//! Which of the Turn's models is asked: the first, until it stays unavailable.

use tool_router::AttachmentError;

use super::Run;
use crate::{TurnError, record::Record};

impl Run<'_> {
    /// Asks the model's server what it really takes, and goes on with a Turn that has that.
    pub(super) async fn meet_the_model(&mut self) -> Result<(), TurnError> {
        let input_tokens = self.state.get().input_tokens();
        if let Some(served) = self.with_retries(|| self.model.for_turn(input_tokens)).await? {
            self.model = served;
        }
        self.use_the_model();
        self.has_met_the_model = true;
        self.check_attachments()
    }

    pub(super) fn use_the_model(&mut self) {
        self.turn = self.turn.on_model(self.model.name(), self.model.capabilities());
        self.steps.offer(self.answer_tool());
        let schema = self.native_schema().cloned();
        self.recorder.use_model(&self.model, self.plan, schema.as_ref(), &self.state.get());
    }

    /// Moves to the next model if `error` calls for that and there is one, and else gives it back.
    pub(super) fn fall_back(&mut self, error: TurnError) -> Result<(), TurnError> {
        let Some((next, rest)) = self.fallbacks.split_first().filter(|_| error.is_an_outage())
        else {
            return Err(error);
        };
        self.commit(Record::FellBack { model: next.name().to_owned(), reason: error.in_full() });
        (self.model, self.fallbacks) = (next.clone(), rest);
        (self.has_met_the_model, self.recovery) = (false, None);
        Ok(())
    }

    /// A model that was chosen for the prompt must see its files. Any other is told that it cannot.
    fn check_attachments(&self) -> Result<(), TurnError> {
        let state = self.state.get();
        let own = state.pending.iter().skip(state.left_over).flat_map(|it| &it.attachments);
        let mut unseen = own.filter(|file| !self.turn.capabilities().takes(file));
        let Some(file) = unseen.next().filter(|_| state.open.passed_models == 0) else {
            return Ok(());
        };
        let kind = if file.is_pdf() { "a PDF" } else { "an image" };
        let reason = format!("the model `{}` cannot be shown {kind}", self.turn.model());
        Err(AttachmentError { name: file.name.clone(), reason }.into())
    }
}
