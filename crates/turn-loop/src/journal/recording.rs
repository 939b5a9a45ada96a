//! Reads a session's records without running anything.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
};

use serde::Deserialize;
use step_capture::World;
use turn_core::Usage;

use super::{
    Difference, Fork, Journal, JournalError, Rebuilder, Transcript, TurnSettings, TurnSummary,
    compare,
    lines::{End, Lines},
    timeline::timeline,
};
use crate::{
    Event, OpenApproval, journal,
    record::Record,
    state::{Outcome, Phase, State},
};

/// A session's records, for inspection. It needs no model, server, config or workspace.
///
/// Steps are counted from 1 through the whole session. A request for a summary is a Step too, and a
/// retry is not.
#[derive(Debug, Clone, Default)]
pub struct Recording(Vec<journal::Record>);

impl Recording {
    /// Creates a recording from the records of any store.
    pub fn new(records: Vec<journal::Record>) -> Self {
        Self(records)
    }

    /// Reads a [`FileJournal`](super::FileJournal)'s file, even while a session is writing to it.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be read, is damaged, or was written by a later release.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JournalError> {
        Self::open_start(path, usize::MAX)
    }

    /// Reads only the first `records` of a file. The first three include the first prompt.
    ///
    /// # Errors
    ///
    /// Fails as [`open`](Self::open) does.
    pub fn open_start(path: impl AsRef<Path>, records: usize) -> Result<Self, JournalError> {
        let path = path.as_ref();
        let file =
            File::open(path).map_err(|source| JournalError::Io { path: path.into(), source })?;
        Lines::new(BufReader::new(file), path).take(records).collect::<Result<_, _>>().map(Self)
    }

    /// Returns whether the last turn in a [`FileJournal`](super::FileJournal)'s file is paused or
    /// suspended, and can be continued. A turn that is running or was killed is not paused.
    ///
    /// This reads only the two ends of the file, unless it is a fork that ends with a pause.
    ///
    /// # Errors
    ///
    /// Fails as [`open`](Self::open) does, but notices damage only in the part that it reads.
    pub fn is_paused(path: impl AsRef<Path>) -> Result<bool, JournalError> {
        let path = path.as_ref();
        let ends_with_pause = ends_with_pause(path)
            .map_err(|source| JournalError::Io { path: path.into(), source })?;
        if !ends_with_pause {
            return Ok(false);
        }
        match Self::open_start(path, 1)?.iter().next() {
            // The pause may have been copied from the original, which alone can continue that turn.
            Some(Record::Session { fork: Some(_), .. }) => {
                Ok(Self::open(path)?.open_turn().is_some())
            }
            _ => Ok(true),
        }
    }

    /// Writes the records as a [`FileJournal`](super::FileJournal)'s file.
    ///
    /// # Errors
    ///
    /// Fails if `file` cannot be written.
    pub fn export(&self, mut file: impl io::Write) -> io::Result<()> {
        let (mut end, mut line) = (End::default(), Vec::new());
        for record in &self.0 {
            end = end.encode(record, &mut line)?;
            file.write_all(&line)?;
        }
        file.flush()
    }

    /// Returns the records, in order.
    pub fn records(&self) -> &[journal::Record] {
        &self.0
    }

    /// Returns the session's id, which is empty if there are no records.
    pub fn id(&self) -> &str {
        if let Some(Record::Session { id, .. }) = self.iter().next() { id } else { "" }
    }

    /// Returns the working directory that the session began in, if it had one.
    pub fn cwd(&self) -> Option<&str> {
        if let Record::Session { cwd, .. } = self.iter().next()? { cwd.as_deref() } else { None }
    }

    /// Returns the text of the session's first prompt.
    pub fn first_input(&self) -> Option<&str> {
        self.iter().find_map(|record| match record {
            Record::Input { text, .. } => Some(text.as_str()),
            _ => None,
        })
    }

    /// Returns what happened, turn by turn.
    pub fn timeline(&self) -> Vec<TurnSummary> {
        timeline(self.iter())
    }

    /// Returns the conversation as the user saw it.
    pub fn transcript(&self) -> Transcript {
        self.0.iter().collect()
    }

    /// Returns what the session has cost, with each request counted once. That includes the turns that
    /// an edit has replaced, and for a fork it includes those that were copied.
    pub fn usage(&self) -> Usage {
        self.iter().map(|record| record.innermost().usage()).sum()
    }

    /// Returns what the last turn is waiting for, if it was paused or killed.
    pub fn approvals(&self) -> Vec<OpenApproval> {
        State::from_iter(self.iter()).approvals()
    }

    /// Returns the settings of the last turn, if that turn can be continued.
    pub fn open_turn(&self) -> Option<Arc<TurnSettings>> {
        let state = State::from_iter(self.iter());
        if state.is_open() { state.turn.settings } else { None }
    }

    /// Returns the last event of the last turn, if that turn has ended.
    pub fn ending(&self) -> Option<Event> {
        let turn = State::from_iter(self.iter()).turn;
        let Phase::Ended(outcome) = turn.phase else { return None };
        Some(match outcome {
            Outcome::Answer(answer) => Event::TurnCompleted { answer, usage: turn.usage },
            Outcome::Cancelled => Event::TurnCancelled { usage: turn.usage },
            Outcome::Failed(error) => Event::TurnFailed { error, usage: turn.usage },
        })
    }

    /// Returns the session of each agent that ran as a tool, with the id of its call.
    pub fn children(&self) -> Vec<(String, Self)> {
        let mut children: Vec<(String, Self)> = Vec::new();
        let mut index_by_call = HashMap::new();
        for record in self.iter() {
            let Record::Child { id, record } = record else { continue };
            // After a compaction, a call may have the id of an earlier one.
            if let Record::Session { .. } = **record {
                index_by_call.insert(id, children.len());
                children.push((id.clone(), Self::default()));
            }
            if let Some(&index) = index_by_call.get(id) {
                let (_, Self(records)) = &mut children[index];
                records.push(journal::Record(Record::clone(record)));
            }
        }
        children
    }

    /// Copies the first `turns`, or all, into an empty `journal`, as a new session with this `id`.
    ///
    /// Build a session on that journal to carry on from there. The fork shares the provider's cache
    /// with the original. It cannot continue an unfinished turn, so no approved call runs in both.
    ///
    /// # Errors
    ///
    /// Fails if there are fewer turns, or if `journal` is not empty or cannot be written.
    pub async fn fork(
        &self,
        turns: Option<usize>,
        id: impl Into<String>,
        mut journal: impl Journal,
    ) -> Result<(), JournalError> {
        let mut parts = self.0.chunk_by(|_, next| !matches!(next.0, Record::Turn { .. }));
        let mut start = parts.next().unwrap_or_default().to_vec();
        let all = parts.clone().count();
        let turns = turns.unwrap_or(all);
        if turns > all {
            return Err(JournalError::NoSuchTurn { turn: turns, turns: all });
        }
        if journal.load_lazily().await?.read().next().is_some() {
            return Err(JournalError::NotEmpty);
        }
        if let Some(journal::Record(Record::Session { id: own_id, fork, .. })) = start.first_mut() {
            let original = std::mem::replace(own_id, id.into());
            let origin = fork.take().map_or(original, |fork| fork.origin);
            *fork = Some(Fork { origin, turns: turns as u64 });
        }
        for record in start.iter().chain(parts.take(turns).flatten()) {
            journal.append(record).await?;
        }
        journal.sync().await
    }

    /// Returns the exact bytes that were sent for a Step.
    ///
    /// # Errors
    ///
    /// Fails if there is no such Step, or if a request up to it does not match its recorded digest.
    pub fn request(&self, step: u64) -> Result<Vec<u8>, JournalError> {
        Ok(rebuild(self.up_to(step)?)?.to_vec())
    }

    /// Rebuilds every request, including those of the [children](Self::children), and returns how many
    /// there are.
    ///
    /// # Errors
    ///
    /// Fails if a request does not match its recorded digest.
    pub fn verify(&self) -> Result<usize, JournalError> {
        rebuild(self.iter())?;
        let mut count = self.step_count();
        for (_, child) in self.children() {
            count += child.verify()?;
        }
        Ok(count)
    }

    /// Returns the sections and tools of a Step.
    ///
    /// # Errors
    ///
    /// Fails if there is no such Step.
    pub fn world(&self, step: u64) -> Result<World, JournalError> {
        Ok(State::from_iter(self.up_to(step)?).last_step.world.to_world())
    }

    /// Returns how the sections and tools of Step `to` differ from those of Step `from`.
    ///
    /// # Errors
    ///
    /// Fails if either Step does not exist.
    pub fn diff(&self, from: u64, to: u64) -> Result<Vec<Difference>, JournalError> {
        Ok(compare::worlds(&self.world(from)?, &self.world(to)?))
    }

    /// Returns the [`diff`](Self::diff) of each Step from the one before, by Step number. Everything in
    /// the first Step is new, and a Step without differences has no entry.
    pub fn diffs(&self) -> BTreeMap<u64, Vec<Difference>> {
        let (mut state, mut diffs) = (State::default(), BTreeMap::new());
        let mut previous = state.last_step.world.clone();
        for record in self.iter() {
            state.apply(record);
            // Most Steps change nothing, and then still share the world with the previous one.
            if let Record::Step(step) = record
                && !Arc::ptr_eq(&previous, &state.last_step.world)
            {
                let differences =
                    compare::worlds(&previous.to_world(), &state.last_step.world.to_world());
                if !differences.is_empty() {
                    diffs.insert(step.number, differences);
                }
                previous = state.last_step.world.clone();
            }
        }
        diffs
    }

    pub(crate) fn into_records(self) -> impl Iterator<Item = Record> {
        self.0.into_iter().map(|record| record.0)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Record> {
        self.0.iter().map(|record| &record.0)
    }

    fn step_count(&self) -> usize {
        self.iter().filter(|record| matches!(record, Record::Step(_))).count()
    }

    /// Returns the records up to and including that of a Step.
    fn up_to(&self, step: u64) -> Result<impl Iterator<Item = &Record>, JournalError> {
        let is_that_step =
            |record: &Record| matches!(record, Record::Step(it) if it.number == step);
        match self.iter().position(is_that_step) {
            Some(index) => Ok(self.iter().take(index + 1)),
            None => Err(JournalError::NoSuchStep { step, steps: self.step_count() }),
        }
    }
}

/// Returns whether the last complete line of the file is a `Paused` record.
fn ends_with_pause(path: &Path) -> io::Result<bool> {
    /// A `Paused` record is far shorter than this, so a longer line is some other record.
    const TAIL_BYTES: u64 = 64 * 1024;

    #[derive(Deserialize)]
    struct Line {
        record: Record,
    }

    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;

    // The piece after the last newline is empty, or is a line that a crash has torn.
    let last_line = tail.rsplit(|&byte| byte == b'\n').nth(1).unwrap_or_default();
    Ok(matches!(serde_json::from_slice(last_line), Ok(Line { record: Record::Paused { .. } })))
}

fn rebuild<'a>(records: impl Iterator<Item = &'a Record>) -> Result<Rebuilder, JournalError> {
    let (mut state, mut requests) = (State::default(), Rebuilder::default());
    for record in records {
        state.apply(record);
        requests.follow(record, &state)?;
    }
    Ok(requests)
}
