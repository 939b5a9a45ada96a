//! Keeps a store in step with the snapshot, and assigns changes to the turns whose calls are running.

use std::io;

use turn_core::TurnKey;

use super::{baseline::Baseline, history::Record, store::LockedStore};
use crate::watcher::{Change, Snapshot, Update};

/// A process's connection to a store. All contents in its snapshot are in the store.
#[derive(Debug)]
pub(crate) struct Recorder {
    baseline: Baseline,
}

/// Brings a snapshot up to date, and keeps the contents that it reads.
type UpdateAll<'a> = dyn FnMut(&mut Snapshot, &mut LockedStore) -> io::Result<Vec<Update>> + 'a;

impl Recorder {
    /// Starts recording, and returns a current snapshot.
    ///
    /// This continues from the baseline of a process that has ended, so only files that have changed
    /// since are read. If that process was killed during a call, those changes count as the call's.
    pub(crate) fn start(
        store: &mut LockedStore,
        max_bytes: u64,
        update_all: &mut UpdateAll<'_>,
    ) -> io::Result<(Self, Snapshot)> {
        let mut abandoned = Baseline::abandoned(store)?;
        let own = abandoned.pop().map_or_else(|| Baseline::create(store), Ok)?;
        for other in abandoned {
            if other.running_turns()?.is_empty() {
                other.delete();
            } else {
                Self::take_over(other, store, max_bytes, update_all)?.0.baseline.delete();
            }
        }
        Self::take_over(own, store, max_bytes, update_all)
    }

    fn take_over(
        mut baseline: Baseline,
        store: &mut LockedStore,
        max_bytes: u64,
        update_all: &mut UpdateAll<'_>,
    ) -> io::Result<(Self, Snapshot)> {
        let mut snapshot = Snapshot::new(max_bytes);
        baseline.load(&mut snapshot)?;
        let interrupted = baseline.running_turns()?;
        let updates = update_all(&mut snapshot, store)?;
        let mut recorder = Self { baseline };
        recorder.record(store, &snapshot, &updates, &interrupted)?;
        recorder.set_running_turns([])?;
        Ok((recorder, snapshot))
    }

    /// Stores the `updates` that led to `snapshot`, as the work of each of these `turns`.
    pub(crate) fn record<'a>(
        &mut self,
        store: &mut LockedStore,
        snapshot: &Snapshot,
        updates: &[Update],
        turns: impl IntoIterator<Item = &'a TurnKey>,
    ) -> io::Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        for turn in turns {
            let changes: Vec<Change> =
                updates.iter().filter_map(|update| update.change.clone()).collect();
            if !changes.is_empty() {
                store.record(turn, &Record::Changed(changes))?;
            }
        }
        self.baseline.save(store, snapshot, updates)
    }

    /// Notes which turns get the changes that are found after this process is killed.
    pub(crate) fn set_running_turns<'a>(
        &self,
        turns: impl IntoIterator<Item = &'a TurnKey>,
    ) -> io::Result<()> {
        self.baseline.set_running_turns(turns)
    }

    /// Returns whether someone has deleted the store, so that recording must start again.
    pub(crate) fn has_lost_its_store(&self) -> bool {
        self.baseline.is_deleted()
    }
}
