//! The errors that an embedder sees.

use std::fmt;

use step_capture::CaptureError;
use tool_router::AttachmentError;
use turn_core::{Cancelled, Limit, ModelError, ModelErrorKind};

use crate::{OpenApproval, journal::JournalError};

/// Why a turn stopped without an answer.
///
/// The session can take another prompt after any of these except `Closed` and
/// [`JournalError::TakenOver`]. Input that the model has not replied to is
/// [handed back](crate::TurnControl::handed_back).
///
/// `Debug` prints the message with its causes, so that `?` in `main` or in a test shows a replay's diff.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum TurnError {
    /// The turn was cancelled.
    #[error("the turn was cancelled")]
    Cancelled,
    /// The turn is waiting for these approvals or results, and has not ended. Nothing of it is still running, and
    /// any process can [continue](crate::Session::continue_turn) it.
    #[error("the turn is paused, and waits for approval")]
    Paused(Vec<OpenApproval>),
    /// The turn was [suspended](crate::TurnControl::suspend), and can be continued like a paused one.
    #[error("the turn was suspended, and can be continued")]
    Suspended,
    /// The last turn has ended, or was recorded in a format that cannot be continued.
    #[error("the session has no turn to continue")]
    NothingToContinue,
    /// The turn cannot be continued with the settings that it began with. It stays open.
    #[error("the turn cannot be continued: {0}")]
    CannotContinue(String),
    /// A decision has an id that no open approval has. The turn is unchanged.
    #[error("no approval with the id `{0}` is open")]
    NoSuchApproval(String),
    /// A result was supplied for something that needs approval. The turn is unchanged.
    #[error("`{0}` is waiting for approval, and not for a result")]
    NeedsApproval(String),
    /// A call that runs elsewhere was approved, but it needs a result. The turn is unchanged.
    #[error("`{0}` is waiting for its result, and not for approval")]
    NeedsResult(String),
    /// The prompt has settings that cannot be used, so no turn began.
    #[error("{0}")]
    BadPrompt(String),
    /// A file of the prompt cannot be used. Nothing was sent.
    #[error(transparent)]
    Attachment(#[from] AttachmentError),
    /// A [hook](crate::Hook::on_input), or the user whom it asked, refused the prompt for this reason.
    #[error("the prompt was refused: {0}")]
    Refused(String),
    /// Three answers were rejected by their schema, their check or a hook. This is the last reason.
    #[error("the model gave no answer that could be used: {0}")]
    BadAnswer(String),
    /// A Step could not be captured.
    #[error(transparent)]
    Capture(CaptureError),
    /// The model gave no finished reply.
    #[error("{}", describe_failure(error, *attempts))]
    Model {
        /// The error of the last attempt.
        #[source]
        error: ModelError,
        /// How often the model was asked.
        attempts: usize,
    },
    /// The model gave no summary. The history is unchanged.
    #[error("the history could not be compacted")]
    Compaction(#[source] ModelError),
    /// The model had not answered after this many Steps.
    #[error("the turn reached its limit of {0} steps without an answer")]
    StepLimit(usize),
    /// The turn reached this limit of its [`Budget`](turn_core::Budget). Its work stays in the history.
    #[error("the turn reached its budget of {0} without an answer")]
    OverBudget(Limit),
    /// A [`SharedBudget`](crate::SharedBudget) with this limit is spent. The turn's work stays in the
    /// history, and a continued turn stays open.
    #[error("the shared budget of {0} is spent")]
    SharedBudgetSpent(Limit),
    /// The budget limits the cost, but this model has no known price. Nothing was sent.
    #[error("the cost cannot be limited, since no price is known for the model `{0}`")]
    NoPrice(String),
    /// The model kept repeating calls that gave the same results, even after a warning.
    #[error("the model kept repeating a call of `{tool}` with the same result: {output}")]
    Stuck {
        /// The tool that was called last.
        tool: String,
        /// The start of that call's result.
        output: String,
    },
    /// The journal could not be written, so the turn stopped before its next side effect.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// In a replay, something that the embedder controls differs from the recording.
    #[error("request {step} differs from the recording:\n{diff}")]
    Diverged {
        /// The Step's number.
        step: u64,
        /// A diff from the recorded to the present form of each part that differs.
        diff: String,
    },
    /// In a replay, the recording has nothing more to play, or its turn ended without an answer.
    #[error("the recording has no answer: {0}")]
    NotRecorded(String),
    /// A tool or a hook waited for its own session, which cannot respond until that turn has ended.
    #[error("a tool or a hook cannot wait for its own session")]
    InsideTurn,
    /// The session was closed, its runtime shut down, or a model or a source panicked.
    #[error("the session has ended")]
    Closed,
}

impl TurnError {
    /// Whether the provider refused what it was sent.
    pub(crate) fn is_a_refusal(&self) -> bool {
        self.model_error()
            .is_some_and(|error| error.kind.is_a_refusal() && error.may_be_about_content)
    }

    /// Whether the cause is a service or a setting that can be fixed, and not the turn itself.
    pub(crate) fn is_external(&self) -> bool {
        self.model_error().is_some_and(is_external)
            || matches!(
                self,
                Self::Capture(_) | Self::CannotContinue(_) | Self::SharedBudgetSpent(_)
            )
    }

    /// Returns the error and its causes on one line.
    pub(crate) fn with_causes(&self) -> String {
        turnstep_text::error_chain(self)
    }

    fn model_error(&self) -> Option<&ModelError> {
        match self {
            Self::Model { error, .. } | Self::Compaction(error) => Some(error),
            _ => None,
        }
    }
}

/// Whether the cause is an outage, a spent quota or a refused key.
pub(crate) fn is_external(error: &ModelError) -> bool {
    error.is_retryable()
        || matches!(error.kind, ModelErrorKind::QuotaSpent | ModelErrorKind::Unauthorized)
}

fn describe_failure(error: &ModelError, attempts: usize) -> String {
    match (error.kind, attempts) {
        (ModelErrorKind::SafetyStop, _) => "the provider made a safety stop".to_owned(),
        (_, 0 | 1) => "the model gave no answer".to_owned(),
        _ => format!("the model gave no answer in {attempts} attempts"),
    }
}

impl fmt::Debug for TurnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_causes())
    }
}

impl From<Cancelled> for TurnError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

impl From<CaptureError> for TurnError {
    fn from(error: CaptureError) -> Self {
        match error {
            CaptureError::Cancelled(_) => Self::Cancelled,
            other => Self::Capture(other),
        }
    }
}

/// Why a session could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The journal cannot be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// Two environments or sections have the same name, so that one would hide the other.
    #[error("{0}")]
    SameName(String),
}

/// A steer came after the turn had ended, or could not be recorded. This holds its text, so that you
/// can start the next turn with it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the turn takes no more input")]
pub struct TooLate(pub String);
