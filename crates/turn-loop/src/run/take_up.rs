//! Finishes the Step that a paused or killed process left: its request, or its calls.

use step_capture::{Earlier, TakenUp};
use tool_router::CallObserver;
use turn_core::{Part, Refusal, Reply, ToolCall, ToolOutput, ToolResult};

use super::Run;
use crate::{TurnError, record::Record, state::UNKNOWN};

impl Run<'_> {
    /// Sends the same bytes again, as a retry.
    pub(super) async fn resend(&mut self) -> Result<(), TurnError> {
        self.within_budget()?;
        let taken_up = self.take_up(&Reply::default()).await?;
        let request = taken_up.request(self.model.clone(), self.recorder.unanswered());
        self.commit(Record::Retry { reason: "the turn stopped before the reply".to_owned() });
        self.exchange(request).await
    }

    /// Runs those calls of the last reply that had no effect yet and were not denied.
    pub(super) async fn finish_calls(&mut self) -> Result<(), TurnError> {
        // They are this model's calls, whether or not its server is there now.
        if self.meet_the_model().await.is_err() {
            self.use_the_model();
        }
        let mut reply = self.open_calls();
        reply.parts.retain(|part| {
            let Part::Call { call, .. } = part else { return false };
            let Some(why) = self.why_not_run(&call.id, &call.arguments) else { return true };
            let result = ToolResult { call_id: call.id.clone(), output: ToolOutput::error(why) };
            self.finished(call, &result);
            false
        });
        if reply.parts.is_empty() {
            return self.end_calls().await;
        }
        let taken_up = self.take_up(&reply).await?;
        for ToolCall { id, name, .. } in reply.calls().filter(|it| taken_up.has_lost(&it.name)) {
            self.warn(format!("`{name}` ({id}) is not run, since its tool has changed or is gone"));
        }
        self.run_calls(taken_up.reply(reply)).await
    }

    /// The calls that have not given a result, as the model wrote them.
    fn open_calls(&self) -> Reply {
        let state = self.state.get();
        let is_open = |id: &str| {
            state.call(id).is_some_and(|it| it.output.is_none())
                && !state.open.held.contains_key(id)
        };
        state.written_calls().filter(|call| is_open(&call.id)).cloned().map(Part::call).collect()
    }

    fn why_not_run(&self, id: &str, arguments: &str) -> Option<String> {
        if self.state.get().open.is_unknown(id) {
            Some(UNKNOWN.to_owned())
        } else if let Some(why) = self.link.approvals.denial(id) {
            let reason = if why.trim().is_empty() { "" } else { " Their reason: " };
            Some(format!("{}{reason}{}", Refusal::ByUser, why.trim()))
        } else if arguments.contains(turn_core::Secrets::MASK) {
            let why =
                "The call was not run: it held a secret, which is not kept when a turn stops.";
            Some(why.to_owned())
        } else {
            None
        }
    }

    async fn take_up(&mut self, reply: &Reply) -> Result<TakenUp, TurnError> {
        let (contracts, captured_at) = {
            let told = &self.state.get().told;
            (told.contracts.clone(), told.captured_at().unwrap_or(std::time::UNIX_EPOCH))
        };
        let called: Vec<&str> = reply.calls().map(|call| &*call.name).collect();
        let earlier = Earlier { contracts: &contracts, captured_at };
        Ok(self.steps.take_up(&self.turn, earlier, called).await?)
    }
}
