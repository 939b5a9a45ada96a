//! Stores a process's snapshot, so that the changes of a call can be found even after `kill -9`.
//!
//! A baseline is two files. `NAME.jsonl` lists the snapshot's entries, and a later line for a path
//! replaces an earlier one. `NAME.calls` lists the turns that have a call running, and is locked for
//! as long as its process lives.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use turn_core::TurnKey;

use super::store::{LockedStore, Store, list, open_private, read_lines, replace_file, to_lines};
use crate::watcher::{Entry, Snapshot, StoredPath, Update};

/// A baseline that this process has locked.
#[derive(Debug)]
pub(super) struct Baseline {
    calls_path: PathBuf,
    calls_file: File,
    line_count: usize,
}

impl Baseline {
    pub(super) fn create(store: &LockedStore) -> io::Result<Self> {
        let name = format!("baselines/{:016x}.calls", fastrand::u64(..));
        Self::lock(store.store.folder.join(name))
    }

    /// Locks and returns the baselines whose processes have ended.
    pub(super) fn abandoned(store: &LockedStore) -> io::Result<Vec<Self>> {
        Ok(calls_files(&store.store)?.filter_map(|path| Self::lock(path).ok()).collect())
    }

    fn lock(calls_path: PathBuf) -> io::Result<Self> {
        let calls_file = open_private(&calls_path, File::options().write(true))?;
        calls_file.try_lock()?;
        Ok(Self { calls_path, calls_file, line_count: 0 })
    }

    /// Returns whether someone has deleted the store.
    pub(super) fn is_deleted(&self) -> bool {
        self.calls_file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    pub(super) fn running_turns(&self) -> io::Result<Vec<TurnKey>> {
        read_lines(&self.calls_path)
    }

    pub(super) fn set_running_turns<'a>(
        &self,
        turns: impl IntoIterator<Item = &'a TurnKey>,
    ) -> io::Result<()> {
        // Blanks overwrite the earlier text, because truncating a file to nothing makes some file
        // systems flush it.
        let mut text = to_lines(turns)?;
        let old_length = self.calls_file.metadata()?.len() as usize;
        text.resize(text.len().max(old_length), b' ');
        self.calls_file.write_all_at(&text, 0)
    }

    pub(super) fn load(&mut self, snapshot: &mut Snapshot) -> io::Result<()> {
        self.line_count = load(&self.calls_path, snapshot)?;
        Ok(())
    }

    /// Stores the `updates` that led to `snapshot`, and drops outdated lines once they are the majority.
    pub(super) fn save(
        &mut self,
        store: &mut LockedStore,
        snapshot: &Snapshot,
        updates: &[Update],
    ) -> io::Result<()> {
        let path = entries_path(&self.calls_path);
        self.line_count += updates.len();
        if self.line_count <= 2 * snapshot.len() + 1000 {
            return store.append(&path, updates.iter().map(|update| (&update.path, &update.entry)));
        }
        self.line_count = snapshot.len();
        let entries = snapshot.entries().map(|(path, entry)| (StoredPath(path), entry));
        replace_file(&path, &to_lines(entries)?)
    }

    pub(super) fn delete(self) {
        let _ = fs::remove_file(entries_path(&self.calls_path));
        let _ = fs::remove_file(&self.calls_path);
    }
}

impl Drop for Baseline {
    fn drop(&mut self) {
        // A child process that is just starting has a copy of the descriptor, and would keep the lock.
        let _ = self.calls_file.unlock();
    }
}

impl Store {
    /// Returns whether any process has a call running, or was killed during one.
    pub(crate) fn has_unfinished_calls(&self) -> bool {
        self.running_turns().is_ok_and(|turns| !turns.is_empty())
    }

    pub(super) fn running_turns(&self) -> io::Result<Vec<TurnKey>> {
        let lists = calls_files(self)?.map(|path| read_lines(&path));
        Ok(lists.collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// Returns whether a living process has a baseline here.
    pub(super) fn is_in_use(&self) -> bool {
        let is_locked = |path| File::open(path).is_ok_and(|file| file.try_lock().is_err());
        calls_files(self).is_ok_and(|mut paths| paths.any(is_locked))
    }

    /// Returns the snapshots of all processes.
    pub(super) fn snapshots(&self) -> io::Result<Vec<Snapshot>> {
        let read = |path: PathBuf| {
            let mut snapshot = Snapshot::new(0);
            load(&path, &mut snapshot).map(|_| snapshot)
        };
        calls_files(self)?.map(read).collect()
    }
}

/// Fills `snapshot` from a baseline, and returns the number of lines read.
fn load(calls_path: &Path, snapshot: &mut Snapshot) -> io::Result<usize> {
    let lines: Vec<(StoredPath, Option<Entry>)> = read_lines(&entries_path(calls_path))?;
    let count = lines.len();
    for (path, entry) in lines {
        snapshot.set(&path.0, entry);
    }
    Ok(count)
}

fn entries_path(calls_path: &Path) -> PathBuf {
    calls_path.with_extension("jsonl")
}

fn calls_files(store: &Store) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    let paths = list(&store.folder.join("baselines"))?.into_iter();
    Ok(paths.filter(|path| path.extension().is_some_and(|extension| extension == "calls")))
}
