//! Every failure ends here: what failed, why, what to try, and the exit code.

use std::{io, process::ExitCode};

use turnstep::{
    BuildError, ModelErrorKind, TurnError, capture::CaptureError, exec::UndoError,
    journal::JournalError,
};
use turnstep_config::{ConfigError, ConfigErrorKind};

use crate::ui;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub(crate) struct Error {
    kind: Kind,
    message: String,
    hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Failed,
    Usage,
    Paused,
    Interrupted,
    /// Interrupted while nobody took our output, so a word about it would hang too.
    Stuck,
    /// Whoever read our output has gone, and needs no word about it.
    ClosedPipe,
}

impl Error {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self { kind: Kind::Failed, message: message.into(), hint: None }
    }

    /// The command line or the config is wrong.
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self { kind: Kind::Usage, ..Self::failed(message) }
    }

    pub(crate) fn interrupted() -> Self {
        Self { kind: Kind::Interrupted, ..Self::failed("interrupted") }
    }

    pub(crate) fn stuck() -> Self {
        Self { kind: Kind::Stuck, ..Self::interrupted() }
    }

    /// A failure that says all that `error` and its causes say.
    pub(crate) fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::failed(turnstep_text::error_chain(error))
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Puts the session's id into the hint.
    pub(crate) fn in_session(self, id: &str) -> Self {
        Self { hint: self.hint.map(|hint| hint.replace(" ID", &format!(" {id}"))), ..self }
    }

    /// Puts the hint in terms of a session that is still open.
    pub(crate) fn in_conversation(self) -> Self {
        let reword = |hint: String| {
            hint.replace("`--resume last` keeps", "the session keeps")
                .replace("go on with `--resume last`", "tell it to go on")
                .replace("`--model`", "`/model`")
        };
        Self { hint: self.hint.map(reword), ..self }
    }

    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self.kind, Kind::Stuck | Kind::ClosedPipe)
    }

    pub(crate) fn print(&self) {
        match self.kind {
            Kind::Stuck | Kind::ClosedPipe => {}
            Kind::Paused | Kind::Interrupted => ui::status(ui::DIM, &self.message),
            Kind::Failed | Kind::Usage => ui::labelled(ui::BAD, "error", &self.message),
        }
        if let Some(hint) = &self.hint {
            ui::labelled(ui::ACCENT, "hint", hint);
        }
    }

    pub(crate) fn report(self) -> ExitCode {
        self.print();
        ExitCode::from(match self.kind {
            Kind::ClosedPipe => 0,
            Kind::Failed => 1,
            Kind::Usage => 2,
            Kind::Paused => 3,
            Kind::Interrupted | Kind::Stuck => 130,
        })
    }
}

impl From<ConfigError> for Error {
    fn from(ConfigError { kind, message, hint, .. }: ConfigError) -> Self {
        match kind {
            ConfigErrorKind::Failed => Self { hint, ..Self::failed(message) },
            ConfigErrorKind::NoSession => {
                Self::usage(message).hint("`turnstep sessions` lists them")
            }
            ConfigErrorKind::NoModel => Self::usage(message).hint(format!(
                "name one, or {}:\n  \
                 OPENAI_API_KEY=… turnstep run --model gpt-6.1-sol \"Say hello\"\n  \
                 turnstep run --provider ollama --model qwen3 \"Say hello\"\n\
                 `turnstep demo` needs no model",
                hint.unwrap_or_default()
            )),
            _ => Self { hint, ..Self::usage(message) },
        }
    }
}

impl From<UndoError> for Error {
    fn from(error: UndoError) -> Self {
        match error {
            UndoError::CallRunning => {
                Self::of(&error).hint("wait for its turn to end, or cancel it")
            }
            _ => Self::of(&error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { kind: Kind::ClosedPipe, ..Self::of(&error) },
            io::ErrorKind::StorageFull | io::ErrorKind::FileTooLarge => {
                Self::failed(format!("the output cannot be written: {error}"))
                    .hint("free some space, or send it elsewhere")
            }
            _ => Self::of(&error),
        }
    }
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        Self::of(&error).hint(match error {
            JournalError::Io { .. } => {
                "check the disk's free space, and that TURNSTEP_HOME can be written"
            }
            JournalError::InUse(_) => "wait for the other turnstep to end, or start a new session",
            JournalError::Damaged { .. } => {
                "the file was left as it is; copy the lines before that one to a new .jsonl \
                 file, and give its path as the id"
            }
            JournalError::TooNew { .. } => "upgrade turnstep",
            JournalError::NoSuchStep { .. } => {
                return Self::usage(error.to_string()).hint("`turnstep show ID` lists the steps");
            }
            JournalError::NoSuchTurn { .. } => return Self::usage(error.to_string()),
            _ => return Self::of(&error),
        })
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        if let BuildError::Journal(error) = error { error.into() } else { Self::of(&error) }
    }
}

impl From<TurnError> for Error {
    fn from(error: TurnError) -> Self {
        let failure = Self::of(&error);
        let kind = match error {
            TurnError::Paused(_) => Kind::Paused,
            TurnError::Suspended => Kind::Interrupted,
            TurnError::Attachment(_)
            | TurnError::CannotContinue(_)
            | TurnError::NoSuchApproval(_)
            | TurnError::NothingToContinue => Kind::Usage,
            _ => Kind::Failed,
        };
        let failure = Self { kind, ..failure };
        failure.clone().hint(match error {
            TurnError::Paused(_) => "`turnstep continue ID --pause`, with `--approve CALL` or `--deny CALL`",
            TurnError::Suspended => "`turnstep continue ID` finishes it",
            TurnError::NoSuchApproval(_) => "`turnstep show ID` lists those that are",
            TurnError::NothingToContinue => "`turnstep run --resume` starts another; a fork cannot finish its original's",
            TurnError::CannotContinue(_) => {
                "continue it where and as it began, or start another with `turnstep run --resume ID`"
            }
            TurnError::Cancelled => return Self::interrupted(),
            TurnError::Journal(error) => return error.into(),
            TurnError::StepLimit(_) => "go on with `--resume last`, or raise `--max-steps`",
            TurnError::OverBudget(_) => "go on with `--resume last`, or raise `--max-cost`",
            TurnError::NoPrice(model) => {
                return Self::usage(failure.message).hint(format!(
                    "it is not listed, runs locally, or `extra_body` changes its rates; leave out \
                     `--max-cost`, name a listed model in `model_family`, or add its dollars per \
                     million tokens to the config:\n  \
                     model_prices.{model:?} = {{ input = …, cached_input = …, output = … }}"
                ));
            }
            TurnError::Stuck { .. } => {
                "mend what that call needs, or name another way; `--resume last` keeps the history"
            }
            TurnError::Capture(CaptureError::Server(_)) => {
                "check it with `turnstep mcp list`; to go on without it, set `required = false` \
                 and do not mention it"
            }
            TurnError::Capture(CaptureError::Environment { .. }) => {
                "try its command by hand, or set `required = false`"
            }
            TurnError::Model { error, .. } if error.message.contains("fetching its key failed") => {
                "run the provider's `auth` command by hand; its arguments belong in `auth.args`"
            }
            TurnError::Model { error, .. } if error.message.contains("reasoning summaries") => {
                "to ask for no summary, set `extra_body = { reasoning = {} }` for the provider"
            }
            TurnError::Model { error, .. }
                if error.kind == ModelErrorKind::Rejected
                    && error.message.contains("max_tokens") =>
            {
                "set `model_max_output_tokens` to what the model takes"
            }
            TurnError::Model { error, .. }
                if error.kind == ModelErrorKind::Rejected && error.message.contains("effort") =>
            {
                "set `model_reasoning_effort` to what the model takes"
            }
            TurnError::Model { error, .. }
                if error.kind == ModelErrorKind::Rejected && error.may_be_about_content =>
            {
                "check `model`, `base_url` and `wire_api`, or read what was sent with `turnstep show \
                 ID --request N`; `turnstep fork ID --turns N` goes back to an earlier turn"
            }
            TurnError::Model { error, .. }
                if error.kind == ModelErrorKind::Unauthorized && error.may_be_about_content =>
            {
                "check the provider's key; if it is right, a firewall may object to the last result, \
                 so go on with `--resume last`"
            }
            TurnError::Model { error, .. } | TurnError::Compaction(error) => hint_for(error.kind),
            _ => return failure,
        })
    }
}

fn hint_for(kind: ModelErrorKind) -> &'static str {
    match kind {
        ModelErrorKind::Unreachable => "check that the provider runs at its `base_url`",
        ModelErrorKind::Unauthorized => {
            "check the key in the provider's usual variable, or in what its `env_key` or `auth` names"
        }
        ModelErrorKind::QuotaSpent => {
            "add credit with the provider, then ask again; `--resume last` keeps the history"
        }
        ModelErrorKind::ContextOverflow => {
            "shorten the prompt or AGENTS.md, offer fewer tools, or set `model_context_window` to \
             what the model can take"
        }
        ModelErrorKind::TooLarge => {
            "shorten the prompt, or raise the server's limit on a request's size"
        }
        ModelErrorKind::BadCall | ModelErrorKind::Unfinished => {
            "ask again, perhaps of another `--model`; `--resume last` keeps the history"
        }
        ModelErrorKind::Truncated => {
            "`turnstep show ID --full` prints the text so far; ask for less at once, or raise \
             `model_max_output_tokens` or the limit in `extra_body`"
        }
        ModelErrorKind::CallTruncated => {
            "ask for less at once, or raise `model_max_output_tokens` or the limit in `extra_body`"
        }
        ModelErrorKind::Filtered => {
            "put the request another way, or go back to an earlier turn with `turnstep fork ID --turns N`"
        }
        ModelErrorKind::SafetyStop => {
            "review what the agent has done with `turnstep show ID`; if the next prompt is stopped too, \
             start a new session"
        }
        ModelErrorKind::ImageRejected => "attach another image, or convert it to PNG or JPEG",
        ModelErrorKind::Rejected | ModelErrorKind::SchemaRejected | ModelErrorKind::Malformed => {
            "check `model`, `base_url` and `wire_api`; `turnstep show last --request N` prints \
             what was sent"
        }
        _ => "ask again later; `--resume last` keeps the history",
    }
}
