//! Shows recorded changes as diffs.

use std::{fmt::Write, os::unix::ffi::OsStrExt, path::Path};

use turn_core::{FileEdit, Secrets};

use super::{history::NetChanges, objects::Objects, store::Store};
use crate::{
    edit::diff::{self, MAX_DIFF_BYTES},
    watcher::{Change, Version},
};

/// A call's result lists at most this many edits, with this much diff text in total.
const MAX_EDITS: usize = 100;
const MAX_TOTAL_DIFF_BYTES: usize = 4 * MAX_DIFF_BYTES;

/// A larger file gets no diff in a call's result, because comparing it would hold up the turn.
const MAX_COMPARED_BYTES: u64 = 1 << 20;

/// Makes diffs from a store's contents, with secrets masked.
pub(crate) struct Differ {
    objects: Objects,
    secrets: Secrets,
}

impl Differ {
    pub(crate) fn new(store: &Store, secrets: Secrets) -> Self {
        Self { objects: store.objects(), secrets }
    }

    /// Returns the edits to show with a call's result.
    pub(crate) fn edits(
        &self,
        changes: &NetChanges,
        display: impl Fn(&Path) -> String,
    ) -> Vec<FileEdit> {
        let mut room = MAX_TOTAL_DIFF_BYTES;
        let edit = |change: &Change| {
            let path = display(&change.path.0);
            let kind = change.to_file_change()?;
            let mut versions = change.before.iter().chain(&change.after);
            if room == 0 || versions.any(|version| version.size() > MAX_COMPARED_BYTES) {
                let mut edit = FileEdit::new(path, kind, "");
                edit.is_cut = true;
                return Some(edit);
            }
            let edit = diff::edit(path, kind, self.hunks(change).unwrap_or_default());
            room = room.saturating_sub(edit.diff.len());
            Some(edit)
        };
        changes.of_files().take(MAX_EDITS).filter_map(edit).collect()
    }

    /// Returns all changes as one diff, with git's headers for modes and links.
    pub(crate) fn unified(&self, changes: &NetChanges) -> String {
        let mut text = String::new();
        for change in changes.of_files() {
            // A newline in a name could pass for more of the diff.
            let name = change.path.0.display().to_string().replace('\n', "\\n");
            let _ = writeln!(text, "diff --git a/{name} b/{name}");
            let [old_mode, new_mode] = [&change.before, &change.after].map(git_mode);
            let _ = match (old_mode, new_mode) {
                (None, Some(mode)) => writeln!(text, "new file mode {mode:o}"),
                (Some(mode), None) => writeln!(text, "deleted file mode {mode:o}"),
                (Some(old), Some(new)) if old != new => {
                    writeln!(text, "old mode {old:o}\nnew mode {new:o}")
                }
                _ => Ok(()),
            };
            let from = old_mode.map_or("/dev/null".to_owned(), |_| format!("a/{name}"));
            let to = new_mode.map_or("/dev/null".to_owned(), |_| format!("b/{name}"));
            let [old, new] = [&change.before, &change.after].map(|it| it.as_ref()?.digest());
            match self.hunks(change) {
                Some(hunks) if hunks.is_empty() => {
                    if old.zip(new).is_some_and(|(old, new)| old != new) {
                        let _ = writeln!(
                            text,
                            "Files {from} and {to} differ only in masked secrets or their encoding"
                        );
                    }
                }
                hunks => text += &diff::with_header(&from, &to, hunks),
            }
        }
        text
    }

    /// Returns `None` if a version is binary or was not kept.
    fn hunks(&self, change: &Change) -> Option<String> {
        diff::hunks(&self.contents(&change.before)?, &self.contents(&change.after)?, &self.secrets)
    }

    fn contents(&self, version: &Option<Version>) -> Option<Vec<u8>> {
        match version {
            Some(Version::File { sha256, .. }) => self.objects.read(*sha256).ok(),
            Some(Version::Link { target }) => Some(target.0.as_os_str().as_bytes().to_vec()),
            Some(Version::Unread { .. }) => None,
            Some(Version::Folder { .. } | Version::BuildFolder) | None => Some(Vec::new()),
        }
    }
}

fn git_mode(version: &Option<Version>) -> Option<u32> {
    match version.as_ref()? {
        Version::File { mode, .. } => Some(0o100_000 | mode),
        Version::Unread { .. } => Some(0o100_644),
        Version::Link { .. } => Some(0o120_000),
        Version::BuildFolder => Some(0o40_000),
        Version::Folder { .. } => None,
    }
}
