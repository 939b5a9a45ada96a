//! The loop.

mod answer;
mod approvals;
mod budget;
mod calls;
mod compact;
mod hooks;
mod judge;
mod link;
mod models;
mod recorder;
mod recover;
mod retry;
mod sample;
mod summary;
mod summary_prompt;
mod take_up;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use step_capture::{StepRequest, Steps};
use tracing::{Instrument, info_span};
use turn_core::{FileEdit, Model, Reply, Turn, Usage};

use self::recover::Recovery;
pub use self::retry::Retries;
pub(crate) use self::{
    approvals::{Approvals, Recorded},
    budget::in_time,
    link::Link,
    recorder::{Recorder, storable},
};
use crate::{
    TurnError, event::Events, inbox::Inbox, live::LiveState, plan::Plan, record::Record,
    state::Next,
};

/// One turn while it runs. It does what the state says comes next, and commits what came of that.
pub(crate) struct Run<'a> {
    turn: Turn,
    plan: &'a Plan,
    /// The model that is asked, as its server serves it once it has been met; and those after it.
    model: Arc<dyn Model>,
    has_met_the_model: bool,
    fallbacks: &'a [Arc<dyn Model>],
    link: &'a Link,
    state: &'a LiveState,
    events: &'a Events,
    steps: Steps<'a>,
    recorder: &'a mut Recorder,
    /// There is one from a refusal until the next reply.
    recovery: Option<Recovery>,
    /// What the provider has counted of the attempt that is under way.
    streamed: Mutex<Usage>,
    /// What the model is to be told of the arguments that hooks have changed, by the call.
    changed: Mutex<BTreeMap<String, String>>,
    /// Why a hook wants the result of each of these calls held for the user's word.
    to_hold: Mutex<BTreeMap<String, String>>,
    /// What each call did to files, until its result is recorded.
    edits: Mutex<BTreeMap<String, Vec<FileEdit>>>,
}

impl<'a> Run<'a> {
    pub(crate) async fn until_answered(&mut self, inbox: &Inbox) -> Result<(), TurnError> {
        loop {
            let next = self.state.get().next(self.turn.capabilities(), self.plan.max_steps);
            let must_screen = self.screens() && self.state.get().unscreened().is_some();
            let outcome = match next {
                Next::Step | Next::Resend | Next::Calls | Next::Compact if self.is_suspended() => {
                    return Err(TurnError::Suspended);
                }
                Next::Step | Next::Compact if must_screen => Box::pin(self.screen_input()).await,
                Next::Calls => Box::pin(self.finish_calls()).await,
                Next::Step | Next::Resend | Next::Compact if !self.has_met_the_model => {
                    Box::pin(self.meet_the_model()).await
                }
                Next::Step => {
                    let number = self.state.get().steps as i64 + 1;
                    self.step().instrument(info_span!("step", turnstep.step = number)).await
                }
                Next::Resend => Box::pin(self.resend()).await,
                Next::Compact => Box::pin(self.compact()).await,
                Next::Answer => match Box::pin(self.conclude()).await? {
                    true if inbox.close_if_none_is_pending() => return Ok(()),
                    _ => Ok(()),
                },
                Next::OutOfAnswers(why) => return Err(TurnError::BadAnswer(why)),
                Next::OutOfSteps => return Err(TurnError::StepLimit(self.plan.max_steps)),
                Next::Stuck => return Err(TurnError::stuck(&self.state.get())),
            };
            outcome.or_else(|error| self.fall_back(error))?;
        }
    }

    async fn step(&mut self) -> Result<(), TurnError> {
        self.within_budget()?;
        let (screens, mut input) = (self.screens(), self.state.get().pending.clone());
        input.retain(|input| input.is_screened || !screens);
        let words: Vec<_> = input.iter().map(|input| input.text.clone()).collect();
        let step = self.steps.capture(&self.turn, &words).await?;
        let request = self.record(step, input);
        self.exchange(request).await
    }

    /// Gets the reply to a request that has been recorded, and runs its calls.
    async fn exchange(&mut self, request: StepRequest) -> Result<(), TurnError> {
        match self.sample(request).await {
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

    /// The whole of a turn that only compacts.
    pub(crate) async fn until_compacted(&mut self) -> Result<(), TurnError> {
        while self.state.get().can_compact() {
            let outcome = match self.has_met_the_model {
                true => self.compact().await,
                false => self.meet_the_model().await,
            };
            outcome.or_else(|error| self.fall_back(error))?;
        }
        Ok(())
    }

    pub(crate) fn new(
        turn: Turn,
        plan: &'a Plan,
        link: &'a Link,
        steps: Steps<'a>,
        recorder: &'a mut Recorder,
    ) -> Self {
        Self {
            turn,
            plan,
            model: plan.model.clone(),
            has_met_the_model: false,
            fallbacks: &plan.fallbacks,
            link,
            state: &link.state,
            events: &link.events,
            steps,
            recorder,
            recovery: None,
            streamed: Mutex::default(),
            changed: Mutex::default(),
            to_hold: Mutex::default(),
            edits: Mutex::default(),
        }
    }

    fn commit(&self, mut record: Record) {
        if let Record::Reply { reply: Reply { usage, .. }, .. } | Record::Lapsed { usage, .. } =
            &mut record
        {
            *usage = self.priced(*usage);
        }
        self.state.commit(record, Some(self.events));
    }

    fn is_suspended(&self) -> bool {
        self.link.suspension.is_cancelled() && !self.turn.cancellation().is_cancelled()
    }

    /// Comes before every side effect.
    async fn stored(&self) -> Result<(), TurnError> {
        Ok(self.turn.unless_cancelled(self.state.stored()).await??)
    }
}
