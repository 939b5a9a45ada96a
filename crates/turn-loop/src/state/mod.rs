//! A session is the fold of its records.
//!
//! [`State::apply`] is the one function that changes a session: a live turn, a resume, a replay and
//! a timeline all go through it. It does no I/O and reads no clock. After any record the state is
//! whole, with a result for every call, so the runner can stop there and another can go on.

mod blocks;
mod cache;
mod doubts;
mod history;
mod on_trial;
mod open;
mod pending;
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

use turn_core::{Capabilities, Item, Reply, Secrets, ToolResult, Usage};

pub(crate) use self::{
    blocks::Block,
    history::{History, SMALLEST_WINDOW, UNKNOWN, answer_every_call, is_reasoning},
    open::{Asked, withheld},
    pending::Input,
    remedies::Remedy,
    size::{estimate, tokens_in, tokens_in_reply},
    suspect::is_image,
};
use self::{
    cache::Cache, doubts::Doubt, history::NOT_RUN, on_trial::OnTrial, open::Open, repeats::Repeats,
    told::Told,
};
pub use self::{
    cache::CacheMiss,
    open::OpenApproval,
    timeline::{ApprovalSummary, CallSummary, StepSummary, TurnSummary},
};
use crate::record::{HookPoint, Record, StepRecord, Suspect};

/// The tool through which a model with no structured output gives a typed answer.
pub(crate) const FINAL_ANSWER: &str = "final_answer";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) id: String,
    pub(crate) cache_key: String,
    /// How many of its turns are copies of another session's.
    pub(crate) forked_turns: u64,
    /// The model that was asked last, or is about to be.
    model: String,
    pub(crate) history: History,
    /// How many inputs there have been, and those that no request has carried yet.
    inputs: usize,
    pub(crate) pending: Vec<Input>,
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
    pub(crate) open: Open,
    doubts: Vec<Doubt>,
    /// Why each of its answers was sent back. The third ends it.
    sent_back: Vec<String>,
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
    has_had_a_reply: bool,
}

/// What a turn does next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Next {
    /// Sends the last request again, for a process that never got its reply.
    Resend,
    /// Finishes the calls of the last reply, for a process that did not.
    Calls,
    Step,
    Compact,
    Answer,
    /// Gives up, with why the last was sent back.
    OutOfAnswers(String),
    OutOfSteps,
    Stuck,
}

/// How a turn ended well.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer<T = ()> {
    /// The text of the model's last reply, or the JSON of a typed answer.
    pub text: String,
    /// The [typed](crate::Typed) answer.
    pub value: T,
    /// What all of the turn's requests cost.
    pub usage: Usage,
}

impl State {
    pub(crate) fn apply(&mut self, record: &Record) {
        self.turn.iter_mut().for_each(|turn| turn.apply(record));
        self.step.iter_mut().for_each(|step| step.apply(record));
        match record {
            Record::Session { id, history, fork, .. } => {
                self.id.clone_from(id);
                self.cache_key.clone_from(fork.as_ref().map_or(id, |it| &it.origin));
                self.forked_turns = fork.as_ref().map_or(0, |it| it.turns);
                self.history.replace(history);
            }
            Record::Turn { model, terms, at } => {
                self.begin_turn(model);
                self.turn = Some(TurnSummary::begin(model, terms.clone(), *at));
            }
            // The search for a repair starts anew, since its last try may have been only a check.
            Record::Continued { .. } => self.open.is_sent &= !self.undo_repair(),
            Record::Input { text, attachments } => {
                let (text, attachments) = (text.clone(), attachments.clone());
                self.pending.push(Input { text, attachments, is_screened: false });
                self.inputs += 1;
                self.repeats = Repeats::default();
            }
            Record::Step(step) => self.begin_step(step),
            Record::FellBack { model, .. } => {
                self.spent.steps = self.spent.steps.saturating_sub(self.open.is_sent.into());
                self.undo_repair();
                self.use_model(model);
            }
            Record::Reply { reply, .. } => self.add_reply(reply),
            Record::Lapsed { notice, .. } => {
                self.spent.lapses += usize::from(notice.is_some());
                self.notice = notice.clone().or(self.notice.take());
            }
            Record::Repaired { set_aside, .. } => {
                self.spent.steps = self.spent.steps.saturating_sub(1);
                self.try_repair(set_aside);
            }
            Record::Ruled(ruled) => match (ruled.on, &ruled.refusal) {
                (HookPoint::Input, _) => self.screen(ruled),
                (HookPoint::Answer, Some(reason)) => self.send_answer_back(reason),
                _ => {}
            },
            Record::Result { result, .. } => self.add_result(result),
            Record::Compacted { items, .. } => self.try_compaction(items),
            Record::HandedBack { was_refused } => {
                let input = self.unanswered_input();
                self.turn.iter_mut().for_each(|turn| turn.handed_back.clone_from(&input));
                self.hand_back(*was_refused);
            }
            Record::TurnEnded { .. } => self.end_trial(),
            Record::Paused { learnt, .. } => self.told.learn(&learnt.memory, &learnt.files_written),
            // These change only the summaries above, or what is open.
            Record::Retry { .. }
            | Record::Asked { .. }
            | Record::Decided { .. }
            | Record::Call { .. }
            | Record::Child { .. }
            | Record::Held { .. }
            | Record::Answered { .. } => {}
        }
        self.keep_open(record);
        self.keep_doubts(record);
    }

    fn begin_turn(&mut self, model: &str) {
        self.end_trial();
        self.turns += 1;
        self.use_model(model);
        self.sent_back.clear();
        self.drop_unapproved_input();
        self.left_over = self.pending.len();
        // A compaction had to keep the last turn's input, which another may now drop.
        self.history.is_compacted &= self.spent.inputs == 0;
        (self.spent, self.open, self.step, self.notice, self.repeats) = Default::default();
    }

    fn use_model(&mut self, model: &str) {
        if std::mem::replace(&mut self.model, model.to_owned()) != model {
            self.appending = Appending::Untried;
        }
    }

    fn begin_step(&mut self, record: &StepRecord) {
        self.steps = record.number;
        let step = self.step.insert(StepSummary::begin(record));
        step.fallback = (self.open.passed_models > 0).then(|| self.model.clone());
        let is_old = |part: &Suspect| Some(part.place()) < self.history.last_reply();
        step.cache_miss =
            self.cache.send(record, &self.model, self.on_trial.set_aside.iter().any(is_old));
        if record.is_summary {
            return;
        }
        // Input that came during its capture stays pending.
        let mut carried = self.pending.drain(..step.input.len().min(self.pending.len()));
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
        for item in &record.items {
            let files = matches!(item, Item::User(_)).then(|| carried.next()?.files()).flatten();
            files.into_iter().chain([item.clone()]).for_each(|item| self.history.push(item));
        }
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
        (self.spent.lapses, self.spent.has_had_a_reply) = (0, true);
        self.history.add_reply(reply.clone(), NOT_RUN);
    }

    fn add_result(&mut self, result: &ToolResult) {
        self.history.set_result(&result.call_id, result.output.clone());
        let calls = self.step.as_ref().map_or(&[][..], |step| &step.calls);
        if calls.iter().all(|call| call.output.is_some()) {
            self.notice = self.repeats.add(calls).map(str::to_owned);
        }
    }

    fn send_answer_back(&mut self, reason: &str) {
        self.sent_back.push(reason.to_owned());
        self.notice = Some(format!("Your answer was not accepted, so answer again. Why: {reason}"));
    }

    pub(crate) fn next(&self, capabilities: &Capabilities, max_steps: usize) -> Next {
        let pending = || self.pending.iter().map(|input| tokens_in(&input.text)).sum();
        if self.open.is_sent {
            Next::Resend
        } else if self.has_open_calls() {
            Next::Calls
        } else if self.final_step().is_some() && self.pending.is_empty() {
            Next::Answer
        } else if let [_, _, last, ..] = &self.sent_back[..] {
            Next::OutOfAnswers(last.clone())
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
        carried.chain(self.pending.iter().map(|it| &*it.text)).map(tokens_in).sum()
    }

    /// Whether the history holds more than this turn's input and the world, which would both stay.
    pub(crate) fn can_compact(&self) -> bool {
        let is_said = |item: &&Item| !matches!(item, Item::World(_) | Item::Attachments(_));
        let said = self.history.items.iter().filter(is_said);
        !self.history.is_compacted && said.count() > self.spent.inputs
    }

    pub(crate) fn answer(&self) -> Answer {
        let text = self.final_step().map(|step| step.answer.as_ref().unwrap_or(&step.text));
        Answer { text: text.cloned().unwrap_or_default(), value: (), usage: self.usage() }
    }

    /// The calls of the latest Step's reply.
    pub(crate) fn calls(&self) -> &[CallSummary] {
        self.step.as_ref().filter(|step| !step.is_summary).map_or(&[], |step| &step.calls)
    }

    pub(crate) fn call(&self, id: &str) -> Option<&CallSummary> {
        self.calls().iter().find(|it| it.call.id == id)
    }

    pub(crate) fn has_open_calls(&self) -> bool {
        self.calls().iter().any(|call| call.output.is_none())
    }

    pub(crate) fn awaits_a_reply(&self) -> bool {
        self.open.is_sent
    }

    /// Whether the model has replied to the latest turn's prompt.
    pub(crate) fn has_had_a_reply(&self) -> bool {
        self.spent.has_had_a_reply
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

    /// The latest Step, if its reply is an answer that has not been sent back. That calls no tool but
    /// the one for a typed answer.
    pub(crate) fn final_step(&self) -> Option<&StepSummary> {
        let terms = self.turn.as_ref().and_then(|turn| turn.terms.as_ref());
        let is_an_answer = match self.calls() {
            [] => true,
            [only] if only.call.name == FINAL_ANSWER => {
                terms.is_some_and(|it| it.answer_schema.is_some())
            }
            _ => false,
        };
        let is_answered = |it: &&StepSummary| it.duration_ms.is_some() && !it.was_sent_back;
        self.step.as_ref().filter(|it| is_an_answer && !it.is_summary).filter(is_answered)
    }
}

impl<R: Borrow<Record>> FromIterator<R> for State {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let mut state = Self::default();
        records.into_iter().for_each(|record| state.apply(record.borrow()));
        state
    }
}
