//! Runs a reply's calls, and records their results.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use futures::future::{Either, select};
use step_capture::Sampled;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tool_router::{Effects, ResultStore};
use tracing::Instrument;
use turn_core::{
    CancellationToken, Content, Delta, Model, ModelError, Part, Piece, Reply, Request, ToolCall,
    ToolResult, async_trait,
};

use turnstep_text::error_chain;

use super::{RunContext, Runner, approver::Verdict, observer::Observer, progress::ProgressEvents};
use crate::{
    TurnError, mask,
    record::{Question, Record, now},
    state::{CallStatus, held_text, withheld},
};

const AGENT_HAD_BEGUN: &str = "Its agent had begun, and may have done a part of its task.";

/// The turn that made a call. An agent that runs as a tool finds this in its call's extensions.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) context: Weak<RunContext>,
    /// Takes an error that the calling turn must stop with.
    pub(crate) errors: UnboundedSender<TurnError>,
}

#[async_trait]
impl ResultStore for Caller {
    async fn read(&self, call_id: &str) -> Result<Arc<String>, String> {
        let context = self.context.upgrade().ok_or("The turn is over.")?;
        let key = context.state().whole_texts.get(call_id).copied().ok_or(
            "No long result has that call_id. Use the one that the note in the result gives.",
        )?;
        match context.live.whole_texts().read(key).await {
            Ok(text) => text.ok_or_else(|| "That result is no longer kept.".to_owned()),
            Err(error) => Err(format!("The result cannot be read: {}.", error_chain(&error))),
        }
    }
}

impl Runner<'_> {
    pub(super) async fn run_calls(&mut self) -> Result<(), TurnError> {
        let sampled = match self.sampled.take() {
            Some(sampled) => sampled,
            None => Box::pin(self.resume_calls()).await?,
        };
        let (errors, mut reported_errors) = unbounded_channel();
        let caller = Caller { context: Arc::downgrade(self.context), errors };
        let progress = Arc::new(ProgressEvents::new(self.context));
        let steer = CancellationToken::new();
        let observer =
            Observer { runner: self, caller, progress: progress.clone(), steer: steer.clone() };
        let on_progress = move |id: &str, report| progress.send(id, report);
        let (_, turn) = {
            let running =
                pin!(sampled.run(&observer, on_progress).instrument(self.step_span.clone()));
            // The steer is polled first, so that a call which ends after it knows of it.
            match select(pin!(self.context.live.steered()), running).await {
                Either::Left(((), running)) => {
                    steer.cancel();
                    running.await
                }
                Either::Right((outcome, _)) => outcome,
            }
        };
        self.turn = turn;
        if self.turn.cancellation().is_cancelled() {
            return Err(TurnError::Cancelled);
        }
        reported_errors.try_recv().map_or(Ok(()), Err)
    }

    pub(super) fn skip_call(&self, mut result: ToolResult) {
        if let Some(script) = self.context.state().script_run_by(&result.call_id) {
            result.output = script.with_earlier_calls(result.output);
        }
        self.commit_result(result, Effects::default());
    }

    /// Asks the user whether the model or a script may see a result that a hook has held back.
    pub(super) async fn release_result(
        &mut self,
        result: ToolResult,
        effects: Effects,
    ) -> Result<(), TurnError> {
        let (name, question) = self.question_about(&result, &effects);
        let verdict = self.ask_for_hook(&result.call_id, &name, question).await?;
        self.commit_verdict(result, effects, &verdict);
        Ok(())
    }

    /// Returns the name of a held result's tool, and what the user is asked about the result.
    pub(super) fn question_about(
        &self,
        result: &ToolResult,
        effects: &Effects,
    ) -> (String, Question) {
        let name = self.context.state().call(&result.call_id).map(|call| call.written.name.clone());
        let reason = self.open_reason(&result.call_id).unwrap_or_default();
        (name.unwrap_or_default(), Question { detail: held_text(result, effects), reason })
    }

    /// Records a held result as the user has decided, unless they will answer in a later process.
    pub(super) fn commit_verdict(
        &self,
        mut result: ToolResult,
        mut effects: Effects,
        verdict: &Verdict,
    ) {
        match verdict {
            Verdict::Allowed => {}
            Verdict::Refused(reason) => {
                result.output = withheld(reason);
                effects.withhold_result();
            }
            Verdict::Deferred => return,
        }
        self.commit(Record::Result { result, effects, at: now() });
    }

    /// Rebuilds the reply that an earlier process received, with only the calls that can go on now.
    async fn resume_calls(&mut self) -> Result<Sampled, TurnError> {
        self.probe_model_if_available().await?;
        let (mut calls, mut needing_tools) = (Vec::new(), Vec::new());
        for call in self.context.state().calls_to_run() {
            calls.push(Part::call(call.written.clone()));
            if call.supplied_result.is_none() {
                needing_tools.push(call.written.clone());
            }
        }
        let model = Arc::new(RecordedReply(calls.into_iter().collect()));
        let request = self.resume_step(model, &needing_tools).await?;
        for ToolCall { id, name, .. } in
            needing_tools.iter().filter(|it| request.is_stale(&it.name))
        {
            let warning =
                format!("`{name}` ({id}) is not run, since its tool has changed or is gone");
            self.context.warn(warning);
        }
        request.sample(&mut |_| {}).await.map_err(|error| TurnError::Model { error, attempts: 1 })
    }

    pub(super) fn commit_result(&self, mut result: ToolResult, mut effects: Effects) {
        mask::effects(&mut effects, self.context.secrets());
        let hold_reason = self.context.state().call(&result.call_id).and_then(|call| {
            if call.nested.last().is_some_and(|last| !matches!(last, Record::TurnEnded { .. })) {
                result.output.content.push(Content::text(AGENT_HAD_BEGUN));
            }
            if let CallStatus::Running { hold_reason } = &call.status {
                hold_reason.clone()
            } else {
                None
            }
        });
        self.commit(match hold_reason {
            Some(reason) => Record::Held { result, effects, reason },
            None => Record::Result { result, effects, at: now() },
        });
    }
}

/// Answers a resumed request with the reply that the journal recorded for it.
struct RecordedReply(Reply);

#[async_trait]
impl Model for RecordedReply {
    fn name(&self) -> &str {
        "journal"
    }

    fn encode(&self, _: Piece<'_>, _: &mut Vec<u8>) {}

    async fn send(
        &self,
        _: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        Ok(self.0.clone())
    }
}
