use std::fmt;

use step_capture::CaptureError;
use tool_router::AttachmentError;
use turn_core::{
    Cancelled, Limit, ModelError,
    ModelErrorKind::{QuotaSpent, Unauthorized},
};

use crate::{OpenApproval, journal::JournalError, state::State};

/// Why a turn ended without an answer. The session can go on after any of these but `Closed`
/// and [`JournalError::TakenOver`]. Input that got no reply is [handed back](crate::TurnControl::handed_back).
///
/// `Debug` gives the message with its causes, so that `?` in `main` or a test shows a replay's diff.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum TurnError {
    /// It was cancelled.
    #[error("the turn was cancelled")]
    Cancelled,
    /// It waits for these approvals, and has not ended. Nothing of it is left running, and any process
    /// can [continue](crate::Session::continue_turn) it.
    #[error("the turn is paused, and waits for approval")]
    Paused(Vec<OpenApproval>),
    /// It was [suspended](crate::TurnControl::suspend), and is open as a paused one is.
    #[error("the turn was suspended, and can be continued")]
    Suspended,
    /// The last turn has ended, or was recorded by a release that could not continue one.
    #[error("the session has no turn to continue")]
    NothingToContinue,
    /// The turn cannot go on as it began, for this reason. It is left open.
    #[error("the turn cannot be continued: {0}")]
    CannotContinue(String),
    /// A decision names no open approval. The turn is left as it was.
    #[error("no approval with the id `{0}` is open")]
    NoSuchApproval(String),
    /// The prompt has settings that cannot be used. No turn began.
    #[error("{0}")]
    BadPrompt(String),
    /// A file of the prompt cannot be used. Nothing was sent.
    #[error(transparent)]
    Attachment(#[from] AttachmentError),
    /// A [hook](crate::Hook::on_input), or the user whom it asked, refused the prompt for this reason.
    #[error("the prompt was refused: {0}")]
    Refused(String),
    /// The third answer in the turn failed its schema, its check or a hook, for this reason.
    #[error("the model gave no answer that could be used: {0}")]
    BadAnswer(String),
    /// No Step could be captured.
    #[error(transparent)]
    Capture(CaptureError),
    /// The model gave no finished reply.
    #[error("the model gave no answer{}", if *attempts > 1 { format!(" in {attempts} attempts") } else { String::new() })]
    Model {
        /// What went wrong the last time.
        #[source]
        error: ModelError,
        /// How often the request was sent.
        attempts: usize,
    },
    /// The model gave no summary. The history is as it was.
    #[error("the history could not be compacted")]
    Compaction(#[source] ModelError),
    /// The model had not answered after this many Steps.
    #[error("the turn reached its limit of {0} steps without an answer")]
    StepLimit(usize),
    /// It reached this limit of its [`Budget`](turn_core::Budget). All that was done stays in the history.
    #[error("the turn reached its budget of {0} without an answer")]
    OverBudget(Limit),
    /// Its budget limits the cost, and this model has no known price. Nothing was sent.
    #[error("the cost cannot be limited, since no price is known for the model `{0}`")]
    NoPrice(String),
    /// The model went on repeating calls that failed in the same way, though it was warned.
    #[error("the model kept repeating a call of `{tool}` that fails: {output}")]
    Stuck {
        /// The tool that failed last.
        tool: String,
        /// The start of that call's result.
        output: String,
    },
    /// The journal could not be written, so the turn stopped before its next side effect.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// In a replay, what the embedder controls of a request is not as it was recorded.
    #[error("request {step} differs from the recording:\n{diff}")]
    Diverged {
        /// The Step's number.
        step: u64,
        /// For each part that differs, from the recorded to the present.
        diff: String,
    },
    /// In a replay, the recording has no more to play, or its turn ended without an answer.
    #[error("the recording has no answer: {0}")]
    NotRecorded(String),
    /// The session was closed, its runtime shut down, or a model or a source panicked.
    #[error("the session has ended")]
    Closed,
}

impl TurnError {
    pub(crate) fn stuck(state: &State) -> Self {
        let last = state.step.as_ref().and_then(|step| step.calls.iter().rfind(|it| it.is_error));
        let words = last.and_then(|it| it.output.as_deref()).unwrap_or_default().split_whitespace();
        let output =
            words.flat_map(|word| [" ", word]).skip(1).flat_map(str::chars).take(200).collect();
        Self::Stuck { tool: last.map(|it| it.call.name.clone()).unwrap_or_default(), output }
    }

    pub(crate) fn is_a_refusal(&self) -> bool {
        self.of_the_model().is_some_and(|it| it.kind.is_a_refusal() && it.may_be_about_content)
    }

    /// Whether the model stayed unavailable, or its quota is spent.
    pub(crate) fn is_an_outage(&self) -> bool {
        self.of_the_model().is_some_and(|it| it.is_retryable() || it.kind == QuotaSpent)
    }

    /// Whether it comes from a service or a setting that may be mended, and not from the turn.
    pub(crate) fn is_a_setback(&self) -> bool {
        self.is_an_outage()
            || self.of_the_model().is_some_and(|it| it.kind == Unauthorized)
            || matches!(self, Self::Capture(_) | Self::CannotContinue(_))
    }

    fn of_the_model(&self) -> Option<&ModelError> {
        match self {
            Self::Model { error, .. } | Self::Compaction(error) => Some(error),
            _ => None,
        }
    }

    /// The error and its causes, on one line.
    pub(crate) fn in_full(&self) -> String {
        turn_core::in_full(self)
    }
}

impl fmt::Debug for TurnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.in_full())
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

/// Why there is no session.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// Its journal cannot be read.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// Two of its parts have one name, so that one would hide the other.
    #[error("{0}")]
    SameName(String),
}

/// The turn had ended, or could record no more, so here is the input back. Start the next turn
/// with it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the turn takes no more input")]
pub struct TooLate(pub String);
