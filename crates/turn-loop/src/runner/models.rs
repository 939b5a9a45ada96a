//! Probes the active model, and moves to the next one.

use std::sync::Arc;

use turn_core::{Model, ModelError};

use super::Runner;
use crate::{
    TurnError,
    record::{ModelLimits, Record},
};

impl Runner<'_> {
    /// Asks the model's server what the model really accepts, such as its loaded window.
    pub(super) async fn probe_model(&mut self) -> Result<(), TurnError> {
        match self.ask_server().await? {
            Ok(served) => {
                self.use_model(served);
                let enforces_schema = self.supported_schema().is_some();
                self.commit(Record::Probed(ModelLimits::new(
                    self.turn.capabilities(),
                    enforces_schema,
                )));
            }
            Err(error) => self.commit_failure(error, ""),
        }
        Ok(())
    }

    /// Probes the model for calls that it wrote earlier. Those run even if its server is down now.
    pub(super) async fn probe_model_if_available(&mut self) -> Result<(), TurnError> {
        let served = self.ask_server().await?.ok().flatten();
        self.use_model(served);
        Ok(())
    }

    pub(super) fn fall_back(&mut self, reason: String) {
        let Some((next, rest)) = self.fallbacks.split_first() else { return };
        self.commit(Record::FellBack { model: next.name().to_owned(), reason });
        self.model = next.clone();
        self.fallbacks = rest;
        self.held_reply = None;
    }

    async fn ask_server(&self) -> Result<Result<Option<Arc<dyn Model>>, ModelError>, TurnError> {
        self.stored().await?;
        let input_tokens = self.context.state().input_tokens();
        let probing = self.context.signals.unless_suspended(self.model.for_turn(input_tokens));
        self.turn.unless_cancelled(probing).await?
    }

    /// Prepares the Turn, the tools and the encoder for the active model, as its server has `served` it.
    fn use_model(&mut self, served: Option<Arc<dyn Model>>) {
        if let Some(served) = served {
            self.model = served;
        }
        self.turn = self.turn.with_model(self.model.name(), self.model.capabilities());
        self.requests.use_model(&self.model, &self.context.agent, &self.context.state());
        self.set_answer_format();
    }
}
