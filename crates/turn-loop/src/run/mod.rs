//! The loop.

mod budget;
mod calls;
mod compact;
mod judge;
mod recorder;
mod recover;
mod retry;
mod sample;
mod summary;
mod summary_prompt;

use std::sync::Arc;

use parking_lot::Mutex;
use step_capture::Steps;
use tracing::{Instrument, info_span};
use turn_core::{Model, Reply, Turn, TurnBuilder};

pub use self::retry::Retries;
pub(crate) use self::{
    budget::{Meter, in_time},
    recorder::Recorder,
    recover::Recovery,
};
use crate::{TurnError, event::Events, inbox::Inbox, live::LiveState, record::Record, state::Next};

/// One turn while it runs. It does what the state says comes next, and commits what came of that.
pub(crate) struct Run<'a> {
    pub(crate) turn: Turn,
    /// The session's model, as its server serves it.
    pub(crate) model: Arc<dyn Model>,
    pub(crate) settings: &'a Settings,
    pub(crate) state: &'a LiveState,
    pub(crate) steps: Steps<'a>,
    pub(crate) recorder: &'a mut Recorder,
    pub(crate) events: &'a Events,
    /// There is one from a refusal until the next reply.
    pub(crate) recovery: Option<Recovery>,
    pub(crate) meter: Mutex<Meter>,
}

/// What the embedder has set for every turn.
pub(crate) struct Settings {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) system: String,
    pub(crate) max_steps: usize,
    pub(crate) retries: Retries,
}

impl Run<'_> {
    pub(crate) async fn until_answered(&mut self, inbox: &Inbox) -> Result<(), TurnError> {
        loop {
            let next = self.state.get().next(self.turn.capabilities(), self.settings.max_steps);
            match next {
                Next::Step => {
                    let number = self.state.get().steps + 1;
                    self.step().instrument(info_span!("step", turnstep.step = number)).await?;
                }
                Next::Compact => self.compact().await?,
                Next::Answer if inbox.close_if_none_is_pending() => return Ok(()),
                Next::Answer => {}
                Next::OutOfSteps => return Err(TurnError::StepLimit(self.settings.max_steps)),
                Next::Stuck => return Err(TurnError::stuck(&self.state.get())),
            }
        }
    }

    async fn step(&mut self) -> Result<(), TurnError> {
        self.within_budget()?;
        let input = self.state.get().pending.clone();
        let step = self.steps.capture(&self.turn, &input).await?;
        match self.sample(step, input).await {
            Ok(sampled) if self.is_checking() => {
                Box::pin(self.narrow_down(sampled.reply().usage)).await
            }
            Ok(mut sampled) => {
                self.accept(&mut sampled);
                self.run_calls(sampled).await
            }
            Err(TurnError::Model { error, attempts }) => {
                Box::pin(self.recover(error, attempts)).await
            }
            Err(error) => Err(error),
        }
    }

    /// Asks the model's server what it really takes, and freezes the Turn with that.
    pub(crate) async fn meet_the_model(&mut self, turn: TurnBuilder) -> Result<(), TurnError> {
        let input_tokens = self.state.get().input_tokens();
        if let Some(model) = self.with_retries(|| self.model.for_turn(input_tokens)).await? {
            self.turn = turn.model(model.name(), model.capabilities()).build();
            self.model = model;
        }
        self.recorder.use_model(&self.model, self.settings, &self.state.get());
        Ok(())
    }

    fn commit(&self, mut record: Record) {
        if let Record::Reply { reply: Reply { usage, .. }, .. } | Record::Lapsed { usage, .. } =
            &mut record
        {
            *usage = self.priced(*usage);
        }
        self.state.commit(record, Some(self.events));
    }

    /// Comes before every side effect.
    async fn stored(&self) -> Result<(), TurnError> {
        Ok(self.turn.unless_cancelled(self.state.stored()).await??)
    }
}
