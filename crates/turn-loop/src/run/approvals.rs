//! Stands between a turn and its approver. It records each question before that is put, and answers
//! those that the user has decided on while the turn was paused.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use turn_core::{ApprovalRequest, Approver, CallScope, Decision, Refusal, async_trait};

use super::{Link, Run};
use crate::{
    TurnError, mask,
    record::{Choice, Decisions, Question, Record, now},
    state::{Asked, State},
};

pub(crate) struct Approvals {
    pub(crate) approver: Arc<dyn Approver>,
    decisions: Decisions,
    /// What the user was shown of each thing that they approved. A yes covers nothing else.
    approved: BTreeMap<String, Asked>,
}

impl Approvals {
    pub(crate) fn new(approver: Arc<dyn Approver>, decisions: Decisions, state: &State) -> Self {
        let mut own_ids: BTreeMap<_, _> =
            state.open.asked().keys().map(|id| (state.open.listed_id(id), id.clone())).collect();
        let decisions =
            decisions.into_iter().map(|(id, it)| (own_ids.remove(&id).unwrap_or(id), it)).collect();
        let mut this = Self { approver, decisions, approved: BTreeMap::new() };
        let is_approved = |id| {
            // An agent that asks something has been allowed to run.
            let asks = state.open.children.contains_key(id) && !this.within(id).is_empty();
            asks || this.decisions.get(id) == Some(&Choice::Approve)
        };
        let approved = state.open.asked().iter().filter(|(id, _)| is_approved(*id));
        this.approved = approved.map(|(id, asked)| (id.clone(), asked.clone())).collect();
        this
    }

    /// The decisions for the agent that runs in this call.
    pub(crate) fn within(&self, call: &str) -> Decisions {
        let own_id = |id: &str| Some(id.strip_prefix(call)?.strip_prefix('/')?.to_owned());
        self.decisions.iter().filter_map(|(id, it)| Some((own_id(id)?, it.clone()))).collect()
    }

    /// The user's reason, if they said no.
    pub(super) fn denial(&self, id: &str) -> Option<&str> {
        if let Choice::Deny(why) = self.decisions.get(id)? { Some(why) } else { None }
    }

    /// A question that shows the very arguments is the same one, however its reason is worded now.
    fn cover(&self, id: &str, question: &Question, state: &State) -> bool {
        let Some(Asked { arguments, questions, .. }) = self.approved.get(id) else { return false };
        let of_the_call = state.arguments_of(id);
        questions.iter().filter(|shown| shown.detail == question.detail).any(|shown| {
            shown.detail == *arguments
                || shown == question && of_the_call.as_ref() == Some(arguments)
        })
    }
}

/// The approver that a running Turn has.
pub(crate) struct Recorded(pub(crate) Weak<Link>);

#[async_trait]
impl Approver for Recorded {
    fn is_there(&self) -> bool {
        self.0.upgrade().is_some_and(|link| link.approvals.approver.is_there())
    }

    async fn decide(&self, request: &ApprovalRequest) -> Decision {
        let Some(link) = self.0.upgrade() else { return Decision::NobodyToAsk };
        let Link { state, events, approvals, paused, .. } = &*link;
        let (id, can_pause) = (&request.id, request.can_pause);
        let [detail, reason] =
            [&request.detail, &request.reason].map(|text| mask::json(text, &events.secrets));
        let question = Question { detail, reason };
        let is_approved = approvals.cover(id, &question, &state.get());
        state.commit(Record::Asked { id: id.clone(), question, can_pause, at: now() }, None);
        let is_pausing = can_pause && !paused.lock().is_empty();
        let decision = match state.stored().await {
            Err(_) => Decision::NobodyToAsk,
            Ok(()) if is_approved => Decision::AllowOnce,
            Ok(()) if is_pausing => Decision::Pause,
            Ok(()) => {
                let mut request = request.clone();
                request.id =
                    events.path.iter().rfold(request.id, |id, call| format!("{call}/{id}"));
                match approvals.approver.decide(&request).await {
                    // Somebody has waited for this, and may still come to decide.
                    Decision::NobodyToAsk if state.get().open.was_listed(id) => Decision::Pause,
                    decision => decision,
                }
            }
        };
        if can_pause && decision == Decision::Pause {
            paused.lock().insert(id.clone());
            return decision;
        }
        if decision == Decision::AllowForSession {
            link.session_grants.lock().extend(request.for_session.iter().cloned());
        }
        let is_allowed = decision.allows();
        state.commit(Record::Decided { id: id.clone(), is_allowed, at: now() }, None);
        // A handler that asked goes on from here, and not even a power cut may hide that.
        let goes_on = is_allowed && state.get().open.is_unknown(id);
        if goes_on && state.synced().await.is_err() { Decision::NobodyToAsk } else { decision }
    }
}

impl Run<'_> {
    /// Asks for a hook, about something other than a call that is to run. It gives why the answer
    /// is no, if it is.
    pub(super) async fn ask(
        &mut self,
        (id, name): (&str, &str),
        Question { detail, reason }: Question,
    ) -> Result<Option<String>, TurnError> {
        if let Some(why) = self.link.approvals.denial(id) {
            return Ok(Some(format!("the user said no. {why}").trim_end().to_owned()));
        }
        let mut request = ApprovalRequest::new(name, detail);
        (request.subject, request.reason) = (format!("hook on {name}: {reason}"), reason);
        let scope = CallScope::new(self.turn.clone());
        let answer = scope.context(id).pausable().approve(&request).await;
        self.turn = scope.successor().await;
        match answer {
            Ok(()) => Ok(None),
            Err(Refusal::Paused) => Err(self.paused()),
            Err(Refusal::Cancelled) => Err(TurnError::Cancelled),
            Err(Refusal::ByUser) => Ok(Some("the user said no".to_owned())),
            Err(_) => Ok(Some("it needs the user's approval, and nobody can be asked".to_owned())),
        }
    }

    /// Why the user was last asked about `id`. An open question stays one, whatever the config and the
    /// hooks have become.
    pub(super) fn open_reason(&self, id: &str) -> Option<String> {
        Some(self.state.get().open.asked().get(id)?.questions.last()?.reason.clone())
    }

    /// Why the turn stops with something left open.
    pub(super) fn paused(&self) -> TurnError {
        let setback = self.link.setback.lock().take();
        setback.unwrap_or_else(|| match self.is_suspended() {
            true => TurnError::Suspended,
            false => TurnError::Paused(self.state.get().approvals()),
        })
    }
}
