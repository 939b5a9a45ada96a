//! A record as an embedder sees it.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};
use turn_core::{Attachment, FileEdit, Item, Reply, ToolCall, ToolResult, UiData};

use super::{Fork, HookOutcome, TurnSettings};
use crate::record::{self, ReplyEnding};

/// One entry of a journal.
///
/// A store only needs to serialize it with `serde`, and to read it back with
/// [`from_json`](Self::from_json). Its contents are private, since they change with the journal's
/// [format](super::FORMAT). To show a session, use a [`Recording`](super::Recording) or [`view`](Self::view).
#[derive(Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Record(pub(crate) record::Record);

impl Record {
    /// Returns the parts of the record that are useful for showing a session.
    pub fn view(&self) -> RecordView<'_> {
        RecordView::of(&self.0)
    }

    /// Returns the view of the record inside any number of [`Child`](RecordView::Child) records.
    pub fn innermost_view(&self) -> RecordView<'_> {
        RecordView::of(self.0.innermost())
    }
}

/// Reads a record of any format so far.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut record = record::Record::deserialize(deserializer)?;
        record.upgrade();
        Ok(Self(record))
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a [`Record`] says, in a form that stays the same when the journal's format changes.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum RecordView<'a> {
    /// The session began. This is always the first record.
    #[non_exhaustive]
    SessionStarted {
        /// The working directory, if the session had one.
        cwd: Option<&'a str>,
        /// The history that the session was started from.
        history: &'a [Item],
        /// Where the session was copied from, if it is a fork.
        fork: Option<&'a Fork>,
    },
    /// A turn began.
    #[non_exhaustive]
    TurnStarted {
        /// The turn's settings. A turn that only compacts has none, and nor has one of format 3 or earlier.
        settings: Option<&'a Arc<TurnSettings>>,
    },
    /// The user sent a prompt or a steer.
    #[non_exhaustive]
    Input {
        /// The text, before any hook saw it.
        text: &'a str,
        /// The files that came with it.
        attachments: &'a [Attachment],
    },
    /// The hooks ruled on something.
    Ruled(&'a HookOutcome),
    /// A request was about to be sent.
    #[non_exhaustive]
    StepStarted {
        /// The Step's number in the session, counted from 1.
        number: u64,
        /// Whether the request asks for a summary.
        is_summary: bool,
    },
    /// The model replied.
    #[non_exhaustive]
    Replied {
        /// The reply.
        reply: &'a Reply,
        /// Whether the turn stopped before the reply's end.
        is_interrupted: bool,
    },
    /// The turn moved to its next model.
    #[non_exhaustive]
    FellBack {
        /// The name of the next model.
        model: &'a str,
        /// What went wrong with the previous one.
        reason: &'a str,
    },
    /// A call was about to run.
    #[non_exhaustive]
    CallStarted {
        /// The call's id.
        id: &'a str,
    },
    /// A script made a call, which has the same records from here on as one of the model's.
    #[non_exhaustive]
    ScriptCalled {
        /// The id of the call that runs the script.
        script_id: &'a str,
        /// The call that the script made.
        call: &'a ToolCall,
    },
    /// Something happened to the agent that runs inside a call.
    #[non_exhaustive]
    Child {
        /// The call's id.
        id: &'a str,
    },
    /// A call finished.
    #[non_exhaustive]
    CallFinished {
        /// The result that the model received, or up to 2 KiB of the one that a script did.
        result: &'a ToolResult,
        /// What the call did to files.
        edits: &'a [FileEdit],
        /// What it returned for the user interface alone.
        ui_data: &'a [UiData],
    },
    /// The history was compacted.
    Compacted,
    /// The turn stopped, and stayed open.
    Paused,
    /// The turn was continued.
    Continued,
    /// The turn ended.
    #[non_exhaustive]
    TurnEnded {
        /// Why it ended without an answer.
        error: Option<&'a str>,
    },
    /// A record that matters only to the loop.
    Other,
}

impl<'a> RecordView<'a> {
    fn of(record: &'a record::Record) -> Self {
        use record::Record::*;
        match record {
            Session { cwd, history, fork, .. } => {
                Self::SessionStarted { cwd: cwd.as_deref(), history, fork: fork.as_ref() }
            }
            Turn { settings, .. } => Self::TurnStarted { settings: settings.as_ref() },
            Input { text, attachments, .. } => Self::Input { text, attachments },
            Ruled(outcome) => Self::Ruled(outcome),
            Step(step) => {
                Self::StepStarted { number: step.number, is_summary: step.summary.is_some() }
            }
            Reply { reply, ending, .. } => {
                Self::Replied { reply, is_interrupted: *ending == ReplyEnding::Interrupted }
            }
            FellBack { model, reason } => Self::FellBack { model, reason },
            Call { id, .. } => Self::CallStarted { id },
            ScriptCall { id, call } => Self::ScriptCalled { script_id: id, call },
            Child { id, .. } => Self::Child { id },
            Result { result, effects, .. } => {
                Self::CallFinished { result, edits: &effects.edits, ui_data: &effects.ui_data }
            }
            Compacted { .. } => Self::Compacted,
            Paused { .. } => Self::Paused,
            Continued { .. } => Self::Continued,
            TurnEnded { error, .. } => Self::TurnEnded { error: error.as_deref() },
            _ => Self::Other,
        }
    }
}
