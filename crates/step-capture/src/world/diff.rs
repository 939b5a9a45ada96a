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

/// How many files, or tools, are named in one list. The rest are counted.
const MOST_NAMED: usize = 50;

/// What changed from one [`World`] to the next. `Display` gives the text for the model.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WorldDiff {
    pub(super) is_first: bool,
    pub(super) sections: Vec<(ChangeKind, Section)>,
    /// What happened, as opposed to what holds: the model is told once.
    pub(super) events: Vec<Section>,
    changes: Vec<Change>,
}

/// One entry of a [`WorldDiff`], for display.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Change {
    /// A [`Section`]'s kind, or `tool`, or `file`.
    pub kind: String,
    /// Which one.
    pub name: String,
    /// What happened to it.
    pub change: ChangeKind,
}

/// What happened to a part of the world.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// It differs.
    Changed,
    /// It is gone.
    Removed,
}

impl ChangeKind {
    /// The word for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

impl World {
    /// What differs from `known`, or everything if nothing is known.
    pub fn since(&self, known: Option<&Self>) -> WorldDiff {
        let mut diff = WorldDiff { is_first: known.is_none(), ..WorldDiff::default() };
        let before = known.map_or(&[][..], |known| &known.sections);
        if !std::ptr::eq(before, &*self.sections) {
            for (change, section) in compare(before, &self.sections, |it| (&it.kind, &it.name)) {
                diff.note(&section.kind, &section.name, change);
                diff.sections.push((change, section.clone()));
            }
        }
        if let Some(known) = known.filter(|known| !Arc::ptr_eq(&known.tools, &self.tools)) {
            diff.add_tools(&known.tools, &self.tools);
        }
        diff
    }
}

impl WorldDiff {
    /// Whether there is nothing to tell.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty() && self.events.is_empty()
    }

    /// What changed. Of a long list of files, only the start is here.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub(crate) fn with_files(mut self, environments: &[EnvironmentSnapshot]) -> Self {
        for environment in environments {
            if let Some(changes) =
                environment.changes().filter(|it| it.incomplete || !it.files.is_empty())
            {
                let text = self.list_files(changes);
                self.events.push(Section::new("files", environment.name(), text));
            }
        }
        self
    }

    /// Its sections come from a world, which is masked already.
    pub(crate) fn masked(mut self, secrets: &Secrets) -> Self {
        self.events.iter_mut().for_each(|event| event.mask(secrets));
        self.changes.iter_mut().for_each(|change| secrets.redact(&mut change.name));
        self
    }

    fn note(&mut self, kind: &str, name: &str, change: ChangeKind) {
        self.changes.push(Change { kind: kind.to_owned(), name: name.to_owned(), change });
    }

    fn add_tools(&mut self, before: &[ToolSpec], after: &[ToolSpec]) {
        let changes = compare(before, after, |tool| &tool.name);
        let mut lines = Vec::new();
        for (change, tool) in &changes {
            self.note("tool", &tool.name, *change);
            lines.push(format!("{}: {}", change.as_str(), tool.name));
        }
        if lines.len() > MOST_NAMED {
            lines.splice(MOST_NAMED.., [format!("and {} more", changes.len() - MOST_NAMED)]);
        }
        if !lines.is_empty() {
            self.events.push(Section::new("tools", "", lines.join("\n")));
        }
    }

    fn list_files(&mut self, changes: &FileChanges) -> String {
        // Shallow files come first, so that a flood in one folder does not hide the others.
        let mut files: Vec<_> = changes.files.iter().collect();
        files.sort_by_key(|(path, _)| path.components().count());
        let (named, rest) = files.split_at(files.len().min(MOST_NAMED));
        let mut text = String::new();
        for (path, change) in named {
            let (word, change) = match change {
                FileChange::Created => ("created", ChangeKind::Added),
                FileChange::Changed => ("changed", ChangeKind::Changed),
                FileChange::Deleted => ("deleted", ChangeKind::Removed),
            };
            self.note("file", &path.to_string_lossy(), change);
            let _ = writeln!(text, "{word}: {}", shown(path));
        }
        let mut folders = BTreeMap::<&Path, usize>::new();
        for (path, _) in rest {
            let top = path.parent().and_then(|folder| folder.iter().next());
            *folders.entry(top.map_or(Path::new("."), Path::new)).or_default() += 1;
        }
        for (folder, count) in folders.iter().take(10) {
            let _ = writeln!(text, "and {count} more in {}/", shown(folder));
        }
        if let elsewhere @ 1.. = folders.values().skip(10).sum::<usize>() {
            let _ = writeln!(text, "and {elsewhere} more elsewhere");
        }
        if changes.incomplete {
            text.push_str("More may have changed than is listed.");
        }
        text.trim_end().to_owned()
    }
}

/// A path that cannot pass for two lines of a list.
fn shown(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.contains(char::is_control) { format!("{text:?}") } else { text.into_owned() }
}

fn compare<'a, T: PartialEq, K: Eq + std::hash::Hash>(
    before: &'a [T],
    after: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> Vec<(ChangeKind, &'a T)> {
    let old: HashMap<_, _> = before.iter().map(|item| (key(item), item)).collect();
    let kept: HashSet<_> = after.iter().map(&key).collect();
    let removed = before.iter().filter(|item| !kept.contains(&key(item)));
    let rest = after.iter().filter_map(|item| match old.get(&key(item)) {
        None => Some((ChangeKind::Added, item)),
        Some(&was) => (was != item).then_some((ChangeKind::Changed, item)),
    });
    removed.map(|item| (ChangeKind::Removed, item)).chain(rest).collect()
}
