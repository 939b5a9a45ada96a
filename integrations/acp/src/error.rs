//! Every failure that the editor is told of: what failed, why, and what to try.

use agent_client_protocol::{self as acp, v1::schema};
use turnstep::{
    BuildError, ModelErrorKind, TurnError, capture::CaptureError, journal::JournalError,
};
use turnstep_config::ConfigError;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    BadRequest(String),
    #[error("there is no session `{0}`")]
    NoSession(schema::SessionId),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Build(#[from] BuildError),
    #[error(transparent)]
    Turn(#[from] TurnError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

impl Error {
    /// The hint is part of the text, since that is all that most editors show.
    pub(crate) fn with_hint(&self) -> String {
        let hint = self.hint().map(|hint| format!("\nhint: {hint}"));
        turnstep_text::error_chain(self) + &hint.unwrap_or_default()
    }

    fn hint(&self) -> Option<&str> {
        Some(match self {
            Self::Config(error) => error.hint.as_deref()?,
            Self::Journal(JournalError::InUse(_)) => "close it in the other editor or terminal",
            Self::Turn(TurnError::StepLimit(_)) => "ask it to go on, or raise `--max-steps`",
            Self::Turn(TurnError::Capture(CaptureError::Server(_))) => {
                "mend that server, or set `required = false` and do not mention it"
            }
            Self::Turn(TurnError::Model { error, .. } | TurnError::Compaction(error)) => {
                hint_for(error.kind)?
            }
            _ => return None,
        })
    }
}

fn hint_for(kind: ModelErrorKind) -> Option<&'static str> {
    use ModelErrorKind::*;
    Some(match kind {
        Unreachable | Rejected | Malformed => "check `model`, `base_url` and `wire_api`",
        Unauthorized => "check the provider's key; an editor may not have your shell's variables",
        ContextOverflow | TooLarge => "send less at once, or `/compact` first",
        Truncated | CallTruncated => "ask for less at once, or raise `model_max_output_tokens`",
        SafetyStop => "review what the agent has done before you go on",
        _ => return None,
    })
}

impl From<Error> for acp::Error {
    fn from(error: Error) -> Self {
        let mut answer = match &error {
            Error::NoSession(id) => schema::Error::session_not_found(id.clone()).into(),
            Error::BadRequest(_) | Error::Turn(TurnError::Attachment(_)) => Self::invalid_params(),
            _ => Self::internal_error(),
        };
        answer.message = error.with_hint();
        answer
    }
}
