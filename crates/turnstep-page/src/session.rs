//! A recording as the tree that the page shows: its timeline, and what only its records have.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::take,
    vec,
};

use turnstep::{
    Part,
    journal::{
        CallSummary, Difference, HookPoint, Record, RecordView, Recording, StepSummary, TurnSummary,
    },
};

use crate::note::{Note, Tone};

pub(crate) struct Session {
    pub(crate) id: String,
    /// Where it came from.
    pub(crate) notes: Vec<Note>,
    pub(crate) turns: Vec<Turn>,
}

pub(crate) struct Turn {
    pub(crate) number: usize,
    /// Its Steps have moved to `steps`.
    pub(crate) summary: TurnSummary,
    /// What happened before its first Step.
    pub(crate) notes: Vec<Note>,
    pub(crate) steps: Vec<Step>,
}

pub(crate) struct Step {
    /// Its calls have moved to `calls`.
    pub(crate) summary: StepSummary,
    pub(crate) differences: Vec<Difference>,
    pub(crate) reasoning: Vec<String>,
    pub(crate) calls: Vec<Call>,
    /// What happened between its reply and the next Step.
    pub(crate) notes: Vec<Note>,
}

pub(crate) struct Call {
    /// The calls of its script have moved to `script_calls`.
    pub(crate) summary: CallSummary,
    pub(crate) notes: Vec<Note>,
    pub(crate) agent: Option<Session>,
    pub(crate) script_calls: Vec<Call>,
}

impl Call {
    /// Takes this call's share of a Step's notes and agents, which are keyed by the ids of their calls.
    fn new(
        mut summary: CallSummary,
        notes: &mut HashMap<&str, Vec<Note>>,
        agents: &mut HashMap<String, Recording>,
    ) -> Self {
        let script_calls = take(&mut summary.script_calls).into_iter();
        Self {
            script_calls: script_calls.map(|call| Self::new(call, notes, agents)).collect(),
            notes: notes.remove(&*summary.call.id).unwrap_or_default(),
            agent: agents.remove(&summary.call.id).as_ref().map(Session::of),
            summary,
        }
    }

    /// Returns this call, followed by those of its script.
    pub(crate) fn with_script_calls(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.script_calls)
    }
}

impl Session {
    pub(crate) fn of(recording: &Recording) -> Self {
        let mut reader =
            Reader { diffs: recording.diffs(), children: recording.children().into_iter() };
        let (start, turns) =
            split(recording.records(), |it| matches!(it.view(), RecordView::TurnStarted { .. }));
        let turns = recording.timeline().into_iter().zip(turns).zip(1..);
        Self {
            id: recording.id().to_owned(),
            notes: start.iter().flat_map(Note::all_in).collect(),
            turns: turns.map(|((it, records), number)| reader.turn(number, it, records)).collect(),
        }
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.turns.iter().flat_map(|turn| &turn.steps)
    }
}

/// Holds what each Step takes its own part of, in order.
struct Reader {
    diffs: BTreeMap<u64, Vec<Difference>>,
    children: vec::IntoIter<(String, Recording)>,
}

impl Reader {
    fn turn(&mut self, number: usize, mut summary: TurnSummary, records: &[Record]) -> Turn {
        let sent = summary.steps.iter().flat_map(|step| &step.input);
        let shown: HashSet<_> = sent.chain(&summary.handed_back).cloned().collect();
        let notes_in = |record: &Record| {
            let mut notes = Note::all_in(record);
            if let RecordView::Input { text, .. } = record.view()
                && !shown.contains(text)
            {
                notes.push(Note::new(Tone::Warn, "Input that this Turn did not send", text));
            }
            notes
        };
        let (start, steps) =
            split(records, |it| matches!(it.view(), RecordView::StepStarted { .. }));
        let steps = take(&mut summary.steps).into_iter().zip(steps);
        let steps = steps.map(|(step, records)| self.step(step, records, notes_in)).collect();
        Turn { number, summary, notes: start.iter().flat_map(notes_in).collect(), steps }
    }

    fn step(
        &mut self,
        mut summary: StepSummary,
        records: &[Record],
        notes_in: impl Fn(&Record) -> Vec<Note>,
    ) -> Step {
        let (mut notes, mut reasoning) = (Vec::new(), Vec::new());
        let (mut of_calls, mut agents) = (HashMap::new(), HashMap::new());
        for record in records {
            let place = call_of(record).map_or(&mut notes, |id| of_calls.entry(id).or_default());
            place.extend(notes_in(record));
            match record.view() {
                // The first record inside a call is the start of its agent's session.
                RecordView::Child { id, .. } if !agents.contains_key(id) => {
                    agents.extend(self.children.next());
                }
                RecordView::Replied { reply, .. } => {
                    reasoning.extend(reply.parts.iter().filter_map(thought));
                }
                _ => {}
            }
        }
        // A continued turn shows its open calls to the hooks again.
        of_calls.values_mut().for_each(Vec::dedup);
        let calls = take(&mut summary.calls).into_iter();
        let calls = calls.map(|call| Call::new(call, &mut of_calls, &mut agents)).collect();
        let differences = self.diffs.remove(&summary.number).unwrap_or_default();
        Step { summary, differences, reasoning, calls, notes }
    }
}

/// The records before the first that `begins`, and then a run for each that does.
fn split(
    records: &[Record],
    begins: fn(&Record) -> bool,
) -> (&[Record], impl Iterator<Item = &[Record]>) {
    let (start, rest) = records.split_at(records.iter().position(begins).unwrap_or(records.len()));
    (start, rest.chunk_by(move |_, next| !begins(next)))
}

/// The id of the call that a record's notes belong to.
fn call_of(record: &Record) -> Option<&str> {
    match record.view() {
        RecordView::Ruled(it) if matches!(it.on, HookPoint::Call | HookPoint::Result) => {
            Some(&it.id)
        }
        RecordView::CallFinished { result, .. } => Some(&result.call_id),
        _ => None,
    }
}

fn thought(part: &Part) -> Option<String> {
    match part {
        Part::Reasoning { text, .. } if !text.is_empty() => Some(text.clone()),
        _ => None,
    }
}
