//! Shows each call to the hooks, and records it before it starts and when it finishes.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tool_router::{CallObserver, Effects, ResultStore, Review, ScriptLog};
use turn_core::{
    CallContext, CallScope, CancellationToken, Refusal, ToolCall, ToolOutput, ToolResult,
    async_trait,
};

use super::{Caller, Runner, approver::Verdict, progress::ProgressEvents};
use crate::{
    mask,
    record::{Record, now},
    state::{Call, FINAL_ANSWER, withheld},
};

/// Connects the router to the hooks and the journal, while one reply's calls run.
pub(super) struct Observer<'a> {
    pub(super) runner: &'a Runner<'a>,
    pub(super) caller: Caller,
    pub(super) progress: Arc<ProgressEvents>,
    /// Is cancelled once the user has sent a steer.
    pub(super) steer: CancellationToken,
}

impl Observer<'_> {
    fn is_the_answer(&self, call: &ToolCall) -> bool {
        call.name == FINAL_ANSWER && self.runner.needs_answer_tool()
    }

    fn has_hooks_for(&self, call: &ToolCall) -> bool {
        self.runner.context.call_hooks().next().is_some() && !self.is_the_answer(call)
    }

    fn record_start(&self, call: &ToolCall, is_external: bool) -> Result<(), String> {
        self.check_for_safety_stop()?;
        let context = self.runner.context;
        let is_as_recorded = |arguments: &str| {
            context.state().call(&call.id).is_some_and(|recorded| recorded.arguments() == arguments)
        };
        let arguments = (!is_as_recorded(&call.arguments))
            .then(|| mask::json(&call.arguments, context.secrets()))
            .filter(|masked| !is_as_recorded(masked));
        context.commit(Record::Call { id: call.id.clone(), arguments, is_external, at: now() });
        Ok(())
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
    fn supplied_result(&self, call: &ToolCall) -> Option<ToolOutput> {
        self.runner.context.state().call(&call.id)?.supplied_result.clone()
    }

    async fn review(&self, call: &ToolCall) -> Result<Review, String> {
        let context = self.runner.context;
        self.check_for_safety_stop()?;
        if context.signals.is_suspended() {
            return Err(Refusal::Paused.to_string());
        }
        // The model's own calls are skipped before they get here, but a script's must keep its place.
        if let Some(reason) = context.state().call(&call.id).and_then(Call::denial) {
            return Err(reason);
        }
        if self.is_the_answer(call) && context.state().current_calls().nth(1).is_some() {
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
        let outer_ids = context.ancestry().filter_map(|turn| turn.live.parent_call_id());
        let ids = [&call.id].into_iter().chain(outer_ids);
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
            // A call that is aborted stays on record as running, exactly as after a kill. A script
            // can stop between any two of its calls.
            let is_stopped =
                !call.is_running() || call.script.is_some() || signals.abort.is_cancelled();
            call.is_blocked() || signals.is_suspended() && is_stopped
        })
    }

    fn starting(&self, call: &ToolCall) -> Result<(), String> {
        self.record_start(call, false)
    }

    fn hand_out(&self, call: &ToolCall) -> Result<(), String> {
        self.record_start(call, true)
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

    fn script_starting(&self, script: &ToolCall) {
        let context = self.runner.context;
        let is_new = context.state().call(&script.id).is_some_and(|call| call.script.is_none());
        if is_new {
            context.commit(Record::Script { id: script.id.clone(), at: now() });
        }
    }

    fn script_log(&self, script: &ToolCall) -> Option<ScriptLog> {
        self.runner.context.state().script_log(&script.id)
    }

    fn script_called(&self, script: &ToolCall, call: &ToolCall) {
        let context = self.runner.context;
        let call = ToolCall::new(
            &call.id,
            mask::text(&call.name, context.secrets()),
            mask::json(&call.arguments, context.secrets()),
        );
        context.commit(Record::ScriptCall { id: script.id.clone(), call });
    }

    async fn release(&self, call: &ToolCall, scope: &CallScope) -> Result<(), String> {
        let runner = self.runner;
        let held = runner.context.state().call(&call.id).and_then(Call::held_result);
        let Some((result, effects)) = held else { return Ok(()) };
        let (name, question) = runner.question_about(&result, &effects);
        let verdict = runner.ask_in_scope(scope, &call.id, &name, question).await;
        let verdict = verdict.map_err(|error| withheld(&error.to_string()).to_text())?;
        runner.commit_verdict(result, effects, &verdict);
        match verdict {
            Verdict::Allowed => Ok(()),
            Verdict::Refused(reason) => Err(withheld(&reason).to_text()),
            Verdict::Deferred => Err(Refusal::Paused.to_string()),
        }
    }
}
