use std::time::Duration;

/// Why a request gave no finished reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// The kind of failure, which decides whether it is retried.
    pub kind: ModelErrorKind,
    /// What happened, for a person. It never holds a key.
    pub message: String,
    /// How long the provider asked us to wait before a retry.
    pub retry_after: Option<Duration>,
}

impl ModelError {
    /// An error with no wait asked for.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        use ModelErrorKind::{BrokenStream, Unavailable, Unreachable};
        matches!(self.kind, Unreachable | Unavailable | BrokenStream)
    }
}

/// The kinds of [`ModelError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// No connection could be made. Retried.
    Unreachable,
    /// The provider is overloaded, limits our rate or failed inside. Retried.
    Unavailable,
    /// The reply stalled or broke off. Retried.
    BrokenStream,
    /// The key is missing, wrong or not allowed to do this.
    Unauthorized,
    /// The account's quota or credit is spent.
    QuotaSpent,
    /// The request does not fit the context window.
    ContextOverflow,
    /// The token limit cut the reply.
    Truncated,
    /// The provider stopped the reply because of its content.
    Filtered,
    /// The provider will not take this request.
    Rejected,
    /// The answer is not of this wire, or passes a size limit.
    Malformed,
}
