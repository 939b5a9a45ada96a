//! Prepares a turn that a handle has asked for. Nothing is recorded here, so an error leaves the
//! session unchanged.

use std::mem::take;

use tokio::task::spawn_blocking;
use turn_core::{Attachment, Secrets};

use super::prompt::{Edit, Files};
use crate::{
    TurnError,
    agent::Agent,
    mask,
    record::{Decisions, Record, now},
    state::State,
};

pub(super) enum Order {
    Prompt { edits: Vec<Edit>, files: Files },
    Continue { edits: Vec<Edit>, decisions: Decisions },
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
        let files = match self {
            Self::Prompt { files, .. } if !files.is_empty() => take(files),
            _ => return Ok(Vec::new()),
        };
        let prepared = spawn_blocking(|| tool_router::prepare_attachments(files)).await;
        Ok(prepared.map_err(|_| TurnError::BadPrompt("a file could not be read".to_owned()))??)
    }

    /// Returns the record that begins or continues the turn.
    pub(super) fn opening(
        &self,
        agent: &Agent,
        state: &State,
        secrets: &Secrets,
    ) -> Result<Record, TurnError> {
        let model = agent.model.name().to_owned();
        match self {
            Self::Prompt { .. } => {
                let settings = Some(agent.settings_to_record(secrets).into());
                Ok(Record::Turn { model, settings, at: now() })
            }
            Self::Compact => Ok(Record::Turn { model, settings: None, at: now() }),
            Self::Continue { .. } if !state.is_open() => Err(TurnError::NothingToContinue),
            Self::Continue { decisions, .. } => {
                let open = state.approvals();
                let unknown = decisions.keys().find(|id| open.iter().all(|open| open.id != **id));
                if let Some(id) = unknown {
                    return Err(TurnError::NoSuchApproval(id.clone()));
                }
                let decisions = mask::data(decisions.clone(), secrets);
                Ok(Record::Continued { decisions, at: now() })
            }
        }
    }
}
