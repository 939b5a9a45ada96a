//! Runs a reply's calls, each recorded before it starts.

use step_capture::Sampled;
use tool_router::CallObserver;
use turn_core::{Progress, ToolCall, ToolResult, async_trait};

use super::Run;
use crate::{
    Event, TurnError,
    record::{Record, now},
};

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
        self.stored().await
    }
}

#[async_trait]
impl CallObserver for Run<'_> {
    fn starting(&self, call: &ToolCall) -> Result<(), String> {
        self.commit(Record::Call { id: call.id.clone(), at: now() });
        Ok(())
    }

    async fn stored(&self) -> Result<(), String> {
        self.state.stored().await.map_err(|_| "the session's journal cannot be written".to_owned())
    }

    fn finished(&self, _: &ToolCall, result: &ToolResult) {
        self.commit(Record::Result { result: result.clone(), at: now() });
    }
}
