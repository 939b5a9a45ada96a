//! A session is the fold of its records.
//!
//! [`State::apply`] is the one function that changes a session: a live turn, a resume, a replay and
//! a timeline all go through it. It does no I/O and reads no clock. After any record the state is
//! whole, with a result for every call, so the runner can stop there and another can go on.

mod history;
#[cfg(test)]
#[path = "../../tests/unit/state.rs"]
mod tests;
mod timeline;
mod told;

use std::borrow::Borrow;

use turn_core::{Capabilities, Item, Secrets, ToolOutput, ToolResult, Usage};

pub(crate) use self::history::{History, answer_every_call, tokens_in};
pub use self::timeline::{CallSummary, StepSummary, TurnSummary};
use self::{
    history::{NOT_RUN, UNKNOWN},
    told::Told,
};
use crate::record::{Record, StepRecord};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) id: String,
    pub(crate) history: History,
    /// Input that no request has carried yet.
    pub(crate) pending: Vec<String>,
    pub(crate) told: Told,
    pub(crate) turns: u64,
    pub(crate) steps: u64,
    /// The latest turn, without its Steps.
    pub(crate) turn: Option<TurnSummary>,
    pub(crate) spent: Spent,
    /// That turn's latest Step.
    pub(crate) step: Option<StepSummary>,
}

/// What the latest turn has used so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Spent {
    /// How many of the user's messages in the history are its own.
    pub(crate) inputs: usize,
    /// Requests for a summary do not count.
    pub(crate) steps: usize,
    usage: Usage,
}

/// What a turn does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Step,
    Compact,
    Answer,
    GiveUp,
}

/// How a turn ended well.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The text of the model's last reply.
    pub text: String,
    /// What all of the turn's requests cost.
    pub usage: Usage,
}

impl State {
    pub(crate) fn apply(&mut self, record: &Record) {
        let is_summary = self.step.as_ref().is_some_and(|step| step.is_summary);
        self.step.iter_mut().for_each(|step| step.apply(record));
        match record {
            Record::Session { id, history, .. } => {
                self.id.clone_from(id);
                self.history.replace(history);
            }
            Record::Turn { model, at } => {
                self.turns += 1;
                self.turn = Some(TurnSummary::begin(model, *at));
                // A compaction had to keep the last turn's input, which another may now drop.
                self.history.is_compacted &= self.spent.inputs == 0;
                (self.spent, self.step) = Default::default();
            }
            Record::Input { text } => self.pending.push(text.clone()),
            Record::Step(step) => self.begin_step(step),
            Record::Retry { .. } => {}
            // A summary is no part of the history until that is replaced.
            Record::Reply { reply, .. } if is_summary => self.spent.usage += reply.usage,
            Record::Reply { reply, .. } => {
                self.spent.usage += reply.usage;
                self.history.add_reply(reply.clone(), NOT_RUN);
            }
            Record::Call { id, .. } => self.history.set_result(id, ToolOutput::error(UNKNOWN)),
            Record::Result { result, .. } => {
                self.history.set_result(&result.call_id, result.output.clone());
            }
            Record::Compacted { items, .. } => {
                self.history.compact(items);
                self.told.forget();
            }
            Record::TurnEnded { error, at } => {
                self.turn.iter_mut().for_each(|turn| turn.end(error.clone(), *at));
            }
        }
    }

    fn begin_step(&mut self, record: &StepRecord) {
        self.steps = record.number;
        let step = self.step.insert(StepSummary::begin(record));
        if record.is_summary {
            return;
        }
        // Input that came during its capture stays pending.
        self.pending.drain(..step.input.len().min(self.pending.len()));
        self.spent.inputs += step.input.len();
        self.spent.steps += 1;
        if record.forgot_reasoning {
            self.history.forget_reasoning();
        }
        record.head_bytes.into_iter().for_each(|bytes| self.history.set_head(bytes));
        record.items.iter().for_each(|item| self.history.push(item.clone()));
        self.told.add(record);
    }

    pub(crate) fn next(&self, capabilities: &Capabilities, max_steps: usize) -> Next {
        let pending = || self.pending.iter().map(|input| tokens_in(input)).sum();
        if self.final_step().is_some() && self.pending.is_empty() {
            Next::Answer
        } else if self.spent.steps >= max_steps {
            Next::GiveUp
        } else if self.history.is_nearly_full(pending(), capabilities) && self.can_compact() {
            Next::Compact
        } else {
            Next::Step
        }
    }

    /// Whether the history holds more than this turn's input and the world, which would both stay.
    pub(crate) fn can_compact(&self) -> bool {
        let said = self.history.items.iter().filter(|item| !matches!(item, Item::World(_)));
        !self.history.is_compacted && said.count() > self.spent.inputs
    }

    pub(crate) fn answer(&self) -> Answer {
        let text = self.final_step().map(|step| step.text.clone()).unwrap_or_default();
        Answer { text, usage: self.spent.usage }
    }

    /// Whether a mask in the history may stand for a secret. No Step has said so of the last results.
    pub(crate) fn may_show_a_mask(&self) -> bool {
        let is_masked = |result: &ToolResult| result.output.to_text().contains(Secrets::MASK);
        self.told.has_shown_a_mask
            || matches!(self.history.items.last(), Some(Item::Results(last)) if last.iter().any(is_masked))
    }

    /// The latest Step, if the model has replied to it and called no tool.
    fn final_step(&self) -> Option<&StepSummary> {
        self.step
            .as_ref()
            .filter(|it| !it.is_summary && it.duration_ms.is_some() && it.calls.is_empty())
    }
}

impl<R: Borrow<Record>> FromIterator<R> for State {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let mut state = Self::default();
        records.into_iter().for_each(|record| state.apply(record.borrow()));
        state
    }
}
