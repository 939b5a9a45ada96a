//! What a turn has left unfinished, so that another process can take it up where it stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use turn_core::{FileSeen, ToolOutput, ToolResult, Usage};

use super::{State, history::UNKNOWN};
use crate::{
    CheckedCall,
    record::{HookPoint, Question, Record},
    terms::Terms,
};

const NOT_APPROVED: &str = "The call was not run: it waited for the user's approval, and got none.";

/// Something that waits for the user's word in a turn that was paused or killed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OpenApproval {
    /// What to approve or deny it by: the call's id, after those of the calls that its agent runs in.
    /// A further question about one call has `~2` after it, and so on.
    pub id: String,
    /// The tool. A hook may also ask about the `input` or the `answer`.
    pub name: String,
    /// Exactly what the tool would get, as JSON; or the words of the input or the answer.
    pub arguments: String,
    /// What a person should be shown, such as a command, a diff, a result or those arguments.
    pub detail: String,
    /// Why it needs approval. May be empty.
    pub reason: String,
}

/// It starts anew with each turn.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Open {
    has_ended: bool,
    /// How many inputs of its own the turn has taken.
    pub(super) inputs: usize,
    /// How many of its models it has given up on.
    pub(crate) passed_models: usize,
    /// How long it has run, and when its last record with a time was.
    pub(crate) millis: u64,
    last_at: u64,
    /// Whether the last Step's request is owed a reply.
    pub(super) is_sent: bool,
    /// Whether the last Step's reply may be in a journal that was synced, with calls that have not run.
    pub(crate) has_waited: bool,
    /// What [`Learnt`](crate::record::Learnt) had.
    pub(crate) files_read: Vec<FileSeen>,
    pub(crate) estimated: Usage,
    /// What each call, input or answer was asked. All but the last were allowed.
    asked: BTreeMap<String, Asked>,
    /// The different questions about each that were open when the turn was continued.
    listed: BTreeMap<String, Vec<Asked>>,
    /// The calls that may have had an effect, and have no result.
    running: BTreeSet<String>,
    pub(crate) held: BTreeMap<String, ToolResult>,
    /// The records of the agents that run in calls with no result.
    pub(crate) children: BTreeMap<String, Vec<Record>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Asked {
    /// What the tool would get, in one spelling; or the words of the input or the answer.
    pub(crate) arguments: String,
    pub(crate) questions: Vec<Question>,
    is_allowed: bool,
}

impl Asked {
    fn is_shown_as(&self, other: &Self) -> bool {
        self.arguments == other.arguments && self.questions == other.questions
    }
}

impl Open {
    pub(crate) fn asked(&self) -> &BTreeMap<String, Asked> {
        &self.asked
    }

    /// Whether the user could have decided on `id` while the turn stood still.
    pub(crate) fn was_listed(&self, id: &str) -> bool {
        self.listed.contains_key(id)
    }

    /// Another question has another id, so that a yes which comes twice approves nothing unseen.
    pub(crate) fn listed_id(&self, id: &str) -> String {
        let earlier = self.listed.get(id).into_iter().flatten();
        let is_other = |it: &&Asked| self.asked.get(id).is_none_or(|now| !now.is_shown_as(it));
        match earlier.take_while(is_other).count() {
            0 => id.to_owned(),
            others => format!("{id}~{}", others + 1),
        }
    }

    /// Whether nobody can say what came of the call. An agent's own records say what came of its.
    pub(crate) fn is_unknown(&self, id: &str) -> bool {
        self.running.contains(id) && !self.children.contains_key(id)
    }

    pub(crate) fn has_an_unfinished_agent(&self, id: &str) -> bool {
        let last = self.children.get(id).and_then(|records| records.last());
        last.is_some_and(|it| !matches!(it, Record::TurnEnded { .. }))
    }

    fn note_listed(&mut self) {
        for (id, asked) in &self.asked {
            let listed = self.listed.entry(id.clone()).or_default();
            if !listed.iter().any(|it| it.is_shown_as(asked)) {
                listed.push(asked.clone());
            }
        }
    }

    fn ask(&mut self, id: &str, arguments: String, question: &Question) {
        let asked = self.asked.entry(id.to_owned()).or_default();
        if asked.arguments != arguments {
            *asked = Asked { arguments, ..Asked::default() };
        } else if !std::mem::take(&mut asked.is_allowed) {
            asked.questions.pop();
        }
        asked.questions.retain(|earlier| earlier != question);
        asked.questions.push(question.clone());
    }
}

impl State {
    /// The terms of the last turn, if that can be continued.
    pub(crate) fn open_terms(&self) -> Option<&Arc<Terms>> {
        let is_open =
            !self.open.has_ended && self.open.inputs > 0 && self.turns > self.forked_turns;
        self.turn.as_ref().filter(|_| is_open)?.terms.as_ref()
    }

    /// The last turn's answer or why it has none, if it has ended or was about to.
    pub(crate) fn outcome(&self) -> Option<Result<String, String>> {
        let turn = self.turn.as_ref().filter(|_| self.open.has_ended)?;
        Some(match (&turn.error, turn.duration_ms) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(_)) => Ok(self.answer().text),
            (None, None) => Err("it failed".to_owned()),
        })
    }

    /// In the order of the calls.
    pub(crate) fn approvals(&self) -> Vec<OpenApproval> {
        if self.open_terms().is_none() {
            return Vec::new();
        }
        let of_calls = self.calls().iter().map(|it| (it.call.id.clone(), &*it.call.name));
        let others = [(self.input_id(), "input"), (self.answer_id(), "answer")];
        of_calls.chain(others).flat_map(|(id, name)| self.approvals_of(id, name)).collect()
    }

    /// The id of a question about the first input that no hook has seen.
    pub(crate) fn input_id(&self) -> String {
        let unseen = self.pending.iter().filter(|input| !input.is_screened).count();
        format!("input-{}", (self.inputs + 1).saturating_sub(unseen))
    }

    /// The id of a question about the last reply as the answer.
    pub(crate) fn answer_id(&self) -> String {
        format!("answer-{}", self.steps)
    }

    /// What the tool gets in this call, in the spelling that a question has.
    pub(crate) fn arguments_of(&self, id: &str) -> Option<String> {
        Some(CheckedCall::of(&self.call(id)?.call).arguments.to_string())
    }

    fn approvals_of(&self, id: String, name: &str) -> Vec<OpenApproval> {
        let records = self.open.children.get(&id);
        let mut all = records.map(|it| Self::from_iter(it).approvals()).unwrap_or_default();
        all.iter_mut().for_each(|approval| approval.id = format!("{id}/{}", approval.id));
        let asked = self.open.asked.get(&id).filter(|_| !self.open.running.contains(&id));
        all.extend(asked.map(|Asked { arguments, questions, .. }| {
            let joined = |part: fn(&Question) -> &str| {
                let parts = questions.iter().map(part).filter(|it| !it.is_empty());
                parts.collect::<Vec<_>>().join("\n")
            };
            let (detail, reason) = (joined(|it| &it.detail), joined(|it| &it.reason));
            let (id, name) = (self.open.listed_id(&id), name.to_owned());
            OpenApproval { id, name, arguments: arguments.clone(), detail, reason }
        }));
        all
    }

    /// Comes after the rest of the state has taken `record`.
    pub(super) fn keep_open(&mut self, record: &Record) {
        self.count_time(record);
        let open = &mut self.open;
        match record {
            Record::Input { .. } => open.inputs += 1,
            Record::Step(step) => {
                (open.is_sent, open.has_waited) = (!step.is_summary, false);
                open.asked.clear();
                open.listed.clear();
                open.files_read.clear();
            }
            Record::Paused { learnt, .. } => {
                let written =
                    |read: &FileSeen| learnt.files_written.iter().any(|it| it.path == read.path);
                open.files_read.retain(|read| !written(read));
                open.files_read.extend(learnt.files_read.iter().cloned());
                open.estimated = learnt.estimated;
            }
            Record::Continued { .. } => {
                open.has_waited = true;
                open.note_listed();
            }
            Record::Reply { .. }
            | Record::Lapsed { notice: Some(_), .. }
            | Record::Repaired { .. } => open.is_sent = false,
            Record::FellBack { .. } => {
                (open.is_sent, open.passed_models) = (false, open.passed_models + 1);
            }
            Record::Ruled(it) if matches!(it.on, HookPoint::Input | HookPoint::Answer) => {
                open.asked.remove(&it.id);
            }
            Record::Asked { id, question, can_pause: true, .. } => self.wait(id, question),
            Record::Decided { id, is_allowed, .. } => {
                open.asked.get_mut(id).into_iter().for_each(|it| it.is_allowed = *is_allowed);
                if !open.held.contains_key(id) && self.call(id).is_some_and(|it| it.at.is_some()) {
                    self.start(id);
                }
            }
            Record::Call { id, .. } => self.start(id),
            Record::Child { id, record } => {
                open.children.entry(id.clone()).or_default().push(Record::clone(record));
            }
            Record::Held { result, reason } => {
                let (id, detail) = (&result.call_id, result.output.to_text());
                open.held.insert(id.clone(), result.clone());
                // A yes to its call is no yes to its result.
                open.asked.remove(id);
                self.wait(id, &Question { detail, reason: reason.clone() });
            }
            Record::Result { result: ToolResult { call_id: id, .. }, .. } => {
                _ = (open.asked.remove(id), open.running.remove(id));
                _ = (open.held.remove(id), open.children.remove(id));
            }
            Record::HandedBack { .. } | Record::TurnEnded { .. } => {
                *open = Open { has_ended: true, ..Open::default() };
            }
            _ => {}
        }
    }

    fn start(&mut self, id: &str) {
        self.open.running.insert(id.to_owned());
        self.history.set_result(id, ToolOutput::error(UNKNOWN));
    }

    /// A question that comes before the handler has the very arguments as its detail. Any later one
    /// has its own, such as a diff, and the call's record has the arguments.
    fn wait(&mut self, id: &str, question: &Question) {
        let (was_running, is_held) =
            (self.open.running.remove(id), self.open.held.contains_key(id));
        let arguments = if was_running || is_held { self.arguments_of(id) } else { None };
        let arguments = arguments.unwrap_or_else(|| question.detail.clone());
        self.open.has_waited = true;
        self.open.ask(id, arguments, question);
        if is_held || !self.open.children.contains_key(id) {
            let until_then = match is_held {
                true => withheld("the user did not release it."),
                false => ToolOutput::error(NOT_APPROVED),
            };
            self.history.set_result(id, until_then);
        }
    }

    fn count_time(&mut self, record: &Record) {
        let open = &mut self.open;
        let at = match record {
            Record::Turn { at, .. } | Record::Continued { at, .. } => return open.last_at = *at,
            Record::Step(step) => step.at,
            Record::Reply { at, .. } | Record::Result { at, .. } | Record::Paused { at, .. } => *at,
            _ => return,
        };
        open.millis = open.millis.saturating_add(at.saturating_sub(open.last_at));
        open.last_at = at;
    }
}

pub(crate) fn withheld(why: &str) -> ToolOutput {
    ToolOutput::error(format!("The call ran, but its result is withheld: {why}"))
}
