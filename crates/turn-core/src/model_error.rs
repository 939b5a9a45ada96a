//! The ways in which a request to a model can fail.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Usage;

/// The reason that a request did not produce a finished reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// The kind of failure, which decides whether the request is retried.
    pub kind: ModelErrorKind,
    /// A description of the failure for a person to read. It never contains an API key.
    pub message: String,
    /// How long the provider asked us to wait before a retry.
    pub retry_after: Option<Duration>,
    /// Whether waiting is unlikely to help, for example because nothing is listening on a local
    /// port.
    pub is_lasting: bool,
    /// Whether something in the conversation may have caused the error. This is `false` for an
    /// error about a setting.
    pub may_be_about_content: bool,
    /// The tokens and cost of the unfinished reply, if the provider reported them.
    pub usage: Usage,
}

impl ModelError {
    /// Creates an error with no retry delay and no usage.
    /// [`may_be_about_content`](Self::may_be_about_content) is set if `kind`
    /// [is a refusal](ModelErrorKind::is_a_refusal).
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            is_lasting: false,
            may_be_about_content: kind.is_a_refusal(),
            usage: Usage::default(),
        }
    }

    /// Returns whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        use ModelErrorKind::{BrokenStream, Unavailable, Unreachable};
        matches!(self.kind, Unreachable | Unavailable | BrokenStream)
    }
}

/// The kinds of [`ModelError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// No connection could be made. The request is retried.
    Unreachable,
    /// The provider is overloaded, applied a rate limit or had an internal error. The request is
    /// retried.
    Unavailable,
    /// The reply's stream stalled or ended early. The request is retried.
    BrokenStream,
    /// The API key is missing, is wrong or lacks permission for this request.
    Unauthorized,
    /// The account's quota or credit is used up.
    QuotaSpent,
    /// The request does not fit the context window.
    ContextOverflow,
    /// The request has more bytes than the provider accepts.
    TooLarge,
    /// The limit on output tokens cut the reply's text. The text that was streamed is kept, and the
    /// model is asked to continue it.
    Truncated,
    /// The limit on output tokens cut the reply inside a call, or before any text. The model
    /// receives a notice about this.
    CallTruncated,
    /// The provider could not parse the model's call, or lost it. The model receives a notice about
    /// this.
    BadCall,
    /// The reply is empty, or ended for an unknown reason. The model receives a notice about this.
    Unfinished,
    /// The provider refused the request or stopped the reply because of its content.
    Filtered,
    /// The provider's safety system stopped the conversation. This is final: the request is not
    /// retried, changed or sent to another model, and no further call runs.
    SafetyStop,
    /// The provider cannot use an image in the request.
    ImageRejected,
    /// The provider cannot enforce the schema for the answer. The model is asked to answer through
    /// a tool instead.
    SchemaRejected,
    /// The provider rejected the request for a reason that no other kind covers.
    Rejected,
    /// The response does not follow the wire protocol, or exceeds a size limit.
    Malformed,
}

impl ModelErrorKind {
    /// Returns whether the provider objects to the request itself.
    pub fn is_a_refusal(self) -> bool {
        use ModelErrorKind::*;
        matches!(
            self,
            ContextOverflow | Filtered | ImageRejected | Rejected | SchemaRejected | TooLarge
        )
    }
}
