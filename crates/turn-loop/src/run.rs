//! The loop.

use std::sync::Arc;

use step_capture::Steps;
use tracing::{Instrument, info_span};
use turn_core::{Model, Turn, Usage};

use crate::{
    Answer, TurnError, builder::Settings, conversation::Conversation, event::Events, inbox::Inbox,
};

/// One turn while it runs.
pub(crate) struct Run<'a> {
    pub(crate) turn: Turn,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) settings: &'a Settings,
    pub(crate) conversation: &'a mut Conversation,
    pub(crate) steps: Steps<'a>,
    pub(crate) inbox: &'a Inbox,
    pub(crate) events: &'a Events,
    pub(crate) usage: Usage,
}

impl Run<'_> {
    pub(crate) async fn until_answered(&mut self) -> Result<Answer, TurnError> {
        for _ in 0..self.settings.max_steps {
            let span = info_span!("step", turnstep.step = self.conversation.steps + 1);
            match self.step().instrument(span).await {
                Ok(Some(text)) if self.inbox.close_if_empty() => {
                    return Ok(Answer { text, usage: self.usage });
                }
                Ok(_) => {}
                Err(error) if error.is_overflow() && self.conversation.can_compact() => {
                    self.compact_after_overflow().await?;
                }
                Err(error) => return Err(error),
            }
        }
        Err(TurnError::StepLimit(self.settings.max_steps))
    }

    /// Gives the model's words if it called no tool.
    async fn step(&mut self) -> Result<Option<String>, TurnError> {
        self.conversation.pending.extend(self.inbox.take());
        if self.conversation.is_nearly_full(self.turn.capabilities()) {
            self.compact().await?;
        }
        let step = self.steps.capture(&self.turn, &self.conversation.pending).await?;
        let sampled = step.sample(|step| self.ask(step)).await?;
        if sampled.reply().calls().next().is_none() {
            return Ok(Some(sampled.reply().to_text()));
        }
        self.turn = self.act(sampled).await?;
        Ok(None)
    }
}
