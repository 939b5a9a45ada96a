//! A turn, a Step and a call, as far as each has come. Their fields are the JSON of `show`.

use std::sync::Arc;

use serde::Serialize;
use step_capture::Change;
use turn_core::{FileEdit, Item, ToolCall, ToolResult, Usage};

use super::{CacheMiss, OpenApproval};
use crate::{
    record::{Choice, HookPoint, Question, Record, Ruled, StepRecord, is_default},
    terms::Terms,
};

/// One turn of a [`Recording`](crate::journal::Recording).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TurnSummary {
    /// Its model.
    pub model: String,
    /// What it began with. A compaction has none, and nor has a turn of an earlier release.
    #[serde(skip)]
    pub terms: Option<Arc<Terms>>,
    /// When it began, in milliseconds since 1970.
    pub at: u64,
    /// How long it took. There is none if it is still running or paused, or its process was killed.
    pub duration_ms: Option<u64>,
    /// Why it ended, if not with an answer.
    pub error: Option<String>,
    /// Its input that got no reply, and so left the session.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub handed_back: Vec<String>,
    /// What its hooks did, other than allow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rulings: Vec<Ruled>,
    /// What it waits for, if it is the last and can be continued.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<OpenApproval>,
    /// What all of its requests cost, and those of the agents that it called.
    pub usage: Usage,
    /// Its Steps.
    pub steps: Vec<StepSummary>,
}

/// One Step of a [`Recording`](crate::journal::Recording).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepSummary {
    /// Its number in the session.
    pub number: u64,
    /// Whether it asked for a summary.
    pub is_summary: bool,
    /// Its model, if the turn had fallen back to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The user's input that it carried for the first time.
    pub input: Vec<String>,
    /// What the model was told had changed.
    pub changes: Vec<Change>,
    /// The digest of its request.
    pub sha256: String,
    /// Why each failed attempt failed.
    pub retries: Vec<String>,
    /// What its request went without, to see whether the provider would then take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
    /// Why its request was refused or its reply was of no use, if the turn went on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// When it was sent, in milliseconds since 1970.
    pub at: u64,
    /// How long the reply took, if one came.
    pub duration_ms: Option<u64>,
    /// What it cost, failed attempts included.
    pub usage: Usage,
    /// Why the provider's cache could not serve what an earlier request had sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_miss: Option<CacheMiss>,
    #[serde(skip)]
    pub(super) appends_tools: bool,
    /// The reply's words.
    pub text: String,
    /// The turn's answer, if it is this reply but not these words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    #[serde(skip)]
    pub(crate) was_sent_back: bool,
    /// The reply's calls.
    pub calls: Vec<CallSummary>,
}

/// One call of a [`Recording`](crate::journal::Recording).
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CallSummary {
    /// The call, with the arguments that the tool got.
    #[serde(flatten)]
    pub call: ToolCall,
    /// When it started, if it did, in milliseconds since 1970.
    pub at: Option<u64>,
    /// How long it took, without any wait for approval.
    pub duration_ms: Option<u64>,
    /// The text of its result, if one was recorded.
    pub output: Option<String>,
    /// Whether it failed or was refused.
    pub is_error: bool,
    /// Whether it, or its result, was left waiting for approval.
    #[serde(skip_serializing_if = "is_default")]
    pub was_left_waiting: bool,
    /// What it did to files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<FileEdit>,
    /// What the user was asked about it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<ApprovalSummary>,
    /// How long it has waited for them since it last started.
    #[serde(skip)]
    waited_ms: u64,
}

/// One question about a call.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ApprovalSummary {
    /// What the user was shown.
    #[serde(flatten)]
    pub question: Question,
    /// Whether the answer was a yes, if one came.
    pub is_allowed: Option<bool>,
    /// How long that took, if it is known.
    pub waited_ms: Option<u64>,
    #[serde(skip)]
    at: u64,
}

impl CallSummary {
    fn asked(&mut self, question: &Question, at: u64) {
        // A continued turn puts an open question again.
        let is_open = |it: &ApprovalSummary| it.is_allowed.is_none() && it.question == *question;
        if !self.approvals.last().is_some_and(is_open) {
            let question = question.clone();
            self.approvals.push(ApprovalSummary {
                question,
                is_allowed: None,
                waited_ms: None,
                at,
            });
        }
    }

    /// Ends the wait for the open question, if there is one.
    fn answered(&mut self, is_allowed: Option<bool>, at: u64) {
        let Some(open) = self.approvals.last_mut().filter(|it| it.is_allowed.is_none()) else {
            return;
        };
        open.is_allowed = is_allowed;
        if open.at > 0 {
            open.waited_ms = Some(at.saturating_sub(open.at));
            let in_the_call = self.at.map_or(0, |start| at.saturating_sub(open.at.max(start)));
            self.waited_ms = self.waited_ms.saturating_add(in_the_call);
        }
    }
}

impl TurnSummary {
    pub(super) fn begin(model: &str, terms: Option<Arc<Terms>>, at: u64) -> Self {
        Self { model: model.to_owned(), terms, at, ..Self::default() }
    }

    pub(super) fn apply(&mut self, record: &Record) {
        self.usage += usage_in(innermost(record));
        match record {
            Record::Ruled(ruled) if !ruled.only_allows() && !self.rulings.contains(ruled) => {
                self.rulings.push(Ruled::clone(ruled));
            }
            Record::TurnEnded { error, at } => {
                (self.error, self.duration_ms) = (error.clone(), Some(at.saturating_sub(self.at)));
            }
            _ => {}
        }
    }
}

impl StepSummary {
    pub(super) fn begin(step: &StepRecord) -> Self {
        let said =
            |item: &Item| if let Item::User(text) = item { Some(text.clone()) } else { None };
        Self {
            number: step.number,
            is_summary: step.is_summary,
            input: step.items.iter().filter_map(said).collect(),
            changes: step.changes.clone(),
            sha256: step.sha256.clone(),
            at: step.at,
            appends_tools: step.appends_tools,
            ..Self::default()
        }
    }

    pub(super) fn apply(&mut self, record: &Record) {
        self.usage += usage_in(record);
        match record {
            Record::Retry { reason } => {
                self.retries.push(reason.clone());
                self.failure = None;
            }
            Record::Reply { reply, at } => {
                self.text = reply.to_text();
                self.duration_ms = Some(at.saturating_sub(self.at));
                self.calls.extend(reply.calls().cloned().map(|call| CallSummary {
                    call,
                    at: None,
                    duration_ms: None,
                    output: None,
                    is_error: false,
                    was_left_waiting: false,
                    edits: Vec::new(),
                    approvals: Vec::new(),
                    waited_ms: 0,
                }));
            }
            Record::Lapsed { reason, .. } | Record::Repaired { reason, .. } => {
                self.failure = Some(reason.clone());
            }
            Record::FellBack { reason, .. } if self.duration_ms.is_none() => {
                self.failure = Some(reason.clone());
            }
            Record::Ruled(it) if it.on == HookPoint::Answer => {
                self.was_sent_back = it.refusal.is_some();
            }
            Record::Answered { text } => self.answer = Some(text.clone()),
            Record::Call { id, arguments, at } => self.call(id).for_each(|summary| {
                (summary.at, summary.waited_ms) = (Some(*at), 0);
                arguments.iter().for_each(|sent| summary.call.arguments.clone_from(sent));
            }),
            Record::Asked { id, question, can_pause, at } => self.call(id).for_each(|call| {
                call.was_left_waiting |= can_pause;
                call.asked(question, *at);
            }),
            Record::Held { result: ToolResult { call_id: id, .. }, .. } => {
                self.call(id).for_each(|call| call.was_left_waiting = true);
            }
            Record::Continued { decisions, at } => {
                for (id, _) in decisions.iter().filter(|(_, it)| matches!(it, Choice::Deny(_))) {
                    self.call(id).for_each(|call| call.answered(Some(false), *at));
                }
            }
            Record::Decided { id, is_allowed, at } => self.call(id).for_each(|call| {
                call.was_left_waiting = false;
                call.answered(Some(*is_allowed), *at);
            }),
            Record::Result { result, edits, at } => self.call(&result.call_id).for_each(|call| {
                call.answered(None, *at);
                (call.was_left_waiting, call.edits) = (false, edits.clone());
                call.duration_ms =
                    call.at.map(|start| at.saturating_sub(start).saturating_sub(call.waited_ms));
                (call.output, call.is_error) =
                    (Some(result.output.to_text()), result.output.is_error);
            }),
            _ => {}
        }
    }

    fn call(&mut self, id: &str) -> impl Iterator<Item = &mut CallSummary> {
        self.calls.iter_mut().filter(move |summary| summary.call.id == id)
    }
}

fn innermost(record: &Record) -> &Record {
    if let Record::Child { record, .. } = record { innermost(record) } else { record }
}

fn usage_in(record: &Record) -> Usage {
    match record {
        Record::Reply { reply, .. } => reply.usage,
        Record::Lapsed { usage, .. } => *usage,
        _ => Usage::default(),
    }
}
