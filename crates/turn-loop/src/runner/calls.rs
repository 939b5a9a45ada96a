//! Runs a reply's calls, and records each one before it starts and when it finishes.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use futures::future::{Either, select};
use sha2::{Digest, Sha256};
use step_capture::Sampled;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tool_router::{CallObserver, Effects, ResultStore, Review};
use tracing::Instrument;
use turn_core::{
    CallContext, CancellationToken, Content, Delta, Model, ModelError, Part, Piece, Refusal, Reply,
    Request, ToolCall, ToolOutput, ToolResult, async_trait,
};

use turnstep_text::error_chain;

use super::{RunContext, Runner, approver::Verdict, progress::ProgressEvents};
use crate::{
    TurnError, mask,
    record::{Question, Record, now},
    state::{CallStatus, FINAL_ANSWER, withheld},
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
        let progress = Arc::new(ProgressEvents::new(self.context.events.clone()));
        let steer = CancellationToken::new();
        let observer =
            Observer { runner: self, caller, progress: progress.clone(), steer: steer.clone() };
        let on_progress = move |id: &str, report| progress.send(id, report);
        let (_, turn) = {
            let running =
                pin!(sampled.run(&observer, on_progress).instrument(self.step_span.clone()));
            match select(running, pin!(self.context.live.steered())).await {
                Either::Left((outcome, _)) => outcome,
                Either::Right(((), running)) => {
                    steer.cancel();
                    running.await
                }
            }
        };
        self.turn = turn;
        if self.turn.cancellation().is_cancelled() {
            return Err(TurnError::Cancelled);
        }
        reported_errors.try_recv().map_or(Ok(()), Err)
    }

    pub(super) fn skip_call(&self, result: ToolResult) {
        self.commit_result(result, Effects::default());
    }

    /// Asks the user whether the model may see a result that a hook has held back.
    pub(super) async fn release_result(
        &mut self,
        mut result: ToolResult,
        mut effects: Effects,
    ) -> Result<(), TurnError> {
        let id = result.call_id.clone();
        let name = self.context.state().call(&id).map(|call| call.written.name.clone());
        let reason = self.open_reason(&id).unwrap_or_default();
        let question = Question { detail: result.output.to_text(), reason };
        match self.ask_for_hook(&id, &name.unwrap_or_default(), question).await? {
            Verdict::Allowed => {}
            Verdict::Refused(reason) => {
                result.output = withheld(&reason);
                effects.withhold_result();
            }
            Verdict::Deferred => return Ok(()),
        }
        self.commit(Record::Result { result, effects, at: now() });
        Ok(())
    }

    /// Rebuilds the reply that an earlier process received, with only the calls that have yet to run.
    async fn resume_calls(&mut self) -> Result<Sampled, TurnError> {
        self.probe_model_if_available().await?;
        let calls: Vec<ToolCall> = {
            let state = self.context.state();
            let open = state.turn.calls.iter().filter(|call| call.needs_running());
            open.map(|call| call.written.clone()).collect()
        };
        let reply = calls.iter().cloned().map(Part::call).collect();
        let request = self.resume_step(Arc::new(RecordedReply(reply)), &calls).await?;
        for ToolCall { id, name, .. } in calls.iter().filter(|call| request.is_stale(&call.name)) {
            let warning =
                format!("`{name}` ({id}) is not run, since its tool has changed or is gone");
            self.context.warn(warning);
        }
        request.sample(&mut |_| {}).await.map_err(|error| TurnError::Model { error, attempts: 1 })
    }

    fn commit_result(&self, mut result: ToolResult, mut effects: Effects) {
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

/// Connects the router to the hooks and the journal, while one reply's calls run.
struct Observer<'a> {
    runner: &'a Runner<'a>,
    caller: Caller,
    progress: Arc<ProgressEvents>,
    /// Is cancelled once the user has sent a steer.
    steer: CancellationToken,
}

impl Observer<'_> {
    fn is_the_answer(&self, call: &ToolCall) -> bool {
        call.name == FINAL_ANSWER && self.runner.needs_answer_tool()
    }

    fn has_hooks_for(&self, call: &ToolCall) -> bool {
        self.runner.context.call_hooks().next().is_some() && !self.is_the_answer(call)
    }

    fn check_for_safety_stop(&self) -> Result<(), String> {
        if self.runner.context.ancestry().any(|context| context.state().safety_stop().is_some()) {
            return Err("the provider has stopped this conversation".to_owned());
        }
        Ok(())
    }
}

#[async_trait]
impl CallObserver for Observer<'_> {
    async fn review(&self, call: &ToolCall) -> Result<Review, String> {
        let context = self.runner.context;
        self.check_for_safety_stop()?;
        if context.signals.is_suspended() {
            return Err(Refusal::Paused.to_string());
        }
        if self.is_the_answer(call) && context.state().turn.calls.len() > 1 {
            return Err("give your answer alone, once you have seen the other results".to_owned());
        }
        let mut review = if self.has_hooks_for(call) {
            Box::pin(self.runner.before_call(call)).await?
        } else {
            Review::default()
        };
        // A call that has started was asked about by its handler, which asks again if it needs to.
        let has_started = context.state().call(&call.id).is_some_and(|it| it.started_at.is_some());
        if !has_started && review.ask.is_none() {
            review.ask = self.runner.open_reason(&call.id);
        }
        Ok(review)
    }

    fn context(&self, call: &ToolCall, call_context: CallContext) -> CallContext {
        let context = self.runner.context;
        let ids = [&call.id].into_iter().chain(context.events.path.iter().rev());
        let identities =
            context.ancestry().zip(ids).map(|(turn, id)| turn.state().call_identity(id));
        let key =
            hex::encode(&identities.fold(Sha256::new(), Sha256::chain_update).finalize()[..16]);
        let results: Arc<dyn ResultStore> = Arc::new(self.caller.clone());
        let call_context = call_context.with_key(key).with_steer_signal(self.steer.clone());
        call_context.with_extension(self.caller.clone()).with_extension(results)
    }

    fn is_paused(&self, call: &ToolCall) -> bool {
        let context = self.runner.context;
        let signals = &context.signals;
        context.state().call(&call.id).is_some_and(|call| {
            // A call that is aborted stays on record as running, exactly as after a kill.
            let is_stopped = !call.is_running() || signals.abort.is_cancelled();
            call.is_blocked() || signals.is_suspended() && is_stopped
        })
    }

    fn starting(&self, call: &ToolCall) -> Result<(), String> {
        self.check_for_safety_stop()?;
        let context = self.runner.context;
        let is_as_recorded = |arguments: &str| {
            context.state().call(&call.id).is_some_and(|recorded| recorded.arguments() == arguments)
        };
        let arguments = (!is_as_recorded(&call.arguments))
            .then(|| mask::json(&call.arguments, context.secrets()))
            .filter(|masked| !is_as_recorded(masked));
        context.commit(Record::Call { id: call.id.clone(), arguments, at: now() });
        Ok(())
    }

    async fn stored(&self) -> Result<(), String> {
        let live = &self.runner.context.live;
        let must_sync = live.state().turn.must_sync_calls();
        let stored = if must_sync { live.synced().await } else { live.stored().await };
        stored.map_err(|_| "the session's journal cannot be written".to_owned())
    }

    fn warn(&self, message: String) {
        self.runner.context.warn(message);
    }

    async fn revise(&self, call: &ToolCall, output: ToolOutput) -> ToolOutput {
        if !self.has_hooks_for(call) {
            return output;
        }
        Box::pin(self.runner.after_call(call, output)).await
    }

    fn keep_whole_text(&self, text: Arc<String>) -> Option<u64> {
        Some(self.runner.context.live.commit_whole_text(text))
    }

    fn finished(&self, _: &ToolCall, result: &ToolResult, effects: Effects) {
        self.progress.finish(&result.call_id);
        self.runner.commit_result(result.clone(), effects);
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
