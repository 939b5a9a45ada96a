//! Runs a reply's calls, each recorded before it starts.

use sha2::{Digest, Sha256};
use step_capture::Sampled;
use tool_router::{CallObserver, Review};
use turn_core::{
    Content, FileEdit, Progress, Refusal, ToolCall, ToolOutput, ToolResult, async_trait,
};

use super::Run;
use crate::{
    Event, TurnError, mask,
    record::{Question, Record, now},
    state::{FINAL_ANSWER, withheld},
};

const BEGUN: &str = "Its agent had begun, and may have done a part of its task.";

impl Run<'_> {
    pub(super) async fn run_calls(&mut self, sampled: Sampled) -> Result<(), TurnError> {
        if sampled.reply().calls().next().is_none() {
            return Ok(());
        }
        let events = self.events.clone();
        let on_progress = move |id: &str, Progress { message, done, total }| {
            events.send(|| Event::CallProgress { id: id.to_owned(), message, done, total });
        };
        (_, self.turn) = sampled.run(self, on_progress).await;
        self.end_calls().await
    }

    /// Asks about the results that hooks have held. If anything still waits then, the turn pauses.
    pub(super) async fn end_calls(&mut self) -> Result<(), TurnError> {
        let held = self.state.get().open.held.clone();
        for (id, mut result) in held {
            let name = self.state.get().call(&id).map(|it| it.call.name.clone());
            let reason = self.open_reason(&id).unwrap_or_default();
            let question = Question { detail: result.output.to_text(), reason };
            match Box::pin(self.ask((&id, &name.unwrap_or_default()), question)).await {
                Ok(None) => {}
                Ok(Some(why)) => result.output = withheld(&why),
                Err(_) => continue,
            }
            self.commit(self.record_of(result));
        }
        // The results are stored with the next Step, so only a pause waits for them here.
        if self.turn.cancellation().is_cancelled() {
            return Err(TurnError::Cancelled);
        } else if self.state.get().has_open_calls() {
            self.stored().await?;
            return Err(self.paused());
        }
        let read_before_a_pause = self.state.get().open.files_read.clone();
        read_before_a_pause.into_iter().rev().for_each(|it| self.steps.files_seen().note_older(it));
        Ok(())
    }

    fn record_of(&self, result: ToolResult) -> Record {
        let edits = self.edits.lock().remove(&result.call_id).unwrap_or_default();
        Record::Result { result, edits, at: now() }
    }

    fn is_the_answer(&self, call: &ToolCall) -> bool {
        call.name == FINAL_ANSWER
            && self.plan.answer_schema.is_some()
            && self.native_schema().is_none()
    }

    fn has_hooks_for(&self, call: &ToolCall) -> bool {
        self.link.call_hooks().next().is_some() && !self.is_the_answer(call)
    }
}

#[async_trait]
impl CallObserver for Run<'_> {
    async fn review(&self, call: &ToolCall) -> Result<Review, String> {
        if self.is_suspended() {
            self.link.paused.lock().insert(call.id.clone());
            return Err(Refusal::Paused.to_string());
        }
        if self.is_the_answer(call) && self.state.get().calls().len() > 1 {
            return Err("give your answer alone, once you have seen the other results".to_owned());
        }
        let mut review = match self.has_hooks_for(call) {
            true => Box::pin(self.before_call(call)).await?,
            false => Review::default(),
        };
        // A handler that asked will do so again, if it still needs to.
        if self.state.get().call(&call.id).is_some_and(|it| it.at.is_none()) {
            review.ask = review.ask.or_else(|| self.open_reason(&call.id));
        }
        Ok(review)
    }

    fn key(&self, call: &ToolCall) -> Option<String> {
        let ids = [&call.id].into_iter().chain(self.events.path.iter().rev());
        let places = self.link.and_above().zip(ids).map(|(link, id)| link.state.get().place_of(id));
        Some(hex::encode(&places.fold(Sha256::new(), Sha256::chain_update).finalize()[..16]))
    }

    fn is_paused(&self, call: &ToolCall) -> bool {
        self.link.paused.lock().contains(&call.id)
    }

    fn starting(&self, call: &ToolCall) -> Result<(), String> {
        let is_as_recorded = |arguments: &str| {
            self.state.get().call(&call.id).is_some_and(|it| it.call.arguments == arguments)
        };
        let arguments = (!is_as_recorded(&call.arguments))
            .then(|| mask::json(&call.arguments, self.steps.secrets()))
            .filter(|masked| !is_as_recorded(masked));
        self.commit(Record::Call { id: call.id.clone(), arguments, at: now() });
        Ok(())
    }

    /// A power cut must not leave a journal that says of a call which has run that it still waits.
    async fn stored(&self) -> Result<(), String> {
        let has_waited = self.state.get().open.has_waited;
        let stored = if has_waited { self.state.synced().await } else { self.state.stored().await };
        stored.map_err(|_| "the session's journal cannot be written".to_owned())
    }

    async fn revise(&self, call: &ToolCall, output: ToolOutput) -> ToolOutput {
        if !self.has_hooks_for(call) {
            return output;
        }
        let (mut output, ask) = Box::pin(self.after_call(call, output)).await;
        output.content.extend(self.changed.lock().remove(&call.id).map(Content::text));
        self.to_hold.lock().extend(ask.map(|reason| (call.id.clone(), reason)));
        output
    }

    fn edited(&self, call: &ToolCall, mut edits: Vec<FileEdit>) {
        let texts = edits.iter_mut().flat_map(|edit| [&mut edit.path, &mut edit.diff]);
        texts.for_each(|text| self.steps.secrets().redact(text));
        self.edits.lock().insert(call.id.clone(), edits);
    }

    fn finished(&self, call: &ToolCall, result: &ToolResult) {
        let mut result = result.clone();
        if self.state.get().open.has_an_unfinished_agent(&call.id) {
            result.output.content.push(Content::text(BEGUN));
        }
        let reason = self.to_hold.lock().remove(&call.id);
        self.commit(match reason {
            Some(reason) => Record::Held { result, reason },
            None => self.record_of(result),
        });
    }
}
