use async_trait::async_trait;

use crate::Grant;

/// Asks the user whether a call may go ahead.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Gets the user's answer. A reply's calls ask one at a time, and the future is dropped if the
    /// Turn is cancelled.
    async fn decide(&self, request: &ApprovalRequest) -> Decision;

    /// Whether anybody can answer. If not, the model is not told that it may ask.
    fn is_there(&self) -> bool {
        true
    }
}

/// A decision is an approver that always gives it, as in `.approver(Decision::Pause)`.
#[async_trait]
impl Approver for Decision {
    async fn decide(&self, _: &ApprovalRequest) -> Decision {
        *self
    }

    fn is_there(&self) -> bool {
        *self != Self::NobodyToAsk
    }
}

/// A call that waits for the user's word.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
    /// The call's id. [`CallContext::approve`](crate::CallContext::approve) sets it.
    pub id: String,
    /// Whether the answer may be [`Decision::Pause`]. That is set in the same place.
    pub can_pause: bool,
    /// The tool, as the model knows it.
    pub tool: String,
    /// Exactly what would run, such as the arguments. It comes from the model, so show it as text.
    pub detail: String,
    /// A sentence on why it needs approval. May be empty.
    pub reason: String,
    /// What a standing approval covers. It must change whenever the tool's contract does.
    pub subject: String,
    /// What the model is told that a standing approval covers.
    pub grant: String,
    /// What [`Decision::AllowForTurn`] grants besides the subject.
    pub for_turn: Vec<Grant>,
    /// What [`Decision::AllowForSession`] grants. With nothing here, do not offer that answer.
    pub for_session: Vec<Grant>,
    /// A sentence on how to allow this ahead of time, for when nobody can be asked. May be empty.
    pub remedy: String,
}

impl ApprovalRequest {
    /// A request whose standing approval covers every call of `tool`.
    pub fn new(tool: impl Into<String>, detail: impl Into<String>) -> Self {
        let tool = tool.into();
        let (reason, remedy) = (String::new(), String::new());
        Self {
            id: String::new(),
            can_pause: false,
            subject: tool.clone(),
            grant: tool.clone(),
            tool,
            detail: detail.into(),
            reason,
            for_turn: Vec::new(),
            for_session: Vec::new(),
            remedy,
        }
    }

    /// The answers to offer the user, each with its words. They may hold the model's, so show them
    /// as text.
    pub fn choices(&self) -> Vec<(Decision, String)> {
        let list = |grants: &[Grant]| {
            grants.iter().map(Grant::to_string).collect::<Vec<_>>().join(" and ")
        };
        let for_turn = if self.for_turn.is_empty() { "this".into() } else { list(&self.for_turn) };
        let has_commands = self.for_session.iter().any(|it| matches!(it, Grant::Command(_)));
        let how = if has_commands { ", in a sandbox with the network and .git" } else { "" };
        let for_session = (!self.for_session.is_empty()).then(|| {
            (
                Decision::AllowForSession,
                format!("allow {} for the session{how}", list(&self.for_session)),
            )
        });
        [
            (Decision::AllowOnce, "allow once".to_owned()),
            (Decision::AllowForTurn, format!("allow {for_turn} for the turn")),
        ]
        .into_iter()
        .chain(for_session)
        .chain([(Decision::Refuse, "refuse".to_owned())])
        .collect()
    }
}

/// The user's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// Run this call.
    AllowOnce,
    /// Run this call and, until the turn ends, any other with the same subject.
    AllowForTurn,
    /// Run this call, and grant the request's [`for_session`](ApprovalRequest::for_session) for as long
    /// as this process holds the session.
    AllowForSession,
    /// Do not run it.
    Refuse,
    /// Stop the turn here, so that it can be continued with the answer later, by any process.
    Pause,
    /// There is nobody to ask. The call is not run, and the model is told how it could be allowed.
    NobodyToAsk,
}

impl Decision {
    /// Whether the call is to run.
    pub fn allows(self) -> bool {
        matches!(self, Self::AllowOnce | Self::AllowForTurn | Self::AllowForSession)
    }
}

/// Why a call was not approved, in words for both the model and the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The user said no.
    #[error("The call was not run: the user refused it.")]
    ByUser,
    /// The policy is `never`, or the Turn has no approver.
    #[error(
        "The call was not run: it needs the user's approval, and nobody can be asked. {remedy}"
    )]
    NobodyToAsk {
        /// The request's [`remedy`](ApprovalRequest::remedy).
        remedy: String,
    },
    /// The answer will come later. The handler should return at once.
    #[error("The call was not run: it waits for the user's approval.")]
    Paused,
    /// The Turn was cancelled before the answer came.
    #[error("The call was not run: the turn was cancelled.")]
    Cancelled,
}
