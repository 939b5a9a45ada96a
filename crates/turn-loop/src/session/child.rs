//! Runs a session as a tool, inside the call and recorded within the caller's journal.

use std::sync::{Arc, Weak};

use schemars::JsonSchema;
use serde::Deserialize;
use step_capture::Sources;
use turn_core::{CallContext, Item, Refusal};

use super::{
    begin::Job,
    driver::{Driver, first_record},
    handle::TurnChannels,
};
use crate::{
    TurnError,
    journal::resume,
    live::{LiveState, Store},
    plan::Plan,
    run::Link,
};

/// Each level runs on its caller's stack, and nests its records deeper in the journal.
const DEEPEST: usize = 4;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Task {
    /// What to do, with all that the agent needs to know. It sees nothing of your conversation.
    task: String,
}

pub(super) struct Agent {
    pub(super) name: Arc<str>,
    pub(super) plan: Plan,
    pub(super) sources: Sources,
    pub(super) history: Vec<Item>,
}

impl Agent {
    /// Starts a session for the call, or goes on with the one that it has.
    pub(super) async fn run(
        &self,
        Task { task }: Task,
        context: CallContext,
    ) -> Result<String, String> {
        let parent = context.turn().data::<Weak<Link>>().and_then(Weak::upgrade);
        let parent = parent.ok_or("An agent can be called only by a session.")?;
        if parent.and_above().count() > DEEPEST {
            return Err(format!("The call was not run: agents nest at most {DEEPEST} deep."));
        }
        let id = context.id().to_owned();
        let records = parent.state.get().open.children.get(&id).cloned().unwrap_or_default();
        let (state, requests) = resume(&records).map_err(|error| error.to_string())?;
        // The caller may have been killed before it had recorded what came of this.
        if let Some(outcome) = state.outcome() {
            return outcome.map_err(|why| failure(&why));
        }
        let (job, input) = match state.open_terms() {
            Some(_) => (Job::Continue(Vec::new(), parent.approvals.within(&id)), Vec::new()),
            None => (Job::Prompt(Vec::new(), Vec::new()), vec![task]),
        };

        let mut plan = self.plan.clone();
        plan.edit_turn(|turn| turn.part_of(context.turn()));
        plan.approver = parent.approvals.approver.clone();
        let state = LiveState::new(state, Store::Parent(parent.state.clone(), id.clone()));
        if records.is_empty() {
            let own_id = format!("{}-{}", parent.state.get().cache_key, self.name);
            state.commit(first_record(own_id, &plan, self.history.clone()), None);
        }
        let mut driver = Driver::new(plan, self.sources.clone(), state, requests);
        driver.parent = Some((parent.clone(), self.name.clone()));

        let mut events = parent.events.clone();
        events.path.push(id.clone());
        let mut channels =
            TurnChannels::new(Some(input), events, context.turn().cancellation().child_token());
        channels.control.suspension = parent.suspension.clone();
        match driver.turn(job, channels).await {
            Ok(answer) => Ok(answer.text),
            Err(error) if driver.state.get().open_terms().is_some() => {
                parent.paused.lock().insert(id);
                if error.is_a_setback() {
                    *parent.setback.lock() = Some(self.as_the_callers(error));
                }
                Err(Refusal::Paused.to_string())
            }
            Err(error) => Err(failure(&error.in_full())),
        }
    }

    fn as_the_callers(&self, error: TurnError) -> TurnError {
        let TurnError::CannotContinue(why) = error else { return error };
        TurnError::CannotContinue(format!("as to its agent `{}`, {why}", self.name))
    }
}

fn failure(why: &str) -> String {
    format!("The agent gave no answer, and may have done a part of its task: {why}")
}
