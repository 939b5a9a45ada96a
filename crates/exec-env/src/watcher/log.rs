//! Recent changes in order, from which any number of readers can each catch up.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
};

use turn_core::{FileChange, FileChanges};

use super::{Change, Version};

/// How many entries are kept for readers that have yet to ask.
const MAX_ENTRIES: usize = 100_000;

/// A log of recent entries. A reader's position in it is a *mark*: the number of entries so far.
#[derive(Debug)]
pub(crate) struct Log<T> {
    entries: VecDeque<T>,
    /// The mark before the first of `entries`.
    start: u64,
    /// A reader whose mark is below this one has missed something.
    complete_from: u64,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), start: 0, complete_from: 0 }
    }
}

impl<T> Log<T> {
    pub(crate) fn mark(&self) -> u64 {
        self.start + self.entries.len() as u64
    }

    pub(crate) fn push(&mut self, entry: T) {
        self.entries.push_back(entry);
        if self.entries.len() > MAX_ENTRIES {
            self.entries.pop_front();
            self.start += 1;
            self.complete_from = self.complete_from.max(self.start);
        }
    }

    /// Drops all entries, and records that something has happened which the log does not describe.
    pub(crate) fn interrupt(&mut self) {
        self.start = self.mark() + 1;
        self.complete_from = self.start;
        self.entries.clear();
    }

    /// Returns the entries after `mark` that are still in the log, and whether those are all.
    pub(crate) fn since(&self, mark: u64) -> (impl Iterator<Item = &T>, bool) {
        let skipped = usize::try_from(mark.saturating_sub(self.start)).unwrap_or(usize::MAX);
        (self.entries.iter().skip(skipped), mark >= self.complete_from)
    }
}

/// The changes to files that are reported to the model.
pub(crate) type ChangeLog = Log<Change>;

impl ChangeLog {
    /// Returns the net changes after `mark`. A file that has its earlier contents again is left out.
    pub(crate) fn net_changes(&self, mark: u64) -> FileChanges {
        let (entries, is_complete) = self.since(mark);
        let mut first_and_last = BTreeMap::<&Path, (&Change, &Change)>::new();
        for change in entries {
            first_and_last.entry(&change.path.0).or_insert((change, change)).1 = change;
        }
        let mut changes = FileChanges::new(self.mark());
        changes.incomplete = !is_complete;
        for (path, (first, last)) in first_and_last {
            let change = match (as_file(&first.before), as_file(&last.after)) {
                (None, Some(_)) => FileChange::Created,
                (Some(_), None) => FileChange::Deleted,
                (Some(before), Some(after)) if !before.has_contents_of(after) => {
                    FileChange::Changed
                }
                _ => continue,
            };
            changes.files.insert(PathBuf::from(path), change);
        }
        changes
    }
}

fn as_file(version: &Option<Version>) -> Option<&Version> {
    version.as_ref().filter(|version| !version.is_folder())
}
