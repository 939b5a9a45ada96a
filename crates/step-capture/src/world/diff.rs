//! Computes what changed between two worlds.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Write,
    path::Path,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use turn_core::{FileChange, FileChanges, Secrets, ToolSpec};

use super::{Section, World};
use crate::EnvironmentSnapshot;

/// The maximum number of files or tools that one list names. The rest are only counted.
const MAX_LISTED_NAMES: usize = 50;

/// The maximum number of folders that get their own count of unlisted files.
const MAX_LISTED_FOLDERS: usize = 10;

/// The changes from one [`World`] to the next. `Display` formats them as the text for the model.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WorldDiff {
    /// Whether there was no earlier world, so that the diff describes everything.
    pub(super) is_first: bool,
    /// The sections that were added, changed or removed.
    pub(super) sections: Vec<(ChangeKind, Section)>,
    /// The lists of changed files and tools. These describe events rather than state, so they are
    /// sent once and are not part of any world.
    pub(super) events: Vec<Section>,
    /// A summary of the diff for display.
    changes: Vec<Change>,
}

/// One entry of a [`WorldDiff`], for display.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// A [`Section`]'s kind, or `tool`, or `file`.
    pub kind: String,
    /// The name of the section, tool or file.
    pub name: String,
    /// What happened to it.
    pub change: ChangeKind,
}

/// What happened to a part of the world.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// The part is new.
    Added,
    /// The part has changed.
    Changed,
    /// The part was removed.
    Removed,
}

impl ChangeKind {
    /// Returns `"added"`, `"changed"` or `"removed"`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

impl World {
    /// Returns how this world differs from `known`. If `known` is `None`, the diff contains every
    /// section.
    pub fn since(&self, known: Option<&Self>) -> WorldDiff {
        let mut diff = WorldDiff { is_first: known.is_none(), ..WorldDiff::default() };
        let before = known.map_or(&[][..], |known| &known.sections);
        if !std::ptr::eq(before, &*self.sections) {
            for (change, section) in
                compare(before, &self.sections, |section| (&section.kind, &section.name))
            {
                diff.record_change(&section.kind, &section.name, change);
                diff.sections.push((change, section.clone()));
            }
        }
        if let Some(known) = known
            && !Arc::ptr_eq(&known.tools, &self.tools)
        {
            diff.add_tool_changes(&known.tools, &self.tools);
        }
        diff
    }
}

impl WorldDiff {
    /// Returns whether there is nothing to send to the model.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty() && self.events.is_empty()
    }

    /// Returns a summary of the changes. A long list of files is truncated.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Adds a list of the changed files for each environment that has any.
    pub(crate) fn with_file_changes(mut self, environments: &[EnvironmentSnapshot]) -> Self {
        for environment in environments {
            if let Some(changes) = environment.changes()
                && (changes.incomplete || !changes.files.is_empty())
            {
                let text = self.list_files(changes);
                self.events.push(Section::new("files", environment.name(), text));
            }
        }
        self
    }

    /// Masks `secrets` in the events and the summary. The sections come from a world, so they are
    /// already masked.
    pub(crate) fn masked(mut self, secrets: &Secrets) -> Self {
        for event in &mut self.events {
            event.mask(secrets);
        }
        for change in &mut self.changes {
            secrets.redact(&mut change.name);
        }
        self
    }

    fn record_change(&mut self, kind: &str, name: &str, change: ChangeKind) {
        self.changes.push(Change { kind: kind.to_owned(), name: name.to_owned(), change });
    }

    /// Adds a list of the tools that differ between `before` and `after`, if any do.
    fn add_tool_changes(&mut self, before: &[ToolSpec], after: &[ToolSpec]) {
        let changes = compare(before, after, |tool| &tool.name);
        let mut lines = Vec::new();
        for (change, tool) in &changes {
            self.record_change("tool", &tool.name, *change);
            lines.push(format!("{}: {}", change.as_str(), tool.name));
        }
        if lines.len() > MAX_LISTED_NAMES {
            lines.splice(
                MAX_LISTED_NAMES..,
                [format!("and {} more", changes.len() - MAX_LISTED_NAMES)],
            );
        }
        if !lines.is_empty() {
            self.events.push(Section::new("tools", "", lines.join("\n")));
        }
    }

    /// Returns the list of changed files for the model, and adds each file that it names to the
    /// summary.
    fn list_files(&mut self, changes: &FileChanges) -> String {
        // List shallow paths first, so that many changes in one folder do not hide the others.
        let mut files: Vec<_> = changes.files.iter().collect();
        files.sort_by_key(|(path, _)| path.components().count());
        let (listed, unlisted) = files.split_at(files.len().min(MAX_LISTED_NAMES));
        let mut text = String::new();
        for (path, change) in listed {
            let (word, change) = match change {
                FileChange::Created => ("created", ChangeKind::Added),
                FileChange::Changed => ("changed", ChangeKind::Changed),
                FileChange::Deleted => ("deleted", ChangeKind::Removed),
            };
            self.record_change("file", &path.to_string_lossy(), change);
            let _ = writeln!(text, "{word}: {}", display_path(path));
        }
        let mut folders = BTreeMap::<&Path, usize>::new();
        for (path, _) in unlisted {
            let top_folder = path.parent().and_then(|folder| folder.iter().next());
            *folders.entry(top_folder.map_or(Path::new("."), Path::new)).or_default() += 1;
        }
        for (folder, count) in folders.iter().take(MAX_LISTED_FOLDERS) {
            let _ = writeln!(text, "and {count} more in {}/", display_path(folder));
        }
        let elsewhere = folders.values().skip(MAX_LISTED_FOLDERS).sum::<usize>();
        if elsewhere > 0 {
            let _ = writeln!(text, "and {elsewhere} more elsewhere");
        }
        if changes.incomplete {
            text.push_str("More may have changed than is listed.");
        }
        text.trim_end().to_owned()
    }
}

/// Formats a path, and quotes it if it contains control characters. Otherwise a name with a newline
/// could look like two entries of a list.
fn display_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.contains(char::is_control) { format!("{text:?}") } else { text.into_owned() }
}

/// Matches items by `key`, and returns the removed items followed by the added and changed ones.
fn compare<'a, T: PartialEq, K: Eq + std::hash::Hash>(
    before: &'a [T],
    after: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> Vec<(ChangeKind, &'a T)> {
    let before_by_key: HashMap<_, _> = before.iter().map(|item| (key(item), item)).collect();
    let after_keys: HashSet<_> = after.iter().map(&key).collect();
    let removed = before.iter().filter(|item| !after_keys.contains(&key(item)));
    let added_or_changed = after.iter().filter_map(|item| match before_by_key.get(&key(item)) {
        None => Some((ChangeKind::Added, item)),
        Some(&previous) => (previous != item).then_some((ChangeKind::Changed, item)),
    });
    removed.map(|item| (ChangeKind::Removed, item)).chain(added_or_changed).collect()
}
