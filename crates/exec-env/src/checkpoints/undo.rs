//! Chooses the turn to show, undo or redo, and reports the outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use turn_core::{FileChange, TurnKey};

use super::{
    copies::Copies,
    history::{NetChanges, Record, TurnHistory},
    report::{Restored, SkipReason, SkippedFile, UndoError},
    restore::{has_version, restore},
    store::{LockedStore, Store},
};
use crate::{
    failure::list_names,
    watcher::{Change, StoredPath},
};

/// How many files a notice for the model names.
const MAX_NAMED: usize = 20;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Direction {
    Undo,
    Redo,
}

impl Store {
    /// Returns the number and changes of the session's newest turn that has changes left to undo.
    pub(crate) fn last_changes(
        &self,
        session: &str,
    ) -> Result<Option<(u64, NetChanges)>, UndoError> {
        if !self.folder.exists() {
            return Ok(None);
        }
        let read = || TurnHistory::read_all(&self.lock()?.store, session);
        let turns = read().map_err(|source| self.error(source))?;
        Ok(last_changes(&turns).map(|(turn, changes)| (turn.number, changes)))
    }

    /// Undoes that turn, or takes back the last undo. Returns `None` if there is nothing to do.
    pub(crate) fn restore(
        &self,
        workspace: &Path,
        session: &str,
        direction: Direction,
    ) -> Result<Option<Restored>, UndoError> {
        if !workspace.is_dir() {
            return Err(UndoError::NoWorkspace(workspace.to_owned()));
        }
        if !self.folder.exists() {
            return Ok(None);
        }
        let failed = |source| self.error(source);
        let mut store = self.lock().map_err(failed)?;
        if self.running_turns().map_err(failed)?.iter().any(|turn| turn.session == session) {
            return Err(UndoError::CallRunning);
        }
        store.restore(workspace, session, direction).map_err(failed)
    }

    pub(crate) fn error(&self, source: io::Error) -> UndoError {
        UndoError::Store { path: self.folder.clone(), source }
    }
}

impl LockedStore {
    fn restore(
        &mut self,
        workspace: &Path,
        session: &str,
        direction: Direction,
    ) -> io::Result<Option<Restored>> {
        let turns = TurnHistory::read_all(&self.store, session)?;
        let undos = turns.iter().filter_map(|turn| Some((turn, turn.undos.last()?)));
        let last_undo = undos.max_by_key(|(_, undo)| undo.order);
        let chosen = match direction {
            Direction::Undo => last_changes(&turns),
            Direction::Redo => {
                last_undo.map(|(turn, undo)| (turn, undo.changes.iter().cloned().collect()))
            }
        };
        let Some((turn, to_revert)) = chosen else { return Ok(None) };
        let key = TurnKey { session: session.to_owned(), number: turn.number };
        let copies = Copies::new(&self.store, &key);

        let intermediate_versions = match direction {
            Direction::Undo => copies.write_intermediate(turn)?,
            Direction::Redo => None,
        };
        let already_done = already_reverted(workspace, &to_revert);
        let (applied, skipped) = self.revert(workspace, to_revert, &copies)?;
        let files: BTreeMap<_, _> = (applied.iter())
            .filter(|change| !already_done.contains(&change.path.0))
            .filter_map(|change| Some((change.path.0.clone(), change.to_file_change()?)))
            .collect();
        let record = match direction {
            Direction::Undo => {
                let order = last_undo.map_or(0, |(_, undo)| undo.order + 1);
                // A file gets one more try. A lasting failure must not block the turns before.
                let is_retry = turn.undos.last().is_some_and(|undo| undo.has_failures);
                let failed =
                    skipped.iter().filter(|file| matches!(file.reason, SkipReason::Failed(_)));
                let failed = failed.filter(|_| !is_retry).map(|file| StoredPath(file.path.clone()));
                Record::Undone { order, changes: applied, failed: failed.collect() }
            }
            Direction::Redo => Record::Redone,
        };
        self.record(&key, &record)?;
        if !files.is_empty() {
            self.add_notice(session, notice(&files, turn.number, direction))?;
        }
        Ok(Some(Restored { turn: turn.number, files, skipped, intermediate_versions }))
    }

    /// Reverts the last change to each path. Returns the changes that this made, and the files that
    /// are not back at their first version.
    fn revert(
        &self,
        workspace: &Path,
        NetChanges(paths): NetChanges,
        copies: &Copies,
    ) -> io::Result<(Vec<Change>, Vec<SkippedFile>)> {
        let last = paths.values().filter_map(|changes| changes.last());
        let mut reversed: Vec<Change> = last.cloned().map(Change::reversed).collect();
        let mut failures = restore(workspace, &self.objects, &reversed);
        reversed.retain(|change| !failures.contains_key(&change.path.0));

        let mut skipped = Vec::new();
        for (path, changes) in &paths {
            let (reason, not_reverted) = match failures.remove(path) {
                Some(reason) => (reason, &changes[..]),
                None => (SkipReason::ChangedBetweenCalls, &changes[..changes.len() - 1]),
            };
            // A folder that stays because it has other files in it is not worth a mention.
            for change in not_reverted.iter().filter(|change| change.affects_a_file()) {
                let copy = copies.write_replaced(change)?;
                skipped.push(SkippedFile { path: path.clone(), reason: reason.clone(), copy });
            }
        }
        Ok((reversed, skipped))
    }
}

/// Returns the paths that already have the version which reverting would give them.
fn already_reverted(workspace: &Path, NetChanges(paths): &NetChanges) -> BTreeSet<PathBuf> {
    let last = paths.values().filter_map(|changes| changes.last());
    let done = last.filter(|change| has_version(&workspace.join(&change.path.0), &change.before));
    done.map(|change| change.path.0.clone()).collect()
}

fn last_changes(turns: &[TurnHistory]) -> Option<(&TurnHistory, NetChanges)> {
    let mut newest_first = turns.iter().rev().map(|turn| (turn, turn.net_changes()));
    // Even if a turn's changes cancel out, undoing it gives the user the versions in between.
    newest_first.find(|(turn, changes)| !changes.0.is_empty() || turn.overwrites().next().is_some())
}

fn notice(files: &BTreeMap<PathBuf, FileChange>, turn: u64, direction: Direction) -> String {
    let names = list_names(files.keys().map(|path| format!("{path:?}")).collect(), MAX_NAMED);
    let action = match direction {
        Direction::Undo => "undid",
        Direction::Redo => "brought back",
    };
    format!("The user {action} the changes that you made in turn {turn} to {names}.")
}
