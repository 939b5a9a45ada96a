//! Captures Steps, and records their requests.

use std::{sync::Arc, time::UNIX_EPOCH};

use step_capture::{SentStep, StepRequest, Steps};
use tracing::{Instrument, Span, info_span};
use turn_core::{Item, Model, ToolCall};

use super::Runner;
use crate::{
    Event, TurnError,
    record::{Record, SummaryRequest, now},
    state::{Input, State},
};

impl Runner<'_> {
    /// Captures the world anew, and records the request that shows it to the model.
    pub(super) async fn capture(&mut self) -> Result<(), TurnError> {
        // The last Step keeps its MCP connections open for as long as it is held.
        self.request = None;
        prepare_capture(&mut self.steps, &self.context.state(), &*self.model);
        if self.supported_schema().is_some() {
            // A repair may have withdrawn or restored the schema since the last Step.
            self.set_answer_format();
        }
        let (input, own_texts, number) = {
            let state = self.context.state();
            let input: Vec<Input> = state.input.ready().cloned().collect();
            // A killed turn's input must not require a server. A broken one would fail every turn.
            let own = input.iter().filter(|input| input.turn == state.turn.number);
            let own_texts: Vec<String> = own.map(|input| input.own_words().to_owned()).collect();
            (input, own_texts, state.last_step.number + 1)
        };
        self.step_span = info_span!("step", turnstep.step = number as i64);
        let capturing = self.steps.capture(&self.turn, &own_texts);
        let capturing = capturing.instrument(self.step_span.clone());
        let step = self.context.signals.unless_suspended(capturing).await??;

        for message in self.requests.new_warnings(&step) {
            self.context.warn(message);
        }
        let (record, request) = self.requests.step(&self.context.state(), &step, &input);
        self.commit(Record::Step(record.into()));
        self.request = Some(request);
        Ok(())
    }

    /// Records the request for the rest of a paused reply. The provider takes nothing after that reply,
    /// so the model is told of no change, and its calls run only under the contracts that it has seen.
    pub(super) async fn continue_reply(&mut self) -> Result<(), TurnError> {
        let record = self.requests.continuing_step(&self.context.state());
        self.commit(Record::Step(record.into()));
        self.request = Some(self.resume_step(self.model.clone(), &[]).await?);
        Ok(())
    }

    /// Captures the world anew for a Step that an earlier process recorded, to be answered by `model`.
    /// The servers of the `calls` are required.
    pub(super) async fn resume_step(
        &mut self,
        model: Arc<dyn Model>,
        calls: &[ToolCall],
    ) -> Result<StepRequest, TurnError> {
        prepare_capture(&mut self.steps, &self.context.state(), &*self.model);
        let mut sent = {
            let last_step = &self.context.state().last_step;
            SentStep::new(
                last_step.contracts.clone(),
                last_step.captured_at().unwrap_or(UNIX_EPOCH),
            )
        };
        for call in calls {
            sent = sent.require_tool(&call.name);
            if let Some(script) = self.context.state().script_run_by(&call.id) {
                // A script may put a name together, so its code does not name every tool that it calls.
                for open in script.open_calls() {
                    sent = sent.require_tools_of_script(&open.written.name);
                }
                sent = sent.require_tools_of_script(&call.arguments);
            }
        }
        let resuming = self.steps.resume(&self.turn, sent, model, self.requests.unanswered_step());
        Ok(self.context.signals.unless_suspended(resuming).await??)
    }

    /// Records a request for a summary.
    pub(super) fn begin_summary(&mut self, request: SummaryRequest) {
        if request.attempt == 0 {
            self.context.events.send(|| Event::Compacting);
        }
        self.request = None;
        self.step_span = Span::none();
        let record = self.requests.summary_step(&self.context.state(), request);
        self.commit(Record::Step(record.into()));
    }

    pub(super) fn compact(&mut self, items: Vec<Item>, summary: Option<String>) {
        self.commit(Record::Compacted { items, at: now() });
        match summary {
            Some(summary) => self.context.events.send(|| Event::Compacted { summary }),
            None => {
                self.context.warn("the compacted history is still too long, so less is kept".into())
            }
        }
    }
}

/// Passes on everything that a capture for `model` needs from the session's state.
pub(crate) fn prepare_capture(steps: &mut Steps<'_>, state: &State, model: &dyn Model) {
    steps.set_effects(state.files_seen(), state.tools_loaded());
    steps.set_tools_seen(state.tools_seen());
    steps.set_tool_list(state.tool_list(model));
}
