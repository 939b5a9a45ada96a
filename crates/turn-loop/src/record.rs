//! All that can happen to a session. This is the stored format: see `docs/journal.md`.
//!
//! To add a record, give it its meaning in `State::apply`, which will not compile until you have,
//! and commit it from `run/`. Resume and replay then follow. To show it, add it to `state/timeline.rs`
//! or `Event::of`. An earlier release cannot read it, so it needs a new `FORMAT` in `journal/lines.rs`.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use serde::{Deserialize, Serialize};
use step_capture::{Change, Memory, Section};
use turn_core::{Attachment, FileEdit, FileSeen, Item, Reply, ToolResult, ToolSpec, Usage};

use crate::terms::Terms;

/// One entry of a journal. Each `at` is in milliseconds since 1970.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Record {
    /// The session began. This is the first record.
    Session {
        /// Its id.
        id: String,
        /// Its working directory, if it had one.
        cwd: Option<String>,
        /// When.
        at: u64,
        /// The history that it started from.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        history: Vec<Item>,
        /// What it was copied from, if it is a fork.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fork: Option<Fork>,
    },
    /// A turn began.
    Turn {
        /// Its model.
        model: String,
        /// What it began with. A turn that has none cannot be continued.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        terms: Option<Arc<Terms>>,
        /// When.
        at: u64,
    },
    /// The turn stopped and stays open, as to wait for approval.
    Paused {
        /// What the next process needs besides the other records.
        #[serde(default, skip_serializing_if = "is_default")]
        learnt: Box<Learnt>,
        /// When.
        at: u64,
    },
    /// A turn that was paused or killed goes on.
    Continued {
        /// What was decided meanwhile. It holds only in the process that was given it.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        decisions: BTreeMap<String, Choice>,
        /// When.
        at: u64,
    },
    /// The user said something, which is pending until a Step carries it.
    Input {
        /// The words.
        text: String,
        /// The files that came with them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
    },
    /// A request is about to be sent.
    Step(Box<StepRecord>),
    /// The request failed, and will be sent again.
    Retry {
        /// What went wrong.
        reason: String,
    },
    /// The model stayed unavailable, so the turn goes on with the next of its own.
    FellBack {
        /// That model.
        model: String,
        /// What went wrong.
        reason: String,
    },
    /// The model finished its reply.
    Reply {
        /// The reply.
        reply: Reply,
        /// When.
        at: u64,
    },
    /// The model's reply cannot be used or was not finished, and is no part of the history.
    Lapsed {
        /// What was wrong with it.
        reason: String,
        /// What the next Step tells the model, if it is asked again.
        notice: Option<String>,
        /// What it cost.
        usage: Usage,
    },
    /// The provider refused the request, so the next goes without these parts of the history, and
    /// with those of any earlier try. They stay out only if the model then replies.
    Repaired {
        /// What the provider said.
        reason: String,
        /// The parts.
        set_aside: Vec<Suspect>,
    },
    /// The hooks, or the check of a typed answer, have ruled.
    Ruled(Box<Ruled>),
    /// The user is about to be asked.
    Asked {
        /// The id of the call, or of the input or answer that a hook asks about.
        id: String,
        /// What they are shown.
        question: Question,
        /// Whether nothing has had an effect yet, so that another process can get the answer.
        can_pause: bool,
        /// When, or 0 if that was not recorded.
        #[serde(default)]
        at: u64,
    },
    /// The answer has come. It is a note, and allows nothing to another process.
    Decided {
        /// The question's id.
        id: String,
        /// Whether it was a yes.
        is_allowed: bool,
        /// When, or 0 if that was not recorded.
        #[serde(default)]
        at: u64,
    },
    /// A call of the last reply is about to run.
    Call {
        /// The call's id.
        id: String,
        /// What the tool gets, if that is not what the model wrote.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arguments: Option<String>,
        /// When.
        at: u64,
    },
    /// A record of an agent that runs as a tool.
    Child {
        /// The call that it runs in.
        id: String,
        /// The record.
        record: Box<Record>,
    },
    /// A call has run, and a hook wants the user's word before the model gets its result.
    Held {
        /// The result.
        result: ToolResult,
        /// The hook's reason.
        reason: String,
    },
    /// A call has its result.
    Result {
        /// The result.
        result: ToolResult,
        /// What the call did to files.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        edits: Vec<FileEdit>,
        /// When.
        at: u64,
    },
    /// The last reply stands as the answer, though not as its own words.
    Answered {
        /// The JSON of a typed answer, or what a hook put in its place.
        text: String,
    },
    /// The history was replaced.
    Compacted {
        /// The new history. A result with no content stands for that call's in the old one, and
        /// an empty list of attachments for the next there that has got no reply.
        items: Vec<Item>,
        /// When.
        at: u64,
    },
    /// The turn is failing, and its input that got no reply leaves the session.
    HandedBack {
        /// Whether the provider refused what it was sent. A compaction that did not help is then
        /// undone, and the news of the world that got no reply is told anew.
        was_refused: bool,
    },
    /// The turn ended.
    TurnEnded {
        /// Why, if not with an answer.
        error: Option<String>,
        /// When.
        at: u64,
    },
}

/// What the user said to open approvals, by their ids.
pub(crate) type Decisions = BTreeMap<String, Choice>;

/// The user's word on an open approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    /// Yes.
    Approve,
    /// No, for this reason.
    Deny(String),
}

/// What a process that pauses has learnt since the last Step, which only the next would record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learnt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<Arc<Memory>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) files_written: Vec<FileSeen>,
    /// The model has not seen these when it writes the rest of the same reply's calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) files_read: Vec<FileSeen>,
    /// What the turn's attempts cost that the provider gave no count of.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) estimated: Usage,
}

/// Where a fork came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    /// The id of the first session in its line, which stays the key for the provider's cache.
    pub origin: String,
    /// How many turns were copied. Only the original can continue one of those.
    pub turns: u64,
}

/// What an approver is shown.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// Exactly what would run.
    pub detail: String,
    /// Why it needs approval.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// What all hooks together made of one thing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ruled {
    /// What kind of thing. An input is the first pending one that has not been ruled on.
    pub on: HookPoint,
    /// The id of the call, or the one that a question about the input or answer has.
    pub id: String,
    /// Whether something else took its place. For all but an input, a later record has that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_replaced: bool,
    /// What took an input's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Why the user had to be asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<String>,
    /// Why it was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Ruled {
    pub(crate) fn allowing(on: HookPoint, id: impl Into<String>) -> Self {
        Self { on, id: id.into(), is_replaced: false, input: None, ask: None, refusal: None }
    }

    pub(crate) fn only_allows(&self) -> bool {
        !self.is_replaced && self.ask.is_none() && self.refusal.is_none()
    }
}

/// The places where a [`Hook`](crate::Hook) rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookPoint {
    /// A prompt or a steer.
    Input,
    /// A call that has not run.
    Call,
    /// What a call gave.
    Result,
    /// The answer.
    Answer,
}

/// A part of the history that a provider may have objected to. The numbers count from 0: first the
/// items of the history, then the results in that item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Suspect {
    /// The images of a result.
    Images(usize, usize),
    /// The files of an earlier message of the user's.
    Attachments(usize),
    /// A whole result.
    Result(usize, usize),
    /// The reasoning of a reply.
    Reasoning(usize),
    /// The words, arguments and reasoning of a reply.
    Reply(usize),
    /// A message of the user's from an earlier turn.
    Input(usize),
    /// News of the world, which is then stated anew, or a summary.
    World(usize),
    /// The form in which changes to the tools are appended. They rewrite the head instead.
    ToolChanges,
}

/// One Step, as what differs from the Step before. Read it through a [`Recording`](crate::journal::Recording).
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub(crate) number: u64,
    pub(crate) at: u64,
    /// Whether it asks for a summary. Such a request is no part of the history.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_summary: bool,
    /// Whether the reasoning of earlier replies left the history first.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) forgot_reasoning: bool,
    /// What it added to the history: news of the world, and the pending input without its files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) items: Vec<Item>,
    /// That news, as a list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) sections: Vec<Section>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) removed_sections: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tools: Vec<ToolSpec>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) removed_tools: Vec<String>,
    /// The contracts of its tools that are new, changed or gone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) contracts: Changes<Arc<str>>,
    /// The entries of the embedder's [`Setup`](crate::setup::Setup) that are new, changed or gone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) setup: Changes<String>,
    /// All that a journal with no `setup` says of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) own_tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<Arc<Memory>>,
    /// What the model has come to know of files since the Step before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) files_seen: Vec<FileSeen>,
    /// Whether a mask stands for a secret from here on. Later Steps need not say so again.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) shows_a_mask: bool,
    /// The size of what comes before the history in its request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) head_bytes: Option<usize>,
    /// The size of what comes after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tail_bytes: Option<usize>,
    /// Whether its request has the changes to the tools in the conversation.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) appends_tools: bool,
    /// Its request's bytes, without the images.
    pub(crate) request: Vec<Piece>,
    /// How many images are just where they were in the request before.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) kept_images: usize,
    /// Each other image's offset in those bytes, and its place among the history's images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) images: Vec<(usize, usize)>,
    pub(crate) sha256: String,
}

impl StepRecord {
    /// How many bytes its request starts with that the one before did, and how many it has.
    pub(crate) fn shared_and_size(&self) -> (usize, usize) {
        let shared =
            if let Some(Piece::Copy(0, length)) = self.request.first() { *length } else { 0 };
        let lengths = self.request.iter().map(|piece| match piece {
            Piece::Text(text) => text.len(),
            Piece::Copy(_, length) => *length,
            Piece::Binary { bytes } => bytes.len(),
        });
        (shared, lengths.fold(0, usize::saturating_add))
    }
}

/// The entries of a map that are new or changed, and `None` for those that are gone.
pub(crate) type Changes<K> = BTreeMap<K, Option<String>>;

pub(crate) fn changes<K: Ord + Clone>(
    old: &BTreeMap<K, String>,
    new: &BTreeMap<K, String>,
) -> Changes<K> {
    let differing = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    differing.map(|key| (key.clone(), new.get(key).cloned())).collect()
}

pub(crate) fn apply_changes<K: Ord + Clone>(map: &mut BTreeMap<K, String>, changes: &Changes<K>) {
    for (key, text) in changes {
        match text {
            Some(text) => map.insert(key.clone(), text.clone()),
            None => map.remove(key),
        };
    }
}

/// A part of a request's bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Piece {
    Text(String),
    /// A start and a length in the request before.
    Copy(usize, usize),
    Binary {
        bytes: Vec<u8>,
    },
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
