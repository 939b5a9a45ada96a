//! Prepares a turn that a handle has asked for. Nothing is recorded here, so an error leaves the
//! session unchanged.

use std::mem::take;

use serde_json::json;
use tokio::task::spawn_blocking;
use turn_core::{Attachment, Budget, Secrets};

use super::prompt::{Details, Edit};
use crate::{
    TurnError,
    agent::Agent,
    mask,
    record::{Choice, Decisions, Record, Rewind, is_shallow_enough, now},
    state::{RewindTarget, State},
};

pub(super) enum Order {
    Prompt { edits: Vec<Edit>, details: Details },
    Continue { edits: Vec<Edit>, decisions: Decisions, budget: Budget },
    Compact,
}

impl Order {
    /// Returns the session's agent with this order's settings applied.
    pub(super) fn agent(&mut self, of_session: &Agent, state: &State) -> Result<Agent, TurnError> {
        let is_new_turn = !matches!(self, Self::Continue { .. });
        let mut agent = of_session.clone();
        let number = state.turn.number + u64::from(is_new_turn);
        agent.edit_turn(|turn| turn.session(&state.id).id(number));
        if let Self::Prompt { edits, .. } | Self::Continue { edits, .. } = self {
            for edit in take(edits) {
                edit(&mut agent);
            }
        }
        agent.validated().map_err(TurnError::BadPrompt)
    }

    pub(super) async fn attachments(&mut self) -> Result<Vec<Attachment>, TurnError> {
        let Self::Prompt { details, .. } = self else { return Ok(Vec::new()) };
        let (mut attachments, files) =
            (take(&mut details.recorded_files), take(&mut details.files));
        if !files.is_empty() {
            let prepared = spawn_blocking(|| tool_router::prepare_attachments(files)).await;
            let unreadable = |_| TurnError::BadPrompt("a file could not be read".to_owned());
            let prepared = prepared.map_err(unreadable)??;
            attachments.retain(|old| prepared.iter().all(|new| new.name != old.name));
            attachments.extend(prepared);
        }
        Ok(attachments)
    }

    /// Returns the record that begins or continues the turn.
    pub(super) fn opening(
        &self,
        agent: &Agent,
        state: &State,
        secrets: &Secrets,
    ) -> Result<Record, TurnError> {
        let (model, at) = (agent.model.name().to_owned(), now());
        match self {
            Self::Prompt { details, .. } => Ok(Record::Turn {
                model,
                settings: Some(agent.settings_to_record(secrets).into()),
                message_id: details.message_id.clone(),
                rewind: details.replaces.as_ref().map(|it| rewind(state, it)).transpose()?,
                at,
            }),
            Self::Compact => {
                Ok(Record::Turn { model, settings: None, message_id: None, rewind: None, at })
            }
            Self::Continue { .. } if !state.is_open() => Err(TurnError::NothingToContinue),
            Self::Continue { decisions, budget, .. } => {
                check_decisions(decisions, state)?;
                let decisions = mask::data(decisions.clone(), secrets);
                Ok(Record::Continued { decisions, budget: *budget, at })
            }
        }
    }
}

fn rewind(state: &State, target: &RewindTarget) -> Result<Box<Rewind>, TurnError> {
    let refuse = |reason: &str| Err(TurnError::BadPrompt(reason.to_owned()));
    if target.state.id != state.id {
        refuse("the prompt replaces a message of another session")
    } else if target.rewind_count != state.rewind_count {
        refuse("another message has been edited since this recording was read")
    } else if state.is_history_frozen() {
        refuse("the provider made a safety stop, so no earlier message can be replaced")
    } else {
        Ok(state.rewind_to(&target.state).into())
    }
}

/// Checks that each decision is for something that is open, and is of the kind that it waits for.
fn check_decisions(decisions: &Decisions, state: &State) -> Result<(), TurnError> {
    let open = state.approvals();
    for (id, choice) in decisions {
        if let Choice::Result(output) = choice
            && !is_shallow_enough(&json!(output))
        {
            return Err(TurnError::BadPrompt(format!(
                "the result for `{id}` is nested too deeply"
            )));
        }
        let error = match open.iter().find(|open| open.id == *id) {
            None => TurnError::NoSuchApproval,
            Some(open) if open.needs_result && choice.is_approval() => TurnError::NeedsResult,
            Some(open) if !open.needs_result && choice.is_result() => TurnError::NeedsApproval,
            Some(_) => continue,
        };
        return Err(error(id.clone()));
    }
    Ok(())
}
