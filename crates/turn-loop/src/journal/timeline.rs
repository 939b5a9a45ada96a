//! A session as turns, Steps and calls, for display. These types are the JSON of `turnstep show`, and
//! the loop never reads them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::Serialize;
use step_capture::Change;
use turn_core::{FileEdit, ToolCall, Usage};

use super::cache_miss::{CacheMiss, CacheTracker};
use crate::{
    OpenApproval,
    record::{Choice, HookOutcome, Question, Record, ReplyEnding, StepRecord, is_default},
    settings::TurnSettings,
    state::State,
};

/// One turn of a [`Recording`](super::Recording).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TurnSummary {
    /// The model that the turn began with.
    pub model: String,
    /// The turn's settings. A turn that only compacts has none, and nor has one of format 3 or earlier.
    #[serde(skip)]
    pub settings: Option<Arc<TurnSettings>>,
    /// When the turn began, in milliseconds since 1970.
    pub at: u64,
    /// How long it took. This is `None` if it is running or paused, or if its process was killed.
    pub duration_ms: Option<u64>,
    /// The earlier turn whose prompt this one was to [replace](super::Recording::edit).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces_turn: Option<u64>,
    /// Why it ended without an answer.
    pub error: Option<String>,
    /// The input that had no reply, and so left the session.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub handed_back: Vec<String>,
    /// The rulings in which its hooks did more than allow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rulings: Vec<HookOutcome>,
    /// What it is waiting for, if it is the last turn and can be continued.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<OpenApproval>,
    /// What its requests cost, including those of the agents that it called.
    pub usage: Usage,
    /// Its Steps.
    pub steps: Vec<StepSummary>,
}

/// One Step of a [`Recording`](super::Recording).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepSummary {
    /// The Step's number in the session, counted from 1.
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
    /// The error before each retry.
    pub retries: Vec<String>,
    /// What a repair left out of its request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<String>,
    /// Why it brought no usable reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// When it was sent, in milliseconds since 1970.
    pub at: u64,
    /// How long the reply took, if one came.
    pub duration_ms: Option<u64>,
    /// What it cost, including its failed attempts.
    pub usage: Usage,
    /// Why the provider's cache could not serve what an earlier request had sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_miss: Option<CacheMiss>,
    /// The text of the reply.
    pub text: String,
    /// Whether that text stops short, because of the limit on output tokens or an interruption.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unfinished: bool,
    /// The turn's answer, if this reply gave it but the answer is not simply its text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// The reply's calls.
    pub calls: Vec<CallSummary>,
}

/// One call of a [`Recording`](super::Recording).
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CallSummary {
    /// The call, with the arguments that the tool received.
    #[serde(flatten)]
    pub call: ToolCall,
    /// When it started, if it did, in milliseconds since 1970.
    pub at: Option<u64>,
    /// How long it took, not counting any wait for approval.
    pub duration_ms: Option<u64>,
    /// The text of its result, if one was recorded.
    pub output: Option<String>,
    /// The whole text, if `output` is only the part that the model was shown. This is not available
    /// for the calls of an agent that runs as a tool. For a script's call, it is the value that the
    /// script received.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_output: Option<Arc<String>>,
    /// Whether it failed or was refused.
    pub is_error: bool,
    /// Whether the call or its result was left waiting for approval.
    #[serde(skip_serializing_if = "is_default")]
    pub was_left_waiting: bool,
    /// What it did to files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<FileEdit>,
    /// What the user was asked about it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<ApprovalSummary>,
    /// The calls that its script made, if it ran one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub script_calls: Vec<CallSummary>,
    /// The index of each of those, by its id.
    #[serde(skip)]
    script_call_indexes: BTreeMap<String, usize>,
    /// How long it has waited for approvals since it last started.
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
    /// Whether the user allowed it, if they answered.
    pub is_allowed: Option<bool>,
    /// How long the answer took, if that is known.
    pub waited_ms: Option<u64>,
    /// When the user was asked, or 0 if that was not recorded.
    #[serde(skip)]
    at: u64,
}

pub(super) fn timeline<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<TurnSummary> {
    let (mut state, mut cache) = (State::default(), CacheTracker::default());
    let mut turns: Vec<TurnSummary> = Vec::new();
    let mut whole_texts = HashMap::new();
    for record in records {
        if let Record::WholeText { text } = record {
            whole_texts.insert(state.record_count, text);
        }
        if let Record::Turn { model, settings, rewind, at, .. } = record {
            let (model, settings) = (model.clone(), settings.clone());
            let replaces_turn = rewind.as_ref().map(|rewind| rewind.turn);
            turns.push(TurnSummary {
                model,
                settings,
                replaces_turn,
                at: *at,
                ..TurnSummary::default()
            });
        }
        let cache_miss = cache.follow(record, &state);
        if let Some(turn) = turns.last_mut() {
            turn.add(record, &state, cache_miss);
            if let Record::Result { result, effects, .. } = record
                && let Some(text) = effects.whole_result.and_then(|it| whole_texts.remove(&it.key))
                && let Some(step) = turn.steps.last_mut()
                && let Some(call) = step.calls.iter_mut().find(|it| it.call.id == result.call_id)
            {
                call.whole_output = Some(text.clone());
            }
        }
        state.apply(record);
    }
    if let Some(turn) = turns.last_mut() {
        turn.approvals = state.approvals();
        // A turn that was suspended in mid-answer has no `Reply` record for its text yet.
        if let Some(step) = turn.steps.last_mut()
            && !state.turn.partial_text.is_empty()
        {
            step.text = state.turn.partial_text;
            step.is_unfinished = true;
        }
    }
    turns
}

impl TurnSummary {
    /// Returns whether the turn ended before the model replied, so that its prompt was handed back
    /// and is not in the history. A turn that handed back only a later steer was not dropped.
    pub fn was_dropped(&self) -> bool {
        let has_reply = |step: &StepSummary| !step.is_summary && step.duration_ms.is_some();
        !self.handed_back.is_empty() && !self.steps.iter().any(has_reply)
    }

    /// Adds a record, given the state before it and what is known so far of the last Step's cache miss.
    fn add(&mut self, record: &Record, state: &State, cache_miss: Option<CacheMiss>) {
        self.usage += record.innermost().usage();
        match record {
            Record::Step(step) => self.steps.push(StepSummary::new(step, state)),
            Record::Ruled(outcome) if !outcome.only_allows() && !self.rulings.contains(outcome) => {
                self.rulings.push(HookOutcome::clone(outcome));
            }
            Record::HandedBack { .. } => {
                self.handed_back = state.unanswered_input().map(str::to_owned).collect();
            }
            Record::TurnEnded { error, at, .. } => {
                self.error.clone_from(error);
                self.duration_ms = Some(at.saturating_sub(self.at));
            }
            _ => {}
        }
        if let Some(step) = self.steps.last_mut() {
            step.cache_miss = cache_miss;
            step.add(record);
        }
    }
}

impl StepSummary {
    fn new(step: &StepRecord, state: &State) -> Self {
        let is_summary = step.summary.is_some();
        Self {
            number: step.number,
            is_summary,
            fallback: (state.turn.model_index > 0).then(|| state.model.clone()),
            input: step.input.clone(),
            changes: step.changes.clone(),
            sha256: step.sha256.clone(),
            set_aside: state.history.describe_omitted().filter(|_| !is_summary),
            at: step.at,
            ..Self::default()
        }
    }

    fn add(&mut self, record: &Record) {
        self.usage += record.usage();
        let has_reply = self.duration_ms.is_some();
        match record {
            Record::Retry { reason } => {
                self.retries.push(reason.clone());
                self.failure = None;
            }
            Record::Failed(failure) if !has_reply => self.failure = Some(failure.reason.clone()),
            Record::Repaired { reason, .. } | Record::FellBack { reason, .. } if !has_reply => {
                self.failure = Some(reason.clone());
            }
            Record::Reply { reply, ending, at, .. } => {
                self.text = reply.to_text();
                self.is_unfinished = *ending != ReplyEnding::Finished;
                self.failure = None;
                self.duration_ms = Some(at.saturating_sub(self.at));
                self.calls.extend(reply.calls().cloned().map(CallSummary::new));
            }
            Record::Answered { text } => self.answer.clone_from(text),
            record => {
                for call in &mut self.calls {
                    call.add(record);
                }
            }
        }
    }
}

impl CallSummary {
    fn new(call: ToolCall) -> Self {
        Self {
            call,
            at: None,
            duration_ms: None,
            output: None,
            whole_output: None,
            is_error: false,
            was_left_waiting: false,
            edits: Vec::new(),
            approvals: Vec::new(),
            script_calls: Vec::new(),
            script_call_indexes: BTreeMap::new(),
            waited_ms: 0,
        }
    }

    /// Adds the record if it is about this call, or about one that its script made.
    fn add(&mut self, record: &Record) {
        if let Some(index) = record.subject_id().and_then(|id| self.script_call_indexes.get(id)) {
            return self.script_calls[*index].add(record);
        }
        let own_id = &self.call.id;
        match record {
            Record::ScriptCall { id, call } if id == own_id => {
                self.script_call_indexes.insert(call.id.clone(), self.script_calls.len());
                self.script_calls.push(Self::new(call.clone()));
            }
            Record::Call { id, arguments, at, .. } if id == own_id => {
                self.at = Some(*at);
                self.waited_ms = 0;
                if let Some(arguments) = arguments {
                    self.call.arguments.clone_from(arguments);
                }
            }
            Record::Asked { id, question, can_pause, at } if id == own_id => {
                self.was_left_waiting |= can_pause;
                self.begin_question(question, *at);
            }
            Record::Held { result, .. } if result.call_id == *own_id => {
                self.was_left_waiting = true
            }
            Record::Continued { decisions, at, .. } => {
                if let Some(Choice::Deny(_)) = decisions.get(own_id) {
                    self.end_question(Some(false), *at);
                }
                for call in &mut self.script_calls {
                    call.add(record);
                }
            }
            Record::Decided { id, is_allowed, at } if id == own_id => {
                self.was_left_waiting = false;
                self.end_question(Some(*is_allowed), *at);
            }
            Record::Result { result, effects, at } if result.call_id == *own_id => {
                self.end_question(None, *at);
                self.was_left_waiting = false;
                self.edits.clone_from(&effects.edits);
                self.duration_ms =
                    self.at.map(|start| at.saturating_sub(start).saturating_sub(self.waited_ms));
                self.output = Some(result.output.to_text());
                self.is_error = result.output.is_error;
                if let Some(value) = &effects.script_value {
                    self.whole_output = Some(value.text.to_string().into());
                }
            }
            _ => {}
        }
    }

    fn begin_question(&mut self, question: &Question, at: u64) {
        // A continued turn asks an open question again.
        let is_open =
            |last: &ApprovalSummary| last.is_allowed.is_none() && last.question == *question;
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
    fn end_question(&mut self, is_allowed: Option<bool>, at: u64) {
        let Some(open) = self.approvals.last_mut().filter(|last| last.is_allowed.is_none()) else {
            return;
        };
        open.is_allowed = is_allowed;
        if open.at > 0 {
            open.waited_ms = Some(at.saturating_sub(open.at));
            let during_the_call = self.at.map_or(0, |start| at.saturating_sub(open.at.max(start)));
            self.waited_ms = self.waited_ms.saturating_add(during_the_call);
        }
    }
}
