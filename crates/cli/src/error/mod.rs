//! The CLI's error type, which holds a message, an optional hint and the exit code.

mod hints;

use std::process::ExitCode;

use crate::ui;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Error {
    kind: Kind,
    message: String,
    /// What the user can try next.
    hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Failed,
    Usage,
    Paused,
    Interrupted,
    /// A signal arrived while the output was blocked. Printing a message would block too.
    OutputBlocked,
    /// The reader of the output has exited, which is not worth a message.
    ClosedPipe,
}

impl Error {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self { kind: Kind::Failed, message: message.into(), hint: None }
    }

    /// Returns an error about the command line or the config.
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self { kind: Kind::Usage, ..Self::failed(message) }
    }

    pub(crate) fn interrupted() -> Self {
        Self { kind: Kind::Interrupted, ..Self::failed("interrupted") }
    }

    pub(crate) fn output_blocked() -> Self {
        Self { kind: Kind::OutputBlocked, ..Self::interrupted() }
    }

    /// Returns a failure with the messages of `error` and its causes.
    pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::failed(turnstep_text::error_chain(error))
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Replaces the placeholder `ID` in the hint with the session's id.
    pub(crate) fn with_session_id(self, id: &str) -> Self {
        Self { hint: self.hint.map(|hint| hint.replace(" ID", &format!(" {id}"))), ..self }
    }

    /// Rewords the hint for a user who is still in the conversation.
    pub(crate) fn in_conversation(self) -> Self {
        Self { hint: self.hint.as_deref().map(hints::for_conversation), ..self }
    }

    /// Returns whether the output is unusable, so that a conversation cannot continue.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.kind, Kind::OutputBlocked | Kind::ClosedPipe)
    }

    /// Prints the message and the hint to stderr.
    pub(crate) fn print(&self) {
        match self.kind {
            Kind::OutputBlocked | Kind::ClosedPipe => {}
            Kind::Paused | Kind::Interrupted => ui::status(ui::DIM, &self.message),
            Kind::Failed | Kind::Usage => ui::labelled(ui::BAD, "error", &self.message),
        }
        if let Some(hint) = &self.hint {
            ui::labelled(ui::ACCENT, "hint", hint);
        }
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self.kind {
            Kind::ClosedPipe => 0,
            Kind::Failed => 1,
            Kind::Usage => 2,
            Kind::Paused => 3,
            Kind::Interrupted | Kind::OutputBlocked => 130,
        })
    }
}
