//! From what a handle asks for to a turn that can start. Nothing is recorded here, so a failure leaves
//! the session as it was.

use tokio::task::spawn_blocking;
use turn_core::{Attachment, Secrets};

use super::prompt::{Edit, Files};
use crate::{
    TurnError, mask,
    plan::Plan,
    record::{Decisions, Record, now},
    state::State,
};

pub(super) enum Job {
    Prompt(Vec<Edit>, Files),
    Continue(Vec<Edit>, Decisions),
    Compact,
}

impl Job {
    /// The session's plan with this job's settings over it, after so many `turns`.
    pub(super) fn plan(&mut self, session: &Plan, turns: u64) -> Result<Plan, TurnError> {
        let mut plan = session.clone();
        plan.edit_turn(|turn| turn.id(turns + u64::from(!matches!(self, Self::Continue(..)))));
        if let Self::Prompt(edits, _) | Self::Continue(edits, _) = self {
            edits.drain(..).for_each(|edit| edit(&mut plan));
        }
        plan.checked().map_err(TurnError::BadPrompt)
    }

    pub(super) async fn attachments(&mut self) -> Result<Vec<Attachment>, TurnError> {
        let files = match self {
            Self::Prompt(_, files) if !files.is_empty() => std::mem::take(files),
            _ => return Ok(Vec::new()),
        };
        let fitted = spawn_blocking(|| tool_router::attachments(files)).await;
        Ok(fitted.map_err(|_| TurnError::BadPrompt("a file could not be read".to_owned()))??)
    }

    /// The record that the job starts with, and the plan as the turn's terms allow it.
    pub(super) fn opening(
        &self,
        plan: Plan,
        state: &State,
        secrets: &Secrets,
        is_replayed: bool,
    ) -> Result<(Record, Plan), TurnError> {
        let Self::Continue(_, decisions) = self else {
            let terms = matches!(self, Self::Prompt(..)).then(|| plan.terms(secrets).into());
            return Ok((Record::Turn { model: plan.model.name().into(), terms, at: now() }, plan));
        };
        let (terms, open) =
            (state.open_terms().ok_or(TurnError::NothingToContinue)?, state.approvals());
        if let Some(id) = decisions.keys().find(|id| !open.iter().any(|it| it.id == **id)) {
            return Err(TurnError::NoSuchApproval(id.clone()));
        }
        let plan = match is_replayed {
            true => plan,
            false => plan
                .held_to(terms, state.open.passed_models, secrets)
                .map_err(TurnError::CannotContinue)?,
        };
        Ok((
            Record::Continued { decisions: mask::data(decisions.clone(), secrets), at: now() },
            plan,
        ))
    }
}
