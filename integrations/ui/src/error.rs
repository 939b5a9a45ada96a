//! Why a request was not served, and what its client is told.

use http::StatusCode;
use turn_loop::{BuildError, TurnError, journal::JournalError};
use turnstep_text::error_chain;

use crate::{Response, response};

const INTERNAL_ERROR: &str = "something went wrong on the server";

/// Why a request was not served. The chat's messages are unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChatError {
    /// The request is not one that the AI SDK's client sends, or holds something that cannot be used.
    #[error("{0}")]
    BadRequest(String),
    /// The request, or a part of it, is past a limit.
    #[error("{what} may have at most {limit} bytes")]
    TooLarge {
        /// What is too large.
        what: &'static str,
        /// The limit.
        limit: usize,
    },
    /// A turn is running in this chat.
    #[error("the assistant is still answering; wait for it, or stop it first")]
    Busy,
    /// The request answers no approval and no call that is open.
    #[error("nothing in this request is waiting for an answer")]
    NothingOpen,
    /// The chat has messages that the client has not seen, or lacks some that the client has.
    #[error("the chat has changed; load it again")]
    OutOfDate,
    /// The open turn needs a model or a setting that the agent no longer has.
    #[error("this answer cannot be continued; regenerate it, or send a new message")]
    CannotContinue(#[source] TurnError),
    /// An earlier message has the id of the new one.
    #[error("the chat already has a message with this id")]
    RepeatedMessage,
    /// [`Chats::shutdown`](crate::Chats::shutdown) has been called, or the chat's task panicked.
    #[error("the chat is not available")]
    Unavailable,
    /// The store failed, or the chat has no message with the id that the request names.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// Your function for the agent failed.
    #[error("the chat's agent could not be made")]
    Agent(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The session could not be built.
    #[error(transparent)]
    Build(#[from] BuildError),
    /// The turn could not begin.
    #[error(transparent)]
    Turn(TurnError),
}

impl From<TurnError> for ChatError {
    fn from(error: TurnError) -> Self {
        match error {
            TurnError::CannotContinue(_) => Self::CannotContinue(error),
            _ => Self::Turn(error),
        }
    }
}

impl ChatError {
    /// Returns the HTTP status for this error.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_)
            | Self::Journal(JournalError::NotAPrompt(_))
            | Self::Turn(TurnError::Attachment(_) | TurnError::BadPrompt(_)) => {
                StatusCode::BAD_REQUEST
            }
            Self::Journal(JournalError::NoSuchMessage(_)) => StatusCode::NOT_FOUND,
            Self::Busy
            | Self::NothingOpen
            | Self::OutOfDate
            | Self::CannotContinue(_)
            | Self::RepeatedMessage => StatusCode::CONFLICT,
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unavailable | Self::Journal(JournalError::InUse(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Journal(_) | Self::Agent(_) | Self::Build(_) | Self::Turn(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        }
    }

    /// Returns the response for the client. A cause that lies on the server may name paths and hosts, so
    /// it is logged with `tracing` instead.
    pub fn into_response(self) -> Response {
        let status = self.status();
        if status.is_server_error() || matches!(self, Self::CannotContinue(_)) {
            tracing::error!("a chat request failed: {}", error_chain(&self));
        }
        let text = if status.is_server_error() { INTERNAL_ERROR.into() } else { self.to_string() };
        response::text(status, text)
    }
}

/// Returns what a client is told of a failed turn by default, which is only what its user can act on.
pub(crate) fn public_text(error: &TurnError) -> String {
    match error {
        TurnError::OverBudget(_) | TurnError::SharedBudgetSpent(_) => {
            "the limit on spending has been reached".to_owned()
        }
        TurnError::Suspended => "the answer was interrupted; reconnect to continue".to_owned(),
        TurnError::Refused(_) | TurnError::Attachment(_) => error.to_string(),
        _ => "the assistant could not answer".to_owned(),
    }
}
