//! Everything that can happen to a session. This is the stored format, which `docs/journal.md`
//! describes. Embedders see a record only through the opaque [`journal::Record`](crate::journal::Record).
//!
//! To add a record:
//!
//! 1. Add a variant to [`Record`]. If the current `FORMAT` in `journal/lines.rs` has been released,
//!    raise it.
//! 2. Give the record its meaning in [`State::apply`](crate::state::State::apply) and its event in
//!    `Event::of`. Neither compiles until you do. A new field belongs in
//!    `TurnState` if it should start afresh with each turn, and otherwise in `State`.
//! 3. Commit it from the runner.
//!
//! Masking, storing, resuming, forking and replaying treat all records alike, also in an agent that runs
//! as a tool, so they need no change.

mod failure;
mod rewind;
mod step;
mod upgrade;

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tool_router::Effects;
use turn_core::{
    Attachment, Budget, Capabilities, Item, Price, Reply, ToolCall, ToolOutput, ToolResult, Usage,
};

pub(crate) use self::{
    failure::Failure,
    rewind::Rewind,
    step::{Piece, StepRecord, SummaryRequest, WorldChanges, apply_changes, changes},
    upgrade::UnrecordedEffects,
};
use crate::settings::TurnSettings;

/// One entry of a journal. Each `at` is a time in milliseconds since 1970.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// The session began. This is always the first record.
    Session {
        id: String,
        cwd: Option<String>,
        at: u64,
        /// The history that the embedder started it from.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        history: Vec<Item>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fork: Option<Fork>,
    },

    /// A turn began.
    Turn {
        model: String,
        /// A turn that only compacts has no settings, and cannot be continued.
        #[serde(default, alias = "terms", skip_serializing_if = "Option::is_none")]
        settings: Option<Arc<TurnSettings>>,
        /// The id that the embedder gave to the prompt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message_id: Option<String>,
        /// Set if the prompt replaces an earlier one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rewind: Option<Box<Rewind>>,
        at: u64,
    },
    /// The turn stopped, and stays open for any process to continue.
    Paused {
        #[serde(default, rename = "learnt", skip_serializing_if = "Option::is_none")]
        unrecorded: Option<Box<UnrecordedEffects>>,
        at: u64,
    },
    /// A process continues a turn that was paused or killed.
    Continued {
        /// The answers to open questions. An approval is valid until the next `Continued`, so only
        /// the process that received it ever acts on it. A result is kept until it has been used.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        decisions: Decisions,
        /// Limits that hold from now on, besides those that the turn already has.
        #[serde(default, skip_serializing_if = "is_default")]
        budget: Budget,
        at: u64,
    },
    /// The turn is failing, so the session rolls back to its checkpoint.
    HandedBack {
        /// Whether the provider refused the request.
        was_refused: bool,
    },
    /// The turn ended.
    TurnEnded {
        /// Why it ended without an answer.
        error: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        was_cancelled: bool,
        at: u64,
    },

    /// The user sent a prompt or a steer.
    Input {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
        /// The offset in `text` at which quoted material begins, in which nothing counts as a mention.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        quote_start: Option<usize>,
        /// The number of an identical input that a killed turn left unanswered.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replaces: Option<u64>,
    },
    /// The hooks ruled on an input, a call, a result or an answer.
    Ruled(Box<HookOutcome>),
    /// The last reply was accepted as the turn's answer.
    Answered {
        /// The answer, if it is not simply the text of that reply.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
    },

    /// The model's server was asked what the model accepts.
    Probed(ModelLimits),
    /// A request is about to be sent for the first time.
    Step(Box<StepRecord>),
    /// The model replied.
    Reply {
        reply: Reply,
        #[serde(default, skip_serializing_if = "is_default")]
        ending: ReplyEnding,
        /// What the reply probably cost, if the provider did not count it.
        #[serde(default, skip_serializing_if = "is_default")]
        estimated: Usage,
        /// Whether this is the reply of a `RepairAccepted` record, which has counted its cost.
        #[serde(default, skip_serializing_if = "is_default")]
        was_held: bool,
        at: u64,
    },
    /// A request or a probe brought no usable reply.
    #[serde(alias = "lapsed")]
    Failed(Box<Failure>),
    /// The same bytes will be sent again.
    Retry { reason: String },
    /// The model stayed unavailable, so the turn moves to its next one.
    FellBack { model: String, reason: String },
    /// The provider refused a request, so the next one omits these parts of the history.
    Repaired {
        reason: String,
        #[serde(alias = "set_aside")]
        omitted: Vec<HistoryPart>,
        /// The position of this repair in its ladder.
        #[serde(default)]
        rung: usize,
    },
    /// The provider accepted a repaired request. Its reply is not used unless the original request is
    /// refused once more.
    RepairAccepted { usage: Usage },
    /// The history was replaced.
    Compacted {
        /// The new history. Images and unchanged results are left out here, and taken from the old one.
        items: Vec<Item>,
        at: u64,
    },

    /// The user is about to be asked about the call, input or answer with this id.
    Asked {
        id: String,
        question: Question,
        /// Whether nothing has had a side effect yet, so that the answer may come in another process.
        can_pause: bool,
        #[serde(default)]
        at: u64,
    },
    /// The user answered.
    Decided {
        id: String,
        is_allowed: bool,
        #[serde(default)]
        at: u64,
    },
    /// The user's answer about the call with this id also covers the rest of its script.
    ApprovedForScript {
        id: String,
        /// The digest of the question's [subject](turn_core::ApprovalRequest::subject).
        subject: String,
        /// A description of that subject.
        label: String,
    },
    /// The question with this id will be answered in a later process.
    Deferred { id: String },

    /// A call of the last reply, or of one of its scripts, is about to run.
    Call {
        id: String,
        /// The arguments that the tool receives, if they differ from what the model wrote.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arguments: Option<String>,
        /// Whether the call runs elsewhere, so that it now waits for its result.
        #[serde(default, skip_serializing_if = "is_default")]
        is_external: bool,
        at: u64,
    },
    /// The call with this id runs a script, which any process can run again from its start.
    Script { id: String, at: u64 },
    /// The script of the call with this id has made a call. Later records treat that like any other.
    ScriptCall { id: String, call: ToolCall },
    /// A record of the work that runs inside the call with this id, such as another agent.
    Child { id: String, record: Box<Record> },
    /// The work inside the call with this id has stopped, and a later process can continue it.
    ChildPaused { id: String },
    /// The whole text of a result that is too long to show. The result's effects hold this record's
    /// index. It is never nested in a `Child`, so that the state need not hold it.
    WholeText { text: Arc<String> },
    /// A call has run, but a hook wants the user to approve its result before the model sees it.
    Held {
        result: ToolResult,
        #[serde(flatten)]
        effects: Effects,
        reason: String,
    },
    /// A call finished.
    Result {
        result: ToolResult,
        #[serde(flatten)]
        effects: Effects,
        at: u64,
    },
}

impl Record {
    /// Returns the record inside any number of `Child` records.
    pub(crate) fn innermost(&self) -> &Self {
        if let Self::Child { record, .. } = self { record.innermost() } else { self }
    }

    /// Returns the id of the call, input or answer that the record is about.
    pub(crate) fn subject_id(&self) -> Option<&str> {
        match self {
            Self::Call { id, .. } | Self::Asked { id, .. } | Self::Decided { id, .. } => Some(id),
            Self::Held { result, .. } | Self::Result { result, .. } => Some(&result.call_id),
            _ => None,
        }
    }

    /// Returns the usage that this record adds to its turn.
    pub(crate) fn usage(&self) -> Usage {
        match self {
            Self::Reply { reply, was_held: false, .. } => reply.usage,
            Self::Failed(failure) => failure.usage,
            Self::RepairAccepted { usage } => *usage,
            _ => Usage::default(),
        }
    }

    /// Returns our estimate for a finished reply from a server that counts nothing. Only budgets use it.
    pub(crate) fn estimated_usage(&self) -> Usage {
        if let Self::Reply { estimated, .. } = self { *estimated } else { Usage::default() }
    }
}

/// Where a forked session came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fork {
    /// The id of the session that the first fork was copied from. It remains the key for the
    /// provider's cache.
    pub origin: String,
    /// How many turns were copied. Only the original can continue one of those.
    pub turns: u64,
}

/// The user's decisions, keyed by the id of an [`OpenApproval`](crate::OpenApproval).
pub(crate) type Decisions = BTreeMap<String, Choice>;

/// The answer to a [`Question`], as a [`Continuation`](crate::Continuation) supplies it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Choice {
    Approve,
    /// Approves a script's call, and the same for the rest of that script.
    ApproveForScript,
    /// Denies it, with a reason for the model.
    Deny(String),
    /// Supplies the result of a call that has run elsewhere.
    Result(ToolOutput),
}

impl Choice {
    pub(crate) fn is_approval(&self) -> bool {
        matches!(self, Self::Approve | Self::ApproveForScript)
    }

    pub(crate) fn is_result(&self) -> bool {
        matches!(self, Self::Result(_))
    }
}

/// What a person is asked, such as whether a call may run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// Exactly what would run.
    pub detail: String,
    /// Why it needs approval.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// The combined ruling of all hooks on one input, call, result or answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookOutcome {
    /// What the hooks ruled on.
    pub on: HookPoint,
    /// The id of the call, or the id that an approval of the input or the answer would have.
    pub id: String,
    /// Whether a hook replaced it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_replaced: bool,
    /// The text that replaced an input. Other replacements are in later records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Why the user had to be asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<String>,
    /// Why it was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl HookOutcome {
    pub(crate) fn allowing(on: HookPoint, id: impl Into<String>) -> Self {
        Self { on, id: id.into(), is_replaced: false, input: None, ask: None, refusal: None }
    }

    pub(crate) fn only_allows(&self) -> bool {
        !self.is_replaced && self.ask.is_none() && self.refusal.is_none()
    }
}

/// The points at which a [`Hook`](crate::Hook) runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookPoint {
    /// A prompt or a steer.
    Input,
    /// A call that has not run.
    Call,
    /// A call's result.
    Result,
    /// The answer.
    Answer,
}

/// The part of a model's [`Capabilities`] that the state's decisions depend on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ModelLimits {
    /// The most tokens that a request may have.
    #[serde(rename = "context_window")]
    pub(crate) input_limit: usize,
    /// The size at which to compact the history, even if the window is not nearly full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) compact_at: Option<usize>,
    pub(crate) window_is_assumed: bool,
    pub(crate) binds_reasoning: bool,
    pub(crate) images: bool,
    pub(crate) pdfs: bool,
    pub(crate) has_price: bool,
    /// Whether the provider is expected to hold the model's replies to the turn's answer schema.
    pub(crate) enforces_schema: bool,
}

impl ModelLimits {
    pub(crate) fn new(capabilities: &Capabilities, enforces_schema: bool) -> Self {
        let &Capabilities { window_is_assumed, binds_reasoning, images, pdfs, .. } = capabilities;
        let price_step = capabilities.price.as_ref().and_then(Price::first_step);
        let before_price_step = price_step.map(|tokens| nearly(tokens as usize));
        Self {
            input_limit: capabilities.input_limit(),
            compact_at: capabilities.auto_compact_token_limit.or(before_price_step),
            window_is_assumed,
            binds_reasoning,
            images,
            pdfs,
            has_price: capabilities.price.is_some(),
            enforces_schema,
        }
    }

    /// Returns the size of the history, in tokens, at which it is compacted.
    pub(crate) fn compaction_threshold(&self) -> usize {
        nearly(self.input_limit).min(self.compact_at.unwrap_or(usize::MAX))
    }
}

/// Returns nine tenths of `tokens`. The rest is room for the next Step, and for errors in our estimate.
fn nearly(tokens: usize) -> usize {
    tokens / 10 * 9
}

/// How a reply came to its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReplyEnding {
    /// The model finished it.
    #[default]
    Finished,
    /// The limit on output tokens cut its text, which the model is asked to continue.
    Truncated,
    /// The turn stopped while its text was streaming.
    Interrupted,
}

/// A part of the history that a repair can omit. The first number is the index of an item, and the
/// second is the index of a result in that item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HistoryPart {
    /// The images in a result.
    Images(usize, usize),
    /// The files that came with a message of the user's.
    Attachments(usize),
    /// A whole result.
    Result(usize, usize),
    /// The reasoning in a reply.
    Reasoning(usize),
    /// The calls of the provider's own tools in a reply, with their results and citations.
    ProviderTools(usize),
    /// The text, the reasoning and the calls' arguments in a reply.
    Reply(usize),
    /// The appended form of changes to the tools. Without it, each change rewrites the tool list.
    ToolChanges,
    /// The schema for the answer. Without it, the model answers through a tool.
    AnswerSchema,
    /// A message of the user's. Only journals of formats 2 to 4 omit one.
    Input(usize),
    /// A world block. Only journals of formats 2 to 4 omit one.
    World(usize),
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A store that reads its records with `serde_json` accepts 128 levels, including the record's own.
const MAX_VALUE_DEPTH: usize = 100;

/// Returns whether a record that holds `value` can be read back.
pub(crate) fn is_shallow_enough(value: &Value) -> bool {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|it| fits(it, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|it| fits(it, levels - 1)),
            _ => true,
        }
    }
    fits(value, MAX_VALUE_DEPTH)
}

/// Returns the time for a new record.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
