use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use step_capture::Change;
use tokio::sync::mpsc::UnboundedSender;
use turn_core::{FileEdit, Secrets, ToolCall, Usage};

use crate::{
    Answer, OpenApproval, TurnError, mask,
    record::{HookPoint, Record},
    state::{CallSummary, State},
};

/// Something that happened in a turn. The last is one of the four that end or pause it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The turn began, or goes on.
    TurnStarted {
        /// Its number in the session, from 1.
        turn: u64,
    },
    /// A Step was captured, and its request is about to be sent.
    StepStarted {
        /// Its number in the session, from 1.
        step: u64,
        /// The user's input that it carries for the first time.
        input: Vec<String>,
        /// What the model is told has changed. The first Step tells it everything.
        changes: Vec<Change>,
    },
    /// Something is wrong that does not stop the turn.
    Warning {
        /// What, and where.
        message: String,
    },
    /// More of the model's words.
    Text {
        /// The next piece.
        text: String,
    },
    /// More of the model's thinking.
    Reasoning {
        /// The next piece.
        text: String,
    },
    /// The text and reasoning since this Step began are void: their reply was not finished, or a
    /// hook or a check did not let it stand as the answer.
    Withdrawn,
    /// The request failed, and will be sent again.
    Retrying {
        /// What went wrong.
        reason: String,
        /// The pause before the next attempt.
        pause_ms: u64,
    },
    /// The model stayed unavailable, so the next Step goes to the next of the Turn's.
    FellBack {
        /// That model.
        model: String,
        /// What went wrong with the one before.
        reason: String,
    },
    /// The model finished a reply.
    Replied {
        /// What its Step cost, failed attempts included.
        usage: Usage,
    },
    /// A call is about to be run, or refused.
    CallStarted {
        /// The call's id.
        id: String,
        /// The tool.
        name: String,
        /// The arguments that the tool gets, or if it gets none, as the model wrote them.
        arguments: String,
    },
    /// A call reported how far it has come, or a command gave output.
    CallProgress {
        /// The call's id.
        id: String,
        /// What it says.
        message: Option<String>,
        /// Units of work done.
        done: Option<f64>,
        /// Units of work in all.
        total: Option<f64>,
    },
    /// A call has its result. One that was cancelled before it started has this event alone.
    CallFinished {
        /// The call's id.
        id: String,
        /// The tool.
        name: String,
        /// The text that the model gets.
        output: String,
        /// Whether it failed or was refused.
        is_error: bool,
        /// What it did to files.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        edits: Vec<FileEdit>,
    },
    /// Something happened in the turn of an agent that runs as a tool.
    Child {
        /// The call that it runs in.
        id: String,
        /// What happened.
        event: Box<Event>,
    },
    /// The model is being asked for a summary.
    Compacting,
    /// The history was replaced by the user's words and this summary.
    Compacted {
        /// The summary.
        summary: String,
    },
    /// The turn is about to end with no answer. This input got no reply, and will not be sent again.
    HandedBack {
        /// The prompt and steers, in order.
        input: Vec<String>,
    },
    /// The turn ended with an answer.
    TurnCompleted {
        /// The text of the last reply.
        answer: String,
        /// What the whole turn cost.
        usage: Usage,
    },
    /// The turn has stopped until it is continued.
    TurnPaused {
        /// What waits for approval. A turn that was suspended lists nothing.
        calls: Vec<OpenApproval>,
        /// What the turn has cost so far.
        usage: Usage,
    },
    /// The turn ended with an error.
    TurnFailed {
        /// The error and its causes.
        error: String,
        /// What the whole turn cost.
        usage: Usage,
    },
    /// The turn was cancelled.
    TurnCancelled {
        /// What the whole turn cost.
        usage: Usage,
    },
}

impl Event {
    /// Whether it is one of the four that end or pause a turn.
    pub fn is_last(&self) -> bool {
        matches!(
            self,
            Self::TurnCompleted { .. }
                | Self::TurnPaused { .. }
                | Self::TurnFailed { .. }
                | Self::TurnCancelled { .. }
        )
    }

    /// The event that stands for a record, given the state after it. A replay gives the same.
    pub(crate) fn of(record: &Record, state: &State) -> Option<Self> {
        let step = state.step.as_ref().filter(|step| !step.is_summary);
        Some(match record {
            Record::Turn { .. } | Record::Continued { .. } => {
                Self::TurnStarted { turn: state.turns }
            }
            Record::FellBack { model, reason } => {
                Self::FellBack { model: model.clone(), reason: reason.clone() }
            }
            Record::Ruled(it) if it.on == HookPoint::Answer => {
                let is_void = it.is_replaced || it.refusal.is_some();
                (is_void && !step?.text.is_empty()).then_some(Self::Withdrawn)?
            }
            Record::Step(_) => {
                let (input, changes) = (step?.input.clone(), step?.changes.clone());
                Self::StepStarted { step: state.steps, input, changes }
            }
            Record::Reply { .. } => Self::Replied { usage: step?.usage },
            Record::Call { id, .. } => {
                let ToolCall { id, name, arguments } = state.call(id)?.call.clone();
                Self::CallStarted { id, name, arguments }
            }
            Record::Result { result, edits, .. } => {
                let CallSummary { call, output, is_error, .. } = state.call(&result.call_id)?;
                let (id, name) = (call.id.clone(), call.name.clone());
                let (output, edits) = (output.clone()?, edits.clone());
                Self::CallFinished { id, name, output, is_error: *is_error, edits }
            }
            Record::HandedBack { .. } => {
                let input = state.turn.as_ref()?.handed_back.clone();
                (!input.is_empty()).then_some(Self::HandedBack { input })?
            }
            _ => return None,
        })
    }

    pub(crate) fn ending(outcome: &Result<Answer, TurnError>, usage: Usage) -> Self {
        match outcome {
            Ok(answer) => Self::TurnCompleted { answer: answer.text.clone(), usage },
            Err(TurnError::Cancelled) => Self::TurnCancelled { usage },
            Err(TurnError::Paused(calls)) => Self::TurnPaused { calls: calls.clone(), usage },
            Err(TurnError::Suspended) => Self::TurnPaused { calls: Vec::new(), usage },
            Err(error) => Self::TurnFailed { error: error.in_full(), usage },
        }
    }
}

#[derive(Clone)]
pub(crate) struct Events {
    pub(crate) sender: UnboundedSender<Event>,
    pub(crate) secrets: Secrets,
    /// The calls that the session runs in, if it is a tool; the outermost first.
    pub(crate) path: Vec<String>,
}

impl Events {
    pub(crate) fn are_read(&self) -> bool {
        !self.sender.is_closed()
    }

    /// An event that nobody will read is not even made.
    pub(crate) fn send(&self, event: impl FnOnce() -> Event) {
        if self.are_read() {
            let mut event = event();
            mask::event(&mut event, &self.secrets);
            let within =
                |event, id: &String| Event::Child { id: id.clone(), event: Box::new(event) };
            let _ = self.sender.send(self.path.iter().rfold(event, within));
        }
    }
}
