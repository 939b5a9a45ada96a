//! Converts the libraries' errors, and chooses the exit code and the hint for each.

use std::io;

use turnstep::{
    BuildError, ModelError, ModelErrorKind, TurnError, capture::CaptureError, exec::UndoError,
    journal::JournalError,
};
use turnstep_config::{ConfigError, ConfigErrorKind};

use super::{Error, Kind};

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
                Self::with_causes(&error).hint("wait for its turn to end, or cancel it")
            }
            _ => Self::with_causes(&error),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => {
                Self { kind: Kind::ClosedPipe, ..Self::with_causes(&error) }
            }
            io::ErrorKind::StorageFull | io::ErrorKind::FileTooLarge => {
                Self::failed(format!("the output cannot be written: {error}"))
                    .hint("free some space, or send it elsewhere")
            }
            _ => Self::with_causes(&error),
        }
    }
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        let failure = Self::with_causes(&error);
        match error {
            JournalError::Io { .. } => {
                failure.hint("check the disk's free space, and that TURNSTEP_HOME can be written")
            }
            JournalError::InUse(_) => {
                failure.hint("wait for the other turnstep to end, or start a new session")
            }
            JournalError::Damaged { .. } => failure.hint(
                "the file was left as it is; copy the lines before that one to a new .jsonl \
                 file, and give its path as the id",
            ),
            JournalError::TooNew { .. } => failure.hint("upgrade turnstep"),
            JournalError::NoSuchStep { .. } => {
                Self::usage(failure.message).hint("`turnstep show ID` lists the steps")
            }
            JournalError::NoSuchTurn { .. } => Self::usage(failure.message),
            _ => failure,
        }
    }
}

impl From<BuildError> for Error {
    fn from(error: BuildError) -> Self {
        match error {
            BuildError::Journal(error) => error.into(),
            error => Self::with_causes(&error),
        }
    }
}

impl From<TurnError> for Error {
    fn from(error: TurnError) -> Self {
        let kind = match error {
            TurnError::Cancelled => return Self::interrupted(),
            TurnError::Journal(error) => return error.into(),
            TurnError::Paused(_) => Kind::Paused,
            TurnError::Suspended => Kind::Interrupted,
            TurnError::Attachment(_)
            | TurnError::CannotContinue(_)
            | TurnError::NoPrice(_)
            | TurnError::NoSuchApproval(_)
            | TurnError::NothingToContinue => Kind::Usage,
            _ => Kind::Failed,
        };
        Self { kind, hint: hint_for_turn(&error), ..Self::with_causes(&error) }
    }
}

fn hint_for_turn(error: &TurnError) -> Option<String> {
    let hint = match error {
        TurnError::Paused(open) if open.iter().any(|it| it.is_from_script) => {
            "`turnstep continue ID --pause`, with `--approve CALL`, `--approve-for-script CALL` or \
             `--deny CALL`"
        }
        TurnError::Paused(_) => {
            "`turnstep continue ID --pause`, with `--approve CALL` or `--deny CALL`"
        }
        TurnError::Suspended => "`turnstep continue ID` finishes it",
        TurnError::NoSuchApproval(_) => "`turnstep show ID` lists the calls that are waiting",
        TurnError::NothingToContinue => {
            "`turnstep run --resume` starts a new turn; a fork cannot continue a turn that it copied"
        }
        TurnError::CannotContinue(_) => {
            "continue it with the directory and settings that it began with, or start a new turn \
             with `turnstep run --resume ID`"
        }
        TurnError::StepLimit(_) => "continue with `--resume last`, or raise `--max-steps`",
        TurnError::OverBudget(_) => "continue with `--resume last`, or raise `--max-cost`",
        TurnError::NoPrice(model) => {
            return Some(format!(
                "it is not listed, runs locally, or `extra_body` changes its rates; leave out \
                 `--max-cost`, name a listed model in `model_family`, or add its dollars per \
                 million tokens to the config:\n  \
                 model_prices.{model:?} = {{ input = …, cached_input = …, output = … }}"
            ));
        }
        TurnError::Stuck { .. } => {
            "fix what that call needs, or suggest another way; `--resume last` keeps the history"
        }
        TurnError::Capture(CaptureError::Server(_)) => {
            "check it with `turnstep mcp list`; to go on without it, set `required = false` \
             and do not mention it"
        }
        TurnError::Capture(CaptureError::Environment { .. }) => {
            "try its command by hand, or set `required = false`"
        }
        TurnError::Model { error, .. } => hint_for_model(error),
        TurnError::Compaction(error) => hint_for_kind(error.kind),
        _ => return None,
    };
    Some(hint.to_owned())
}

/// Returns a specific hint if the error's details allow one, and otherwise the hint for its kind.
fn hint_for_model(error: &ModelError) -> &'static str {
    let mentions = |text| error.message.contains(text);
    match error.kind {
        _ if mentions("fetching its key failed") => {
            "run the provider's `auth` command by hand; its arguments belong in `auth.args`"
        }
        _ if mentions("reasoning summaries") => {
            "to ask for no summary, set `extra_body = { reasoning = {} }` for the provider"
        }
        ModelErrorKind::Rejected if mentions("max_tokens") => {
            "set `model_max_output_tokens` to a value that the model accepts"
        }
        ModelErrorKind::Rejected if mentions("effort") => {
            "set `model_reasoning_effort` to a value that the model accepts"
        }
        ModelErrorKind::Rejected if error.may_be_about_content => {
            "check `model`, `base_url` and `wire_api`, or read what was sent with `turnstep show \
             ID --request N`; `turnstep fork ID --turns N` goes back to an earlier turn"
        }
        ModelErrorKind::Unauthorized if error.may_be_about_content => {
            "check the provider's key; if it is right, a firewall may object to the last result, \
             so continue with `--resume last`"
        }
        kind => hint_for_kind(kind),
    }
}

fn hint_for_kind(kind: ModelErrorKind) -> &'static str {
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
            "ask again, perhaps with another `--model`; `--resume last` keeps the history"
        }
        ModelErrorKind::Truncated => {
            "`turnstep show ID --full` prints the text so far; ask for less at once, or raise \
             `model_max_output_tokens` or the limit in `extra_body`"
        }
        ModelErrorKind::CallTruncated => {
            "ask for less at once, or raise `model_max_output_tokens` or the limit in `extra_body`"
        }
        ModelErrorKind::Filtered => {
            "rephrase the request, or go back to an earlier turn with `turnstep fork ID --turns N`"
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

/// Replaces the flags in a hint with what a user does instead inside a conversation.
pub(super) fn for_conversation(hint: &str) -> String {
    hint.replace("`--resume last` keeps", "the session keeps")
        .replace("continue with `--resume last`", "tell the model to continue")
        .replace("`--model`", "`/model`")
}
