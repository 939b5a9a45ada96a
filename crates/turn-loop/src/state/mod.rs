//! A session is the fold of its records.
//!
//! [`State::apply`] is the one function that changes a session: a live turn, a resume, a replay and
//! a timeline all go through it. It does no I/O and reads no clock. After any record the state is
//! whole, with a result for every call, so the runner can stop there and another can go on.

mod blocks;
mod cache;
mod history;
mod on_trial;
mod remedies;
mod repeats;
mod size;
mod suspect;
#[cfg(test)]
#[path = "../../tests/unit/state.rs"]
mod tests;
mod timeline;
mod told;

use std::borrow::Borrow;

use turn_core::{Capabilities, Item, Reply, Secrets, ToolOutput, ToolResult, Usage};

pub(crate) use self::{
    blocks::Block,
    history::{History, SMALLEST_WINDOW, answer_every_call, is_reasoning},
    remedies::Remedy,
    size::{estimate, tokens_in, tokens_in_reply},
    suspect::is_image,
};
use self::{
    cache::Cache,
    history::{NOT_RUN, UNKNOWN},
    on_trial::OnTrial,
    repeats::Repeats,
    told::Told,
};
pub use self::{
    cache::CacheMiss,
    timeline::{CallSummary, StepSummary, TurnSummary},
};
use crate::record::{Record, StepRecord, Suspect};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) id: String,
    pub(crate) history: History,
    /// Input that no request has carried yet.
    pub(crate) pending: Vec<String>,
    /// How much of that an earlier turn left, whose process was killed.
    pub(crate) left_over: usize,
    /// What the next Step says of the model's last replies.
    pub(crate) notice: Option<String>,
    pub(crate) told: Told,
    pub(crate) on_trial: OnTrial,
    pub(crate) cache: Cache,
    appending: Appending,
    /// Whether a turn has failed or been cancelled since the last reply.
    has_failed: bool,
    repeats: Repeats,
    pub(crate) turns: u64,
    pub(crate) steps: u64,
    /// The latest turn, without its Steps.
    pub(crate) turn: Option<TurnSummary>,
    pub(crate) spent: Spent,
    /// That turn's latest Step.
    pub(crate) step: Option<StepSummary>,
}

/// How much of the form for appended tool changes the provider is known to take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Appending {
    #[default]
    Untried,
    TakesTheHead,
    TakesAChange,
    Refused,
}

/// What the latest turn has used so far.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Spent {
    /// How many of the user's messages in the history are its own.
    pub(crate) inputs: usize,
    /// Requests for a summary do not count, nor those that a repair followed.
    pub(crate) steps: usize,
    /// How many replies in a row were of no use.
    pub(crate) lapses: usize,
}

/// What a turn does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Step,
    Compact,
    Answer,
    OutOfSteps,
    Stuck,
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
        self.turn.iter_mut().for_each(|turn| turn.apply(record));
        self.step.iter_mut().for_each(|step| step.apply(record));
        match record {
            Record::Session { id, history, .. } => {
                self.id.clone_from(id);
                self.history.replace(history);
            }
            Record::Turn { model, at } => self.begin_turn(model, *at),
            Record::Input { text } => {
                self.pending.push(text.clone());
                self.repeats = Repeats::default();
            }
            Record::Step(step) => self.begin_step(step),
            Record::Retry { .. } => {}
            Record::Reply { reply, .. } => self.add_reply(reply),
            Record::Lapsed { notice, .. } => {
                self.spent.lapses += usize::from(notice.is_some());
                self.notice = notice.clone().or(self.notice.take());
            }
            Record::Repaired { set_aside, .. } => {
                self.spent.steps = self.spent.steps.saturating_sub(1);
                self.try_repair(set_aside);
            }
            Record::Call { id, .. } => self.history.set_result(id, ToolOutput::error(UNKNOWN)),
            Record::Result { result, .. } => self.add_result(result),
            Record::Compacted { items, .. } => self.try_compaction(items),
            Record::HandedBack { was_refused } => {
                let input = self.unanswered_input();
                self.turn.iter_mut().for_each(|turn| turn.handed_back.clone_from(&input));
                self.hand_back(*was_refused);
            }
            Record::TurnEnded { .. } => self.end_trial(),
        }
    }

    fn begin_turn(&mut self, model: &str, at: u64) {
        self.end_trial();
        self.turns += 1;
        if self.turn.as_ref().is_some_and(|last| last.model != model) {
            self.appending = Appending::Untried;
        }
        self.turn = Some(TurnSummary::begin(model, at));
        self.left_over = self.pending.len();
        // A compaction had to keep the last turn's input, which another may now drop.
        self.history.is_compacted &= self.spent.inputs == 0;
        (self.spent, self.step, self.notice, self.repeats) = Default::default();
    }

    fn begin_step(&mut self, record: &StepRecord) {
        self.steps = record.number;
        let step = self.step.insert(StepSummary::begin(record));
        let model = self.turn.as_ref().map_or("", |turn| &turn.model);
        let is_old = |part: &Suspect| Some(part.place()) < self.history.last_reply();
        step.cache_miss =
            self.cache.send(record, model, self.on_trial.set_aside.iter().any(is_old));
        if record.is_summary {
            return;
        }
        // Input that came during its capture stays pending.
        self.pending.drain(..step.input.len().min(self.pending.len()));
        self.spent.inputs += step.input.len();
        self.spent.steps += 1;
        self.on_trial.inputs += step.input.len().saturating_sub(self.left_over);
        (self.left_over, self.notice) = (self.left_over.saturating_sub(step.input.len()), None);
        let set_aside = Some(&self.on_trial.set_aside).filter(|parts| !parts.is_empty());
        step.set_aside = set_aside.map(|parts| Suspect::describe(parts, &self.history.items));
        if record.forgot_reasoning {
            self.history.forget_reasoning();
        }
        record.head_bytes.into_iter().for_each(|bytes| self.history.set_head(bytes));
        record.items.iter().for_each(|item| self.history.push(item.clone()));
        self.told.add(record);
    }

    fn add_reply(&mut self, reply: &Reply) {
        if let Some(step) = &mut self.step {
            step.cache_miss = self.cache.missed(step.cache_miss, step.at, reply.usage);
            // A summary is no part of the history until that is replaced.
            if step.is_summary {
                return;
            }
        }
        match self.step_appends_tools() {
            true => self.history.offer(self.told.has_changed(), || self.told.world.tools()),
            false => self.history.offers.clear(),
        }
        self.appending = self.appending.max(match self.history.offers.len() {
            _ if !self.may_append_tools() => Appending::Refused,
            0 => Appending::Untried,
            1 => Appending::TakesTheHead,
            _ => Appending::TakesAChange,
        });
        self.confirm();
        self.cache.answer(reply.usage);
        self.spent.lapses = 0;
        self.history.add_reply(reply.clone(), NOT_RUN);
    }

    fn add_result(&mut self, result: &ToolResult) {
        self.history.set_result(&result.call_id, result.output.clone());
        let calls = self.step.as_ref().map_or(&[][..], |step| &step.calls);
        if calls.iter().all(|call| call.output.is_some()) {
            self.notice = self.repeats.add(calls).map(str::to_owned);
        }
    }

    pub(crate) fn next(&self, capabilities: &Capabilities, max_steps: usize) -> Next {
        let pending = || self.pending.iter().map(|input| tokens_in(input)).sum();
        if self.final_step().is_some() && self.pending.is_empty() {
            Next::Answer
        } else if self.repeats.are_endless() {
            Next::Stuck
        } else if self.spent.steps >= max_steps {
            Next::OutOfSteps
        } else if self.history.is_nearly_full(pending(), capabilities)
            && self.can_compact()
            && !self.input_fills(capabilities)
        {
            Next::Compact
        } else {
            Next::Step
        }
    }

    /// Whether the input that waits for a reply is too long by itself, so no summary could help.
    fn input_fills(&self, capabilities: &Capabilities) -> bool {
        let tokens = self.unanswered_input().iter().map(|input| tokens_in(input)).sum::<usize>();
        tokens >= capabilities.context_window
    }

    /// The tokens of all that the user has said.
    pub(crate) fn input_tokens(&self) -> usize {
        let carried = self.history.inputs().map(|(_, text)| text);
        carried.chain(self.pending.iter().map(String::as_str)).map(tokens_in).sum()
    }

    /// Whether the history holds more than this turn's input and the world, which would both stay.
    pub(crate) fn can_compact(&self) -> bool {
        let said = self.history.items.iter().filter(|item| !matches!(item, Item::World(_)));
        !self.history.is_compacted && said.count() > self.spent.inputs
    }

    pub(crate) fn answer(&self) -> Answer {
        let text = self.final_step().map(|step| step.text.clone()).unwrap_or_default();
        Answer { text, usage: self.usage() }
    }

    /// What the latest turn has cost.
    pub(crate) fn usage(&self) -> Usage {
        self.turn.as_ref().map(|turn| turn.usage).unwrap_or_default()
    }

    pub(crate) fn step_appends_tools(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.appends_tools)
    }

    pub(crate) fn may_append_tools(&self) -> bool {
        self.appending != Appending::Refused
            && !self.on_trial.set_aside.contains(&Suspect::ToolChanges)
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
