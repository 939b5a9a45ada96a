//! How a tool call asks for the user's approval, and the answers that it can receive.

use async_trait::async_trait;

use crate::Grant;

/// Asks the user whether a call may run.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Returns the user's answer to `request`. The calls of one reply ask one at a time. Cancelling
    /// the Turn drops the future.
    async fn decide(&self, request: &ApprovalRequest) -> Decision;

    /// Returns whether anyone is available to answer. If not, the model is not told that it may ask
    /// for approval.
    fn is_available(&self) -> bool {
        true
    }
}

/// A `Decision` is an approver that always returns that decision, as in
/// `.approver(Decision::Pause)`.
#[async_trait]
impl Approver for Decision {
    async fn decide(&self, _: &ApprovalRequest) -> Decision {
        *self
    }

    fn is_available(&self) -> bool {
        *self != Self::NobodyToAsk
    }
}

/// A request for the user's approval of one call.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The call's id. [`CallContext::approve`](crate::CallContext::approve) sets it.
    pub id: String,
    /// Whether the answer may be [`Decision::Pause`].
    /// [`CallContext::approve`](crate::CallContext::approve) sets this field too.
    pub can_pause: bool,
    /// Whether a script made the call, so that the answer may be [`Decision::AllowForScript`].
    /// [`CallContext::approve`](crate::CallContext::approve) sets this field too.
    pub is_from_script: bool,
    /// The tool's name, as the model sees it.
    pub tool: String,
    /// Exactly what would run, such as the call's arguments. The model wrote this, so display it as
    /// plain text.
    pub detail: String,
    /// A sentence that explains why the call needs approval. It may be empty.
    pub reason: String,
    /// Identifies the calls that an approval for the turn covers: all those with the same subject.
    /// The subject must change whenever the tool's contract changes.
    pub subject: String,
    /// A description of the subject, which the model is shown once the user has approved it for the
    /// turn.
    pub grant: String,
    /// The permissions that [`Decision::AllowForTurn`] grants in addition to approving the subject.
    pub for_turn: Vec<Grant>,
    /// How [`choices`](Self::choices) describes what is allowed for the turn, as in "allow the network
    /// for the turn". The default is "this for the turn".
    pub for_turn_label: String,
    /// How `choices` describes what is allowed for the session. The default is "this for the session".
    pub for_session_label: String,
    /// The permissions that [`Decision::AllowForSession`] grants. If this is empty, do not offer
    /// that answer.
    pub for_session: Vec<Grant>,
    /// A sentence that explains how to allow the call in advance. It is shown when nobody can be
    /// asked, and may be empty.
    pub remedy: String,
}

impl ApprovalRequest {
    /// Creates a request whose subject is `tool`, so that an approval for the turn covers every
    /// call of that tool.
    pub fn new(tool: impl Into<String>, detail: impl Into<String>) -> Self {
        let tool = tool.into();
        Self {
            id: String::new(),
            can_pause: false,
            is_from_script: false,
            subject: tool.clone(),
            grant: tool.clone(),
            tool,
            detail: detail.into(),
            reason: String::new(),
            for_turn: Vec::new(),
            for_turn_label: "this for the turn".to_owned(),
            for_session_label: "this for the session".to_owned(),
            for_session: Vec::new(),
            remedy: String::new(),
        }
    }

    /// Returns the answers to offer the user, each with its label. A label may contain text from
    /// the model, so display it as plain text.
    pub fn choices(&self) -> Vec<(Decision, String)> {
        let mut choices = vec![(Decision::AllowOnce, "allow once".to_owned())];
        if self.is_from_script {
            let label = if self.grant == self.tool {
                format!("allow every call of {} for the rest of the script", self.tool)
            } else {
                format!("allow {} for the rest of the script", self.grant)
            };
            choices.push((Decision::AllowForScript, label));
        }
        choices.push((Decision::AllowForTurn, format!("allow {}", self.for_turn_label)));
        if !self.for_session.is_empty() {
            choices.push((Decision::AllowForSession, format!("allow {}", self.for_session_label)));
        }
        choices.push((Decision::Refuse, "refuse".to_owned()));
        choices
    }
}

/// The user's answer to an [`ApprovalRequest`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// Run this call.
    AllowOnce,
    /// Run this call, and any other call with the same subject that its script makes.
    /// For a call that no script made, this is the same as `AllowOnce`.
    AllowForScript,
    /// Run this call, and any other call with the same subject until the turn ends.
    AllowForTurn,
    /// Run this call, and grant the request's [`for_session`](ApprovalRequest::for_session) for as long
    /// as this process holds the session.
    AllowForSession,
    /// Do not run this call.
    Refuse,
    /// Pause the turn, so that any process can continue it later with the answer.
    Pause,
    /// There is nobody to ask. The call is not run, and its result explains how it could be
    /// allowed.
    NobodyToAsk,
}

impl Decision {
    /// Returns whether the decision lets the call run.
    pub fn allows(self) -> bool {
        use Decision::*;
        matches!(self, AllowOnce | AllowForScript | AllowForTurn | AllowForSession)
    }
}

/// The reason that a call was not approved. The message is written for both the model and the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The user refused the call.
    #[error("The call was not run: the user refused it.")]
    ByUser,
    /// Nobody could be asked, for example because the policy is `never` or the Turn has no
    /// approver.
    #[error(
        "The call was not run: it needs the user's approval, and nobody can be asked. {remedy}"
    )]
    NobodyToAsk {
        /// The request's [`remedy`](ApprovalRequest::remedy).
        remedy: String,
    },
    /// The turn is being paused until the user answers. The handler should return immediately.
    #[error("The call was not run: it waits for the user's approval.")]
    Paused,
    /// The Turn was cancelled before the answer came.
    #[error("The call was not run: the turn was cancelled.")]
    Cancelled,
}
