use async_trait::async_trait;

/// Asks the user whether a call may go ahead.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// Gets the user's answer. A reply's calls ask one at a time, and the future is dropped if the
    /// Turn is cancelled.
    async fn decide(&self, request: &ApprovalRequest) -> Decision;
}

/// A call that waits for the user's word.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApprovalRequest {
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
    /// A sentence on how to allow this ahead of time, for when nobody can be asked. May be empty.
    pub remedy: String,
}

impl ApprovalRequest {
    /// A request whose standing approval covers every call of `tool`.
    pub fn new(tool: impl Into<String>, detail: impl Into<String>) -> Self {
        let tool = tool.into();
        let (reason, remedy) = (String::new(), String::new());
        Self {
            subject: tool.clone(),
            grant: tool.clone(),
            tool,
            detail: detail.into(),
            reason,
            remedy,
        }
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
    /// Do not run it.
    Refuse,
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
    /// The Turn was cancelled before the answer came.
    #[error("The call was not run: the turn was cancelled.")]
    Cancelled,
}
