//! Runs a reply's calls, each recorded before it starts.

use step_capture::Sampled;
use tool_router::CallObserver;
use turn_core::{Item, Progress, ToolCall, ToolResult, Turn};

use crate::{
    Event, TurnError,
    event::Events,
    journal::{Record, Writer, now},
    run::Run,
};

impl Run<'_> {
    /// Whatever happens, each call has a result in the history afterwards. Gives the next Turn.
    pub(crate) async fn act(&mut self, sampled: Sampled) -> Result<Turn, TurnError> {
        let events = self.events.clone();
        let on_progress = move |id: &str, Progress { message, done, total }| {
            events.send(|| Event::CallProgress { id: id.to_owned(), message, done, total });
        };
        let witness = Witness { journal: &self.conversation.journal, events: self.events };
        let (results, turn) = sampled.run(&witness, on_progress).await;
        self.conversation.transcript.push(Item::Results(results));
        self.conversation.journal.check()?;
        Ok(turn.unless_cancelled(async { turn.clone() }).await?)
    }
}

struct Witness<'a> {
    journal: &'a Writer,
    events: &'a Events,
}

impl CallObserver for Witness<'_> {
    fn starting(&self, call: &ToolCall) -> Result<(), String> {
        self.journal.write(|| Record::Call { id: call.id.clone(), at: now() });
        if self.journal.has_failed() {
            return Err("the session's journal cannot be written".to_owned());
        }
        self.events.send(|| Event::call_started(call));
        Ok(())
    }

    fn finished(&self, call: &ToolCall, result: &ToolResult) {
        self.journal.write(|| Record::Result { result: result.clone(), at: now() });
        self.events.send(|| Event::call_finished(call, result));
    }
}
