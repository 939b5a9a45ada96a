//! Runs a session as a tool. It runs inside one call, and is recorded in the caller's journal.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use step_capture::Sources;
use turn_core::{Budget, CallContext, Item, Refusal};

use super::{
    driver::{Driver, Parent, first_record},
    handle::TurnChannels,
    order::Order,
    prompt::Details,
};
use crate::{
    TurnError,
    agent::Agent,
    event::Events,
    inbox::Inbox,
    journal::resume_nested,
    live::{LiveState, Store},
    record::Record,
    runner::{Caller, RunContext, StopSignals},
    state::{Outcome, Phase},
};

/// Each level runs on its caller's stack, and nests its records deeper in the journal.
const MAX_DEPTH: usize = 4;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Task {
    /// What to do, with all that the agent needs to know. It sees nothing of your conversation.
    task: String,
}

pub(super) struct AgentTool {
    pub(super) name: Arc<str>,
    pub(super) agent: Agent,
    pub(super) sources: Sources,
    pub(super) history: Vec<Item>,
}

impl AgentTool {
    /// Starts a session for the call, or continues the one that the call already has.
    pub(super) async fn run(
        &self,
        Task { task }: Task,
        call: CallContext,
    ) -> Result<String, String> {
        let parent = RunContext::of(&call).ok_or("An agent can be called only by a session.")?;
        if parent.ancestry().count() > MAX_DEPTH {
            return Err(format!("The call was not run: agents nest at most {MAX_DEPTH} deep."));
        }
        let call_id = call.id().to_owned();
        let (records, decisions) = (parent.state().call(&call_id))
            .map(|call| (call.nested.clone(), call.nested_decisions.clone()))
            .unwrap_or_default();
        let (state, requests) = resume_nested(&records).map_err(|error| error.to_string())?;
        let (order, input) = match &state.turn.phase {
            // The caller may have been killed before it could record this outcome.
            Phase::Ended(Outcome::Answer(text)) => return Ok(text.clone()),
            Phase::Ended(Outcome::Failed(error)) => return Err(no_answer(error)),
            Phase::Ended(Outcome::Cancelled) => {
                return Err(no_answer(&TurnError::Cancelled.to_string()));
            }
            _ if state.is_open() => {
                let budget = Budget::default();
                (Order::Continue { edits: Vec::new(), decisions, budget }, Vec::new())
            }
            _ => (Order::Prompt { edits: Vec::new(), details: Details::default() }, vec![task]),
        };

        let mut agent = self.agent.clone();
        agent.run_inside(call.turn());
        agent.approver = parent.agent.approver.clone();
        let store = Store::Parent { parent: parent.live.clone(), call_id: call_id.clone() };
        let live = LiveState::new(state, store);
        if records.is_empty() {
            let id = format!("{}-{}", parent.state().cache_key, self.name);
            live.commit(first_record(id, &agent, self.history.clone()), &Events::unread());
        }
        let mut driver = Driver::new(agent, self.sources.clone(), live, requests);
        driver.parent = Some(Parent { context: parent.clone(), tool_name: self.name.clone() });

        let mut events = parent.events.clone();
        match parent.state().place_in_script(&call_id) {
            Some((script, number)) => events.path.extend([script.to_owned(), number.to_string()]),
            None => events.path.push(call_id.clone()),
        }
        let mut signals = StopSignals::new(call.turn().cancellation().child_token());
        signals.suspend = parent.signals.suspend.clone();
        match driver.turn(order, TurnChannels::new(Inbox::new(input), events, signals)).await {
            Ok(answer) => Ok(answer.text),
            Err(error) if driver.live.state().is_open() => {
                if let Some(caller) = call.extensions().get::<Caller>()
                    && error.is_external()
                {
                    let _ = caller.errors.send(self.for_the_caller(error));
                }
                parent.commit(Record::ChildPaused { id: call_id });
                Err(Refusal::Paused.to_string())
            }
            Err(error) => Err(no_answer(&error.with_causes())),
        }
    }

    fn for_the_caller(&self, error: TurnError) -> TurnError {
        let TurnError::CannotContinue(reason) = error else { return error };
        TurnError::CannotContinue(format!("as to its agent `{}`, {reason}", self.name))
    }
}

fn no_answer(reason: &str) -> String {
    format!("The agent gave no answer, and may have done a part of its task: {reason}")
}
