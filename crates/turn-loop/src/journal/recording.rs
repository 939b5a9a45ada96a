use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufReader},
    path::Path,
    sync::Arc,
};

use step_capture::World;

use super::{
    Difference, Fork, Journal, JournalError, Rebuilder, Record, StepRecord, Terms, TurnSummary,
    compare,
    lines::{End, Lines},
};
use crate::{Event, OpenApproval, TurnError, state::State};

/// A session's records, to look into. It needs no model, server, config or workspace.
///
/// Steps are counted from 1 through the whole session. A request for a summary is a Step too, and
/// a retry is not.
#[derive(Debug, Clone, Default)]
pub struct Recording(Vec<Record>);

impl Recording {
    /// The recording that these records make.
    pub fn new(records: Vec<Record>) -> Self {
        Self(records)
    }

    /// Reads a [`FileJournal`](super::FileJournal)'s file, even while a session writes to it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JournalError> {
        Self::open_start(path, usize::MAX)
    }

    /// Reads only the first `records` of a file. Three hold the first input.
    pub fn open_start(path: impl AsRef<Path>, records: usize) -> Result<Self, JournalError> {
        let path = path.as_ref();
        let file =
            File::open(path).map_err(|source| JournalError::Io { path: path.into(), source })?;
        Lines::new(BufReader::new(file), path).take(records).collect::<Result<_, _>>().map(Self)
    }

    /// Writes it as a [`FileJournal`](super::FileJournal)'s file, whatever store it came from.
    pub fn export(&self, mut file: impl io::Write) -> io::Result<()> {
        let (mut end, mut line) = (End::default(), Vec::new());
        for record in &self.0 {
            end = end.encode(record, &mut line)?;
            file.write_all(&line)?;
        }
        file.flush()
    }

    /// The records, in order.
    pub fn records(&self) -> &[Record] {
        &self.0
    }

    /// The session's id. It is empty if there are no records.
    pub fn id(&self) -> &str {
        match self.0.first() {
            Some(Record::Session { id, .. }) => id,
            _ => "",
        }
    }

    /// What happened, turn by turn.
    pub fn timeline(&self) -> Vec<TurnSummary> {
        let (mut state, mut turns) = (State::default(), Vec::new());
        for records in self.0.chunk_by(|_, next| !matches!(next, Record::Turn { .. })) {
            let mut steps = Vec::new();
            for records in records.chunk_by(|_, next| !matches!(next, Record::Step(_))) {
                records.iter().for_each(|record| state.apply(record));
                steps.extend(state.step.clone());
            }
            turns.extend(state.turn.clone().map(|turn| TurnSummary { steps, ..turn }));
        }
        turns.last_mut().into_iter().for_each(|turn| turn.approvals = state.approvals());
        turns
    }

    /// What the last turn waits for, if it was paused or killed.
    pub fn approvals(&self) -> Vec<OpenApproval> {
        State::from_iter(&self.0).approvals()
    }

    /// What the last turn began with, if it can be continued.
    pub fn terms(&self) -> Option<Arc<Terms>> {
        State::from_iter(&self.0).open_terms().cloned()
    }

    /// The last event of the last turn, if that has ended.
    pub fn ending(&self) -> Option<Event> {
        let state = State::from_iter(&self.0);
        let usage = state.usage();
        Some(match state.outcome()? {
            Ok(answer) => Event::TurnCompleted { answer, usage },
            Err(error) if error == TurnError::Cancelled.to_string() => {
                Event::TurnCancelled { usage }
            }
            Err(error) => Event::TurnFailed { error, usage },
        })
    }

    /// The session of each agent that ran as a tool, with the id of its call.
    pub fn children(&self) -> Vec<(String, Self)> {
        let (mut children, mut places) = (Vec::<(String, Self)>::new(), HashMap::new());
        for record in &self.0 {
            let Record::Child { id, record } = record else { continue };
            // After a compaction, a call may have an earlier one's id.
            if matches!(**record, Record::Session { .. }) {
                places.insert(id, children.len());
                children.push((id.clone(), Self::default()));
            }
            places.get(id).into_iter().for_each(|&it| children[it].1.0.push(Record::clone(record)));
        }
        children
    }

    /// Writes the first `turns`, or all, into an empty `journal`, as a new session with this `id`.
    /// Build a session on that journal to go on from there. It shares the provider's cache with the
    /// original, but cannot continue an unfinished turn of it, so no approved call runs in both.
    pub async fn fork(
        &self,
        turns: Option<usize>,
        id: impl Into<String>,
        mut journal: impl Journal,
    ) -> Result<(), JournalError> {
        let mut parts = self.0.chunk_by(|_, next| !matches!(next, Record::Turn { .. }));
        let mut start = parts.next().unwrap_or_default().to_vec();
        let all = parts.clone().count();
        let turns = turns.unwrap_or(all);
        if turns > all {
            return Err(JournalError::NoSuchTurn { turn: turns, turns: all });
        } else if journal.load_lazily().await?.read().next().is_some() {
            return Err(JournalError::NotEmpty);
        }
        if let Some(Record::Session { id: own, fork, .. }) = start.first_mut() {
            let original = std::mem::replace(own, id.into());
            let origin = fork.take().map_or(original, |it| it.origin);
            *fork = Some(Fork { origin, turns: turns as u64 });
        }
        for record in start.iter().chain(parts.take(turns).flatten()) {
            journal.append(record).await?;
        }
        journal.sync().await
    }

    /// The exact bytes that were sent for a Step, checked against the digest taken then.
    pub fn request(&self, step: u64) -> Result<Vec<u8>, JournalError> {
        Ok(rebuild(self.up_to(step)?)?.to_vec())
    }

    /// Rebuilds every request and checks it against its digest, those of its [children](Self::children)
    /// too. Gives how many there are.
    pub fn verify(&self) -> Result<usize, JournalError> {
        rebuild(&self.0)?;
        let of_children: Result<usize, _> = self.children().iter().map(|it| it.1.verify()).sum();
        Ok(steps(&self.0).count() + of_children?)
    }

    /// The sections and tools of a Step.
    pub fn world(&self, step: u64) -> Result<World, JournalError> {
        Ok(State::from_iter(self.up_to(step)?).told.world())
    }

    /// How the sections and tools of Step `to` differ from those of Step `from`.
    pub fn diff(&self, from: u64, to: u64) -> Result<Vec<Difference>, JournalError> {
        Ok(compare::worlds(&self.world(from)?, &self.world(to)?))
    }

    /// The [`diff`](Self::diff) of each Step from the one before, by its number, in one pass. All of
    /// the first Step is new, and a Step that does not differ has no entry.
    pub fn diffs(&self) -> BTreeMap<u64, Vec<Difference>> {
        let (mut state, mut diffs) = (State::default(), BTreeMap::new());
        let (mut last, mut may_differ) = (World::default(), false);
        for record in &self.0 {
            state.apply(record);
            may_differ |= compare::may_change_the_world(record);
            if let Record::Step(step) = record
                && std::mem::take(&mut may_differ)
            {
                let before = std::mem::replace(&mut last, state.told.world());
                let differences = compare::worlds(&before, &last);
                diffs.extend((!differences.is_empty()).then_some((step.number, differences)));
            }
        }
        diffs
    }

    pub(crate) fn into_records(self) -> Vec<Record> {
        self.0
    }

    fn up_to(&self, step: u64) -> Result<&[Record], JournalError> {
        match self.0.iter().position(|it| matches!(it, Record::Step(it) if it.number == step)) {
            Some(last) => Ok(&self.0[..=last]),
            None => Err(JournalError::NoSuchStep { step, steps: steps(&self.0).count() }),
        }
    }
}

fn rebuild(records: &[Record]) -> Result<Rebuilder, JournalError> {
    let (mut state, mut requests) = (State::default(), Rebuilder::default());
    for record in records {
        state.apply(record);
        requests.follow(record, &state)?;
    }
    Ok(requests)
}

fn steps(records: &[Record]) -> impl Iterator<Item = &StepRecord> {
    records.iter().filter_map(|it| if let Record::Step(step) = it { Some(&**step) } else { None })
}
