//! A session's state, which is the fold of its records.
//!
//! [`State::apply`] is the only function that changes a session, and [`State::next`] is the only one
//! that decides what a turn does. Neither does I/O, reads a clock or takes a lock. So a process can stop
//! after any record, and another can carry on.

mod answer;
mod approval;
mod budget;
mod call;
mod checkpoint;
mod compaction;
mod external;
mod history;
mod idempotency;
mod input;
mod last_step;
mod next;
mod omit;
mod recovery;
mod repair;
mod repeats;
mod reply;
mod rewind;
mod script;
mod summary;
#[cfg(test)]
#[path = "../../tests/unit/state.rs"]
pub(crate) mod tests;
mod tokens;
mod turn;

use std::{borrow::Borrow, collections::BTreeMap, sync::Arc};

use step_capture::{ToolList, WorldMarker};
use tool_router::{Contracts, Effects, FilesSeen, StoredValues};
use turn_core::{Item, Model, ModelError, Secrets, ToolResult};

pub use self::approval::OpenApproval;
pub(crate) use self::{
    answer::{Candidate, FINAL_ANSWER},
    approval::call_id_of,
    call::{Call, CallStatus, held_text, withheld},
    history::{History, answer_every_call, world_block},
    input::Input,
    next::{Conditions, Next},
    rewind::RewindTarget,
    tokens::tokens_in_reply,
    turn::{Outcome, Phase},
};
use self::{
    checkpoint::Checkpoint, history::Origin, input::InputQueue, last_step::LastStep,
    rewind::BeforeRewind, turn::TurnState,
};
use crate::record::{Decisions, HookOutcome, HookPoint, Record, StepRecord, UnrecordedEffects};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) id: String,
    /// The key for the provider's cache, which a fork shares with its original.
    pub(crate) cache_key: String,
    /// The marker that requests add to world blocks, once a Step has used one.
    pub(crate) marker: Option<WorldMarker>,
    /// How many of the first turns are copies of another session's.
    pub(crate) forked_turns: u64,
    /// How many records have been applied.
    pub(crate) record_count: u64,
    /// How often the conversation has been rewound, or a rewind has been undone.
    pub(crate) rewind_count: u64,

    /// The conversation. Every call in it has a result, if only one that says why there is none yet.
    pub(crate) history: History,
    /// The user's input that the model has not replied to.
    pub(crate) input: InputQueue,
    /// What the Steps so far have told the model about the world and the tools.
    pub(crate) last_step: LastStep,
    /// What the session rolls back to if the turn fails before the next reply.
    checkpoint: Checkpoint,
    /// The state before an edit, which is restored if the edit gets no reply.
    before_rewind: Option<Box<BeforeRewind>>,

    /// The files that the model had seen when it wrote its last reply.
    files: FilesSeen,
    /// The effects of that reply's calls, by call id, in the order that the calls finished.
    effects: Vec<(String, Effects)>,
    /// The index of the record that holds the whole text of each long result, by call id.
    pub(crate) whole_texts: Arc<BTreeMap<String, u64>>,
    /// The values that scripts have stored for later ones.
    stored: StoredValues,

    /// The latest turn.
    pub(crate) turn: TurnState,
    /// The name of the active model.
    pub(crate) model: String,
    /// Whether the active model's provider has refused the appended form of changes to the tools.
    refuses_appended_tools: bool,
    /// Whether a turn has failed or been cancelled since the last reply.
    has_failed: bool,
    /// The provider's safety stop, if there has been one since the last reply.
    safety_stop: Option<ModelError>,
}

impl State {
    pub(crate) fn apply(&mut self, record: &Record) {
        self.record_count += 1;
        self.turn.count_spending(record);
        self.turn.has_just_restarted_answer = false;
        match record {
            Record::Session { id, history, fork, .. } => {
                self.id.clone_from(id);
                self.cache_key.clone_from(fork.as_ref().map_or(id, |fork| &fork.origin));
                self.forked_turns = fork.as_ref().map_or(0, |fork| fork.turns);
                self.history = History::imported(history);
            }

            Record::Turn { model, settings, at, .. } => {
                self.prepare_for_turn(record);
                self.use_model(model);
                self.turn = TurnState::new(self.turn.number + 1, settings.clone(), *at);
            }
            Record::Paused { unrecorded: None, .. } => {}
            Record::Paused { unrecorded: Some(effects), .. } => self.add_unrecorded(effects),
            Record::Continued { decisions, budget, .. } => {
                self.turn.tighten_budget(*budget);
                self.continue_turn(decisions);
            }
            Record::HandedBack { was_refused } => self.roll_back(*was_refused),
            Record::TurnEnded { error, was_cancelled, .. } => {
                self.release_checkpoint();
                self.turn.end(error.as_deref(), *was_cancelled);
            }

            Record::Input { text, attachments, quote_start, replaces } => {
                self.add_input(text, attachments, *quote_start, *replaces);
            }
            Record::Ruled(outcome) => self.apply_ruling(outcome),
            Record::Answered { text } => self.turn.accept_answer(text.as_deref()),

            Record::Probed(limits) => self.turn.finish_probe(*limits),
            Record::Step(step) => self.begin_step(step),
            Record::Reply { reply, ending, .. } => self.add_reply(reply, *ending),
            Record::Failed(failure) => self.add_failure(failure),
            Record::Retry { .. } => self.turn.retry(),
            Record::FellBack { model, .. } => self.fall_back(model),
            Record::Repaired { omitted, rung, .. } => self.try_repair(omitted, *rung),
            Record::RepairAccepted { .. } => self.note_accepted_repair(),
            Record::Compacted { items, .. } => self.compact(items),

            Record::Asked { can_pause: false, .. } => {}
            Record::Asked { id, question, .. } => self.ask(id, question),
            Record::Decided { id, is_allowed, .. } => self.decide(id, *is_allowed),
            Record::ApprovedForScript { id, subject, label } => {
                self.approve_for_script(id, subject, label);
            }
            Record::Deferred { id } => self.defer(id),

            Record::Call { id, arguments, is_external, at } => self.update_call(id, |call| {
                call.start(arguments.as_deref(), *at);
                if *is_external {
                    call.wait_for_result();
                }
            }),
            Record::Script { id, at } => self.begin_script(id, *at),
            Record::ScriptCall { id, call } => self.add_script_call(id, call),
            Record::Child { id, record } => {
                self.stop_with_child(record);
                self.update_call(id, |call| call.nested.push(Record::clone(record)));
            }
            Record::ChildPaused { id } => self.update_call(id, Call::wait_for_child),
            Record::WholeText { .. } => {}
            Record::Held { result, effects, reason } => self.hold_result(result, effects, reason),
            Record::Result { result, effects, at } => self.finish_call(result, effects, *at),
        }
    }

    /// Returns what the model knows of files, for the next request or for the calls that are open.
    pub(crate) fn files_seen(&self) -> FilesSeen {
        let mut files = self.files.clone();
        // The model wrote the open calls before it saw any result of the same reply.
        let has_seen_the_results = self.turn.phase != Phase::Calling;
        for (_, effects) in &self.effects {
            if has_seen_the_results { files.apply(effects) } else { files.apply_writes(effects) }
        }
        if self.history.omits_file_text() {
            files.forget_text();
        }
        files
    }

    /// Returns the deferred tools that the last reply's calls have loaded.
    pub(crate) fn tools_loaded(&self) -> Vec<String> {
        self.effects.iter().flat_map(|(_, effects)| effects.tools_loaded.clone()).collect()
    }

    /// Returns the deferred tools that the last reply's scripts have seen, until a Step has recorded them.
    pub(crate) fn tools_seen(&self) -> Contracts {
        let effects = self.effects.iter().filter(|_| self.last_step.has_reply);
        effects.flat_map(|(_, effects)| effects.tools_seen.clone()).collect()
    }

    /// Returns what a change to the tools costs in the next request to `model`.
    pub(crate) fn tool_list(&self, model: &dyn Model) -> ToolList {
        if model.tool_appender().is_some() && self.may_append_tools() {
            ToolList::Appended
        } else if self.history.cached.as_ref().is_some_and(|cached| cached.model == model.name()) {
            ToolList::Cached(self.world_at_last_reply().tools())
        } else {
            ToolList::Rewritten
        }
    }

    /// Whether the next request may append changes to the tools, instead of rewriting the tool list.
    pub(crate) fn may_append_tools(&self) -> bool {
        !self.refuses_appended_tools && !self.history.omits_appended_tools()
    }

    /// Whether a mask in the history may stand for a secret. No Step has yet recorded that for the
    /// newest results.
    pub(crate) fn may_show_a_mask(&self) -> bool {
        let is_masked = |result: &ToolResult| result.output.to_text().contains(Secrets::MASK);
        match self.history.items().last() {
            Some(Item::Results(results)) if results.iter().any(is_masked) => true,
            _ => self.last_step.shows_a_mask,
        }
    }

    /// Whether the latest turn was paused or killed, and can be continued.
    pub(crate) fn is_open(&self) -> bool {
        !matches!(self.turn.phase, Phase::Ended(_))
            && self.turn.settings.is_some()
            && self.turn.inputs_accepted > 0
            && self.turn.number > self.forked_turns
    }

    /// Brings the conversation to where the turn with this first record starts from.
    pub(crate) fn prepare_for_turn(&mut self, opening: &Record) {
        self.abandon_scripts();
        self.drop_unapproved_input();
        self.release_checkpoint();
        if let Record::Turn { rewind: Some(rewind), .. } = opening {
            self.rewind(rewind);
        }
    }

    fn use_model(&mut self, model: &str) {
        if self.model != model {
            model.clone_into(&mut self.model);
            self.refuses_appended_tools = false;
        }
    }

    fn continue_turn(&mut self, decisions: &Decisions) {
        self.note_unknown_outcomes();
        self.receive_decisions(decisions);
        // Format 4 records too little to carry on with a repair or a summary, so they start again.
        let is_old_repair = self.turn.repair.is_none() && !self.history.omitted().is_empty();
        let is_old_summary = matches!(
            &self.turn.phase,
            Phase::AwaitingSummary(request) | Phase::Summarized { request, .. } if request.window == 0
        );
        if is_old_repair || is_old_summary {
            self.end_repair();
            self.turn.enter(Phase::BetweenSteps);
        }
        self.turn.resume();
    }

    fn apply_ruling(&mut self, outcome: &HookOutcome) {
        match outcome.on {
            HookPoint::Input => self.screen_input(outcome),
            HookPoint::Call => {}
            HookPoint::Result => {
                let reason = outcome.ask.clone().filter(|_| outcome.refusal.is_none());
                self.update_call(&outcome.id, |call| call.hold_for(reason));
            }
            HookPoint::Answer => self.turn.rule_on_answer(outcome.refusal.as_deref()),
        }
    }

    fn begin_step(&mut self, step: &StepRecord) {
        self.last_step.number = step.number;
        if step.marker.is_some() {
            self.marker.clone_from(&step.marker);
        }
        self.turn.begin_step(step);
        if step.summary.is_some() {
            return self.end_repair();
        }
        if step.forgot_reasoning {
            self.history.forget_reasoning();
        }
        if let Some(bytes) = step.head_bytes {
            self.history.set_head_bytes(bytes);
        }
        if let Some(news) = &step.news {
            self.history.push(Item::World(news.clone()), Origin::News);
        }
        if let Some(notice) = &step.notice {
            self.history.push(Item::World(notice.clone()), Origin::Notice);
        }
        for text in &step.input {
            self.send_input(text);
        }
        if !step.files_seen.is_empty() {
            let mut effects = Effects::default();
            effects.files_written.clone_from(&step.files_seen);
            self.effects.push((String::new(), effects));
        }
        self.last_step.apply(step);
    }

    fn add_unrecorded(&mut self, unrecorded: &UnrecordedEffects) {
        let mut effects = Effects::default();
        effects.files_read.clone_from(&unrecorded.files_read);
        effects.files_written.clone_from(&unrecorded.files_written);
        self.effects.push((String::new(), effects));
        self.turn.estimated = unrecorded.estimated;
        if let Some(memory) = &unrecorded.memory {
            self.last_step.memory = memory.clone();
        }
    }
}

impl<R: Borrow<Record>> FromIterator<R> for State {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let mut state = Self::default();
        for record in records {
            state.apply(record.borrow());
        }
        state
    }
}
