//! Stands between a turn and the embedder's approver. It records each question and its answer, and
//! answers by itself what the user decided while the turn was paused.

use std::sync::Weak;

use sha2::{Digest, Sha256};
use turn_core::{ApprovalRequest, Approver, CallScope, Decision, Refusal, async_trait};

use super::{RunContext, Runner};
use crate::{
    TurnError,
    journal::JournalError,
    mask,
    record::{Choice, Question, Record, now},
    state::Call,
};

pub(super) struct RecordingApprover(pub(super) Weak<RunContext>);

#[async_trait]
impl Approver for RecordingApprover {
    fn is_available(&self) -> bool {
        self.0.upgrade().is_some_and(|context| context.agent.approver.is_available())
    }

    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let Some(context) = self.0.upgrade() else { return Decision::NobodyToAsk };
        let (id, subject) = (request.id.clone(), hex::encode(Sha256::digest(&request.subject)));
        if context.state().is_approved_for_script(&id, &subject) {
            return Decision::AllowForScript;
        }
        let decision = decide(&context, request).await.unwrap_or(Decision::NobodyToAsk);
        if decision == Decision::AllowForScript && request.is_from_script {
            context.commit(Record::ApprovedForScript { id, subject, label: request.grant.clone() });
        }
        decision
    }
}

async fn decide(context: &RunContext, request: &ApprovalRequest) -> Result<Decision, JournalError> {
    let (id, can_pause) = (&request.id, request.can_pause);
    let question = Question { detail: request.detail.clone(), reason: request.reason.clone() };
    let question = mask::question(&question, context.secrets());
    // Once the turn is going to pause, the remaining questions wait with it.
    let is_pausing = can_pause && context.state().turn.calls.iter().any(Call::is_blocked);
    let answer = context.state().answer_to(id, &question).and_then(as_decision);
    context.commit(Record::Asked { id: id.clone(), question, can_pause, at: now() });

    let decision = match answer.filter(|_| can_pause) {
        Some(decision) => decision,
        None if context.live.stored().await.is_err() => Decision::NobodyToAsk,
        None if is_pausing => Decision::Pause,
        None => ask_the_user(context, request).await,
    };
    if can_pause && decision == Decision::Pause {
        context.commit(Record::Deferred { id: id.clone() });
        return Ok(decision);
    }
    context.commit(Record::Decided { id: id.clone(), is_allowed: decision.allows(), at: now() });
    // A handler that asked carries on from here, and not even a power cut may hide that.
    let carries_on = context.state().call(id).is_some_and(Call::outcome_would_be_unknown);
    if decision.allows() && carries_on {
        context.live.synced().await?;
    }
    Ok(decision)
}

fn as_decision(choice: &Choice) -> Option<Decision> {
    match choice {
        Choice::Approve => Some(Decision::AllowOnce),
        Choice::ApproveForScript => Some(Decision::AllowForScript),
        Choice::Deny(_) | Choice::Result(_) => None,
    }
}

async fn ask_the_user(context: &RunContext, request: &ApprovalRequest) -> Decision {
    let was_listed = context.state().approval(&request.id).is_some_and(|it| it.was_listed());
    let mut request = request.clone();
    request.id = context.events.path.iter().rfold(request.id, |id, call| format!("{call}/{id}"));
    match context.agent.approver.decide(&request).await {
        // The turn has already waited for this decision, and somebody may still come to make it.
        Decision::NobodyToAsk if was_listed => Decision::Pause,
        decision => decision,
    }
}

/// The outcome of a question that a hook wanted asked.
pub(super) enum Verdict {
    Allowed,
    Refused(String),
    /// The answer will come in a later process.
    Deferred,
}

impl Runner<'_> {
    /// Asks the user about an input, a result or an answer. The router asks about calls.
    pub(super) async fn ask_for_hook(
        &mut self,
        id: &str,
        name: &str,
        question: Question,
    ) -> Result<Verdict, TurnError> {
        let mut scope = CallScope::new(self.turn.clone());
        if self.context.state().place_in_script(id).is_some() {
            scope = scope.for_script();
        }
        let verdict = self.ask_in_scope(&scope, id, name, question).await;
        self.turn = scope.successor().await;
        verdict
    }

    /// Does the same while calls are running. What the user grants goes to their `scope`.
    pub(super) async fn ask_in_scope(
        &self,
        scope: &CallScope,
        id: &str,
        name: &str,
        Question { detail, reason }: Question,
    ) -> Result<Verdict, TurnError> {
        if let Some(reason) = self.context.state().approval(id).and_then(|it| it.denial()) {
            return Ok(Verdict::Refused(
                format!("the user said no. {reason}").trim_end().to_owned(),
            ));
        }
        let mut request = ApprovalRequest::new(name, detail);
        request.subject = format!("hook on {name}: {reason}");
        request.reason = reason;
        Ok(match scope.context(id).pausable().approve(&request).await {
            Ok(()) => Verdict::Allowed,
            Err(Refusal::Paused) => Verdict::Deferred,
            Err(Refusal::Cancelled) => return Err(TurnError::Cancelled),
            Err(Refusal::ByUser) => Verdict::Refused("the user said no".to_owned()),
            Err(_) => {
                Verdict::Refused("it needs the user's approval, and nobody can be asked".to_owned())
            }
        })
    }

    /// Returns why the user was last asked about `id`. A question stays open until it is answered, even
    /// if the config and the hooks would no longer ask it.
    pub(super) fn open_reason(&self, id: &str) -> Option<String> {
        self.context.state().approval(id)?.reason().map(str::to_owned)
    }
}
