//! What each turn changed, and whether that has been undone.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use turn_core::TurnKey;

use super::store::{LockedStore, Store, list, read_lines, replace_file, to_lines};
use crate::watcher::{Change, StoredPath, Version};

/// How many of the latest undos and redos the model is told about.
const MAX_NOTICES: usize = 4;

/// One line of a turn's file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    /// These changes happened while a call was running.
    Changed(Vec<Change>),
    /// The user undid the turn, which made these changes. `order` sorts a session's undos.
    Undone {
        order: u64,
        changes: Vec<Change>,
        /// The paths that could not be written. The next undo tries them again.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        failed: BTreeSet<StoredPath>,
    },
    /// The user took back the turn's last undo.
    Redone,
}

/// The state that a turn's records add up to.
#[derive(Debug, Default)]
pub(super) struct TurnHistory {
    pub(super) number: u64,
    /// The changes that have not been undone.
    changes: Vec<Change>,
    /// The undos that have not been taken back. There can be several if the turn was paused.
    pub(super) undos: Vec<Undo>,
}

#[derive(Debug)]
pub(super) struct Undo {
    pub(super) order: u64,
    /// What the undo did to the files.
    pub(super) changes: Vec<Change>,
    /// The turn's changes that it dealt with.
    undone: Vec<Change>,
    pub(super) has_failures: bool,
}

impl TurnHistory {
    /// Reads all turns of a session, oldest first.
    pub(super) fn read_all(store: &Store, session: &str) -> io::Result<Vec<Self>> {
        let mut turns = Vec::new();
        for path in list(&store.session_folder(session))? {
            let stem = path.file_stem().and_then(|stem| stem.to_str());
            let Some(number) = stem.and_then(|stem| stem.parse().ok()) else { continue };
            let mut turn = Self { number, ..Self::default() };
            for record in read_lines(&path)? {
                turn.apply(record);
            }
            turns.push(turn);
        }
        turns.sort_by_key(|turn| turn.number);
        Ok(turns)
    }

    pub(super) fn net_changes(&self) -> NetChanges {
        self.changes.iter().cloned().collect()
    }

    /// Returns the changes that replaced a file which an earlier call of this turn had left.
    pub(super) fn overwrites(&self) -> impl Iterator<Item = (usize, &Change)> {
        let mut latest = HashMap::new();
        self.changes.iter().enumerate().filter(move |(_, change)| {
            latest.insert(&change.path.0, &change.after) == Some(&change.before)
                && matches!(change.before, Some(Version::File { .. }))
        })
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Changed(changes) => self.changes.extend(changes),
            Record::Undone { order, changes, failed } => {
                let undone =
                    self.changes.extract_if(.., |change| !failed.contains(&change.path)).collect();
                self.undos.push(Undo { order, changes, undone, has_failures: !failed.is_empty() });
            }
            Record::Redone => {
                let undone = self.undos.pop().map(|undo| undo.undone).unwrap_or_default();
                self.changes.splice(..0, undone);
            }
        }
    }
}

/// A series of changes, merged for each path.
///
/// A path has more than one change only if the user changed it between two calls.
#[derive(Debug, Default)]
pub(crate) struct NetChanges(pub(super) BTreeMap<PathBuf, Vec<Change>>);

impl NetChanges {
    /// Returns the changes to files and links, sorted by path.
    pub(crate) fn of_files(&self) -> impl Iterator<Item = &Change> {
        self.0.values().flatten().filter(|change| change.affects_a_file())
    }
}

impl FromIterator<Change> for NetChanges {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut paths = BTreeMap::<PathBuf, Vec<Change>>::new();
        for mut change in changes {
            let earlier = paths.entry(change.path.0.clone()).or_default();
            // Two changes start from the same version if one was recorded again after a crash.
            let continues =
                |last: &mut Change| last.after == change.before || last.before == change.before;
            if let Some(last) = earlier.pop_if(continues) {
                change.before = last.before;
            }
            if change.before != change.after {
                earlier.push(change);
            }
        }
        paths.retain(|_, changes| !changes.is_empty());
        Self(paths)
    }
}

impl LockedStore {
    pub(super) fn record(&mut self, turn: &TurnKey, record: &Record) -> io::Result<()> {
        let folder = self.store.session_folder(&turn.session);
        self.append(&folder.join(format!("{}.jsonl", turn.number)), [record])
    }

    /// Leaves a sentence for the model's next Step, which may be in another process.
    pub(super) fn add_notice(&self, session: &str, notice: String) -> io::Result<()> {
        let mut all = notices(&self.store, session);
        all.push(notice);
        let latest = &all[all.len().saturating_sub(MAX_NOTICES)..];
        replace_file(&self.store.session_folder(session).join("notices"), &to_lines(latest)?)
    }
}

/// Returns sentences that tell the model about the latest undos and redos, oldest first.
pub(crate) fn notices(store: &Store, session: &str) -> Vec<String> {
    read_lines(&store.session_folder(session).join("notices")).unwrap_or_default()
}
