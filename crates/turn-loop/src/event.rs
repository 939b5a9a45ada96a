//! What an embedder is told while a turn runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use step_capture::Change;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use turn_core::{Citation, FileEdit, Part, Reply, Secrets, ToolCall, UiData, Usage};

use crate::{
    Answer, OpenApproval, TurnError, mask,
    record::{HookOutcome, HookPoint, Record, ReplyEnding},
    state::{Phase, State},
};

/// Something that happened in a turn. The last event is one of the four that end or pause it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The turn began, or is being continued.
    TurnStarted {
        /// The turn's number in the session, counted from 1.
        turn: u64,
    },
    /// A Step was captured, and its request is about to be sent.
    StepStarted {
        /// The Step's number in the session, counted from 1.
        step: u64,
        /// The user's input that the request carries for the first time.
        input: Vec<String>,
        /// What the model is told has changed. In the first Step, that is everything.
        changes: Vec<Change>,
    },
    /// Something is wrong that does not stop the turn.
    Warning {
        /// What is wrong, and where.
        message: String,
    },
    /// More of the model's text.
    Text {
        /// The next piece.
        text: String,
    },
    /// More of the model's thinking.
    Reasoning {
        /// The next piece.
        text: String,
    },
    /// More of a call's arguments, while the model writes them. The pieces join to a JSON text.
    CallArguments {
        /// The call's id, which its later events have too.
        id: String,
        /// The tool.
        name: String,
        /// The next piece.
        text: String,
    },
    /// The provider is running one of its own tools, such as its web search.
    ProviderCall {
        /// The provider's id for the call.
        id: String,
        /// The tool.
        name: String,
        /// The arguments, as JSON.
        arguments: String,
    },
    /// The reply cites this web page. Citations come after the reply's text, each once.
    Citation {
        /// The page's address.
        url: String,
        /// The page's title, which may be empty.
        title: String,
    },
    /// Everything that the model has written since this Step began is void. Either its reply failed, or
    /// a hook or a check did not accept it as the answer.
    Withdrawn,
    /// The answer so far was cut off and cannot be continued, so the model will write all of it again.
    AnswerRestarted,
    /// The request failed, and will be sent again.
    Retrying {
        /// What went wrong.
        reason: String,
        /// The pause before the next attempt.
        pause_ms: u64,
    },
    /// The model stayed unavailable, so the turn moves to its next model.
    FellBack {
        /// The name of the next model.
        model: String,
        /// What went wrong with the previous model.
        reason: String,
    },
    /// The model finished a reply.
    Replied {
        /// What the Step cost, including its failed attempts.
        usage: Usage,
    },
    /// A call is about to be run, or refused.
    CallStarted {
        /// The call's id.
        id: String,
        /// The tool.
        name: String,
        /// The arguments that the tool receives. If the call is refused, they are as the model wrote them.
        arguments: String,
    },
    /// A call reported its progress, or a command printed something.
    CallProgress {
        /// The call's id.
        id: String,
        /// The report, or the new output.
        message: Option<String>,
        /// Units of work done.
        done: Option<f64>,
        /// Units of work in all.
        total: Option<f64>,
    },
    /// A call returned data for the user interface alone. This comes just before the call's result.
    UiData {
        /// The call's id.
        id: String,
        /// What the data is, such as `chart`. An MCP server's content for the user has the kind `mcp`.
        kind: String,
        /// The data.
        data: Value,
    },
    /// A call has its result. A call that was cancelled before it started has only this event.
    CallFinished {
        /// The call's id.
        id: String,
        /// The tool.
        name: String,
        /// The text that the model receives. For a script's call, this is up to 2 KiB of its result.
        output: String,
        /// The size of the whole text, if `output` is only its start and its end. The model can read the
        /// rest.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        whole_bytes: Option<usize>,
        /// Whether it failed or was refused.
        is_error: bool,
        /// What the call did to files.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        edits: Vec<FileEdit>,
    },
    /// Something happened inside a call: in the turn of an agent that runs as a tool, or to a call
    /// that a script made. A script's calls have the ids `1`, `2` and so on.
    Child {
        /// The id of the call that the agent or the script runs in.
        id: String,
        /// What happened.
        event: Box<Event>,
    },
    /// The model is being asked for a summary.
    Compacting,
    /// Most of the history was replaced by this summary.
    Compacted {
        /// The summary.
        summary: String,
    },
    /// The turn is about to end without an answer. This input had no reply, and has left the session.
    HandedBack {
        /// The prompt and steers, in order.
        input: Vec<String>,
    },
    /// The turn ended with an answer.
    TurnCompleted {
        /// The whole answer.
        answer: String,
        /// What the whole turn cost.
        usage: Usage,
    },
    /// The turn has stopped until it is continued.
    TurnPaused {
        /// What is waiting for approval or for a result. A suspended turn lists nothing.
        calls: Vec<OpenApproval>,
        /// What the turn has cost so far. The last event of the continued turn includes this again.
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
    /// Whether this is one of the four events that end or pause a turn.
    pub fn is_last(&self) -> bool {
        matches!(
            self,
            Self::TurnCompleted { .. }
                | Self::TurnPaused { .. }
                | Self::TurnFailed { .. }
                | Self::TurnCancelled { .. }
        )
    }

    /// Returns the events for a record, given the state after it. A replay sends the same events.
    pub(crate) fn all_of(record: &Record, state: &State) -> impl Iterator<Item = Self> {
        let mut events = Vec::new();
        match record {
            Record::Reply { reply, .. }
                if !matches!(state.turn.phase, Phase::Summarized { .. }) =>
            {
                for Citation { url, title, .. } in reply.citations().cloned() {
                    events.push(Self::Citation { url, title });
                }
            }
            Record::Result { result, effects, .. } => {
                for UiData { kind, data, .. } in effects.ui_data.iter().cloned() {
                    let event = |id| Self::UiData { id, kind, data };
                    events.push(Self::about_call(&result.call_id, state, event));
                }
            }
            _ => {}
        }
        if state.turn.has_just_restarted_answer {
            events.push(Self::AnswerRestarted);
        }
        events.into_iter().chain(Self::of(record, state))
    }

    /// Returns the event that says what a record is.
    fn of(record: &Record, state: &State) -> Option<Self> {
        let turn = &state.turn;
        match record {
            Record::Turn { .. } | Record::Continued { .. } => {
                Some(Self::TurnStarted { turn: turn.number })
            }
            Record::HandedBack { .. } => (!turn.handed_back.is_empty())
                .then(|| Self::HandedBack { input: turn.handed_back.clone() }),
            Record::Ruled(outcome) => Self::of_ruling(outcome, state),
            Record::Step(step) => step.summary.is_none().then(|| Self::StepStarted {
                step: step.number,
                input: step.input.clone(),
                changes: step.changes.clone(),
            }),
            Record::Reply { ending, .. } => {
                let is_summary = matches!(turn.phase, Phase::Summarized { .. });
                (!is_summary && *ending != ReplyEnding::Interrupted)
                    .then_some(Self::Replied { usage: turn.step_usage })
            }
            Record::Failed(failure) => state.asks_again_after(failure).then(|| Self::Warning {
                message: format!("{}; the model is told, and asked again", failure.reason),
            }),
            Record::FellBack { model, reason } => {
                Some(Self::FellBack { model: model.clone(), reason: reason.clone() })
            }
            Record::Call { id, .. } => state.call(id).map(|call| {
                Self::about_call(id, state, |id| Self::CallStarted {
                    id,
                    name: call.written.name.clone(),
                    arguments: call.arguments().to_owned(),
                })
            }),
            Record::Result { result, effects, .. } => state.call(&result.call_id).map(|call| {
                Self::about_call(&result.call_id, state, |id| Self::CallFinished {
                    id,
                    name: call.written.name.clone(),
                    output: result.output.to_text(),
                    whole_bytes: effects.whole_result.map(|whole| whole.bytes),
                    is_error: result.output.is_error,
                    edits: effects.edits.clone(),
                })
            }),
            // The event that ends or pauses a turn is sent only once its record has been synced.
            Record::Paused { .. } | Record::TurnEnded { .. } => None,
            Record::Session { .. }
            | Record::Input { .. }
            | Record::Answered { .. }
            | Record::Probed(_)
            | Record::Retry { .. }
            | Record::Repaired { .. }
            | Record::RepairAccepted { .. }
            | Record::Compacted { .. }
            | Record::Asked { .. }
            | Record::Decided { .. }
            | Record::ApprovedForScript { .. }
            | Record::Deferred { .. }
            | Record::WholeText { .. }
            | Record::Script { .. }
            | Record::ScriptCall { .. }
            | Record::Child { .. }
            | Record::ChildPaused { .. }
            | Record::Held { .. } => None,
        }
    }

    /// Returns the `event` for the call with this id, inside its script's call if a script made it.
    pub(crate) fn about_call(id: &str, state: &State, event: impl FnOnce(String) -> Self) -> Self {
        match state.place_in_script(id) {
            Some((script, number)) => {
                Self::Child { id: script.to_owned(), event: event(number.to_string()).into() }
            }
            None => event(id.to_owned()),
        }
    }

    /// Returns the last event of a turn with this outcome.
    pub(crate) fn ending(outcome: &Result<Answer, TurnError>, usage: Usage) -> Self {
        match outcome {
            Ok(answer) => Self::TurnCompleted { answer: answer.text.clone(), usage },
            Err(TurnError::Cancelled) => Self::TurnCancelled { usage },
            Err(TurnError::Paused(calls)) => Self::TurnPaused { calls: calls.clone(), usage },
            Err(TurnError::Suspended) => Self::TurnPaused { calls: Vec::new(), usage },
            Err(error) => Self::TurnFailed { error: error.with_causes(), usage },
        }
    }

    fn of_ruling(outcome: &HookOutcome, state: &State) -> Option<Self> {
        match (outcome.on, &outcome.refusal) {
            (HookPoint::Input, Some(reason))
                if !matches!(state.turn.phase, Phase::PromptRefused(_)) =>
            {
                let message = format!("an input was refused, and is dropped: {reason}");
                Some(Self::Warning { message })
            }
            (HookPoint::Answer, refusal) if refusal.is_some() || outcome.is_replaced => {
                let was_streamed = !state.history.last_reply()?.to_text().is_empty();
                was_streamed.then_some(Self::Withdrawn)
            }
            _ => None,
        }
    }
}

/// The sending end of a turn's events.
#[derive(Clone)]
pub(crate) struct Events {
    pub(crate) sender: UnboundedSender<Event>,
    pub(crate) secrets: Secrets,
    /// The ids of the calls that the session runs inside, outermost first, if it runs as a tool.
    pub(crate) path: Vec<String>,
}

impl Events {
    /// Creates a sender whose events nobody reads.
    pub(crate) fn unread() -> Self {
        Self { sender: unbounded_channel().0, secrets: Secrets::default(), path: Vec::new() }
    }

    pub(crate) fn have_a_reader(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Masks and sends an event. If nobody would read it, it is not even built.
    pub(crate) fn send(&self, event: impl FnOnce() -> Event) {
        if !self.have_a_reader() {
            return;
        }
        let mut event = mask::event(event(), &self.secrets);
        for id in self.path.iter().rev() {
            event = Event::Child { id: id.clone(), event: Box::new(event) };
        }
        let _ = self.sender.send(event);
    }

    /// Sends the events that would have streamed, for a reply that is already complete.
    pub(crate) fn stream(&self, reply: &Reply) {
        for part in &reply.parts {
            match part {
                Part::Text { text, .. } => self.send(|| Event::Text { text: text.clone() }),
                Part::Reasoning { text, .. } => {
                    self.send(|| Event::Reasoning { text: text.clone() })
                }
                Part::Call { call, .. } => self.send_arguments(call),
                Part::ProviderCall { call, .. } => self.send_provider_call(call.clone()),
                _ => {}
            }
        }
    }

    /// Sends all of a call's arguments as one piece.
    pub(crate) fn send_arguments(&self, ToolCall { id, name, arguments, .. }: &ToolCall) {
        self.send(|| {
            let text = mask::json(arguments, &self.secrets);
            Event::CallArguments { id: id.clone(), name: name.clone(), text }
        });
    }

    pub(crate) fn send_provider_call(&self, ToolCall { id, name, arguments, .. }: ToolCall) {
        self.send(|| Event::ProviderCall { id, name, arguments });
    }
}
