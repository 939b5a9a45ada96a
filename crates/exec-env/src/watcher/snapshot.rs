//! The version of every followed file, which turns "look here" into "this has changed".

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::OsString,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use turn_core::{FileChange, FileChanges};

use super::{Change, Coverage, Digest, MAX_FILE_BYTES, Stale, StoredPath, Tree, Version};
use crate::files::{FileStamp, folder};

/// The largest ignored file whose contents are read.
const MAX_IGNORED_FILE_BYTES: u64 = 1 << 20;

/// All paths are relative to the workspace.
#[derive(Debug)]
pub(crate) struct Snapshot {
    /// The entries of each folder.
    folders: HashMap<PathBuf, BTreeMap<OsString, Entry>>,
    /// The files with several hard links. A write through another link causes no event for them.
    hard_links: BTreeSet<PathBuf>,
    /// The total size of the files whose contents were read.
    bytes: u64,
    /// The limit for `bytes`. Further files stay unread.
    max_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) version: Version,
    pub(crate) coverage: Coverage,
    /// Shows without reading the file that it still has this version.
    stamp: Option<FileStamp>,
    /// When the contents last became different.
    changed_at: SystemTime,
}

/// An entry that was added, replaced or removed.
#[derive(Debug)]
pub(crate) struct Update {
    pub(crate) path: StoredPath,
    pub(crate) entry: Option<Entry>,
    /// What happened on disk. There is no change if, for example, only the stamp is new.
    pub(crate) change: Option<Change>,
    /// Whether the model should hear of the change.
    pub(crate) is_reported: bool,
}

/// Receives the path, digest and contents of each file that is read. If it returns false, the file
/// counts as unread.
pub(crate) type OnRead<'a> = dyn FnMut(&Path, Digest, &[u8]) -> bool + 'a;

impl Snapshot {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self { folders: HashMap::new(), hard_links: BTreeSet::new(), bytes: 0, max_bytes }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (PathBuf, &Entry)> {
        self.folders.iter().flat_map(|(folder, entries)| {
            entries.iter().map(move |(name, entry)| (folder.join(name), entry))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.folders.values().map(BTreeMap::len).sum()
    }

    /// Returns whether some files must be looked at even if there were no events.
    pub(crate) fn needs_polling(&self) -> bool {
        !self.hard_links.is_empty()
    }

    /// Sets or removes an entry, and returns the old one.
    pub(crate) fn set(&mut self, path: &Path, entry: Option<Entry>) -> Option<Entry> {
        let (folder, name) = path.parent().zip(path.file_name())?;
        self.bytes += entry.as_ref().map_or(0, Entry::bytes_read);
        let entries = self.folders.entry(folder.to_owned()).or_default();
        let old = match entry {
            Some(entry) => entries.insert(name.to_owned(), entry),
            None => entries.remove(name),
        };
        if entries.is_empty() {
            self.folders.remove(folder);
        }
        self.bytes -= old.as_ref().map_or(0, Entry::bytes_read);
        old
    }

    /// Compares everything with the disk, as is needed for a new or a stored snapshot.
    pub(crate) fn update_all(&mut self, tree: &Tree, on_read: &mut OnRead<'_>) -> Vec<Update> {
        let mut stale = tree.all_stale();
        stale.folders.extend(self.folders.keys().map(|folder| tree.workspace().join(folder)));
        self.compare(tree, stale, on_read)
    }

    /// Compares the `stale` places with the disk.
    pub(crate) fn update(
        &mut self,
        tree: &Tree,
        stale: Stale,
        on_read: &mut OnRead<'_>,
    ) -> Vec<Update> {
        let hard_links_before = self.hard_links.len();
        let mut updates = self.compare(tree, stale, on_read);
        if self.hard_links.len() > hard_links_before {
            // The file's other names had no event, and could be anywhere.
            updates.extend(self.update_all(tree, on_read));
        }
        updates
    }

    /// Returns the reported files whose contents changed after `time`, according to their own times.
    /// Those cannot show which file has left a folder.
    pub(crate) fn changes_after(&self, workspace: &Path, time: SystemTime) -> FileChanges {
        let has_new_list = |folder: &Path| {
            let modified = folder.symlink_metadata().and_then(|metadata| metadata.modified());
            modified.is_ok_and(|modified| modified > time)
        };
        let mut changes = FileChanges::default();
        changes.incomplete = has_new_list(workspace);
        for (path, entry) in self.entries().filter(|(_, entry)| entry.coverage == Coverage::Full) {
            if entry.version.is_folder() {
                changes.incomplete |= has_new_list(&workspace.join(path));
            } else if entry.changed_at > time {
                let created = workspace.join(&path).symlink_metadata().and_then(|it| it.created());
                let is_new = created.is_ok_and(|created| created > time);
                changes
                    .files
                    .insert(path, if is_new { FileChange::Created } else { FileChange::Changed });
            }
        }
        changes
    }

    fn compare(&mut self, tree: &Tree, stale: Stale, on_read: &mut OnRead<'_>) -> Vec<Update> {
        let mut found: Vec<_> = (self.paths_to_check(tree, stale).into_iter())
            .map(|path| (look_up(tree, &tree.workspace().join(&path)), path))
            .collect();
        // Folders come first, outermost first. Then small files come before large ones, so that source
        // files are read before `max_bytes` is used up.
        found.sort_by_key(|(found, _)| {
            found.as_ref().filter(|(metadata, _)| !metadata.is_dir()).map(|(it, _)| it.len())
        });

        let mut updates = Vec::new();
        // The files in a folder that is no longer skipped are new to the snapshot, but not to the disk.
        let mut newly_followed: Vec<PathBuf> = Vec::new();
        for (found, path) in found {
            let old = self.get(&path).cloned();
            let is_linked = found.as_ref().is_some_and(|(it, _)| it.is_file() && it.nlink() > 1);
            let new = found.as_ref().and_then(|(metadata, coverage)| {
                let file = Found { path: &path, metadata, coverage: *coverage };
                self.read(tree.workspace(), file, old.as_ref(), on_read)
            });
            if let Some((old, new)) = old.as_ref().zip(new.as_ref())
                && old.coverage == Coverage::Skipped
                && new.coverage != Coverage::Skipped
                && new.version.is_folder()
            {
                newly_followed.push(path.clone());
            }
            let was_there_before = match (&old, &found) {
                (None, _) => newly_followed.iter().any(|folder| path.starts_with(folder)),
                (Some(old), Some((metadata, _))) => old.version == Version::unread(metadata),
                (Some(_), None) => false,
            };
            let change =
                change_between(&path, old.as_ref(), new.as_ref()).filter(|_| !was_there_before);
            let is_reported = old.iter().chain(&new).any(|entry| entry.coverage == Coverage::Full);

            // An entry in a folder that is now skipped has just been compared for the last time.
            let parent = tree.workspace().join(path.parent().unwrap_or(&path));
            let entry = new.filter(|_| tree.coverage_of_folder(&parent) != Some(Coverage::Skipped));
            if is_linked && entry.is_some() {
                self.hard_links.insert(path.clone());
            } else {
                self.hard_links.remove(&path);
            }
            if entry != old {
                self.set(&path, entry.clone());
                updates.push(Update { path: StoredPath(path), entry, change, is_reported });
            }
        }
        updates
    }

    fn paths_to_check(&self, tree: &Tree, stale: Stale) -> BTreeSet<PathBuf> {
        let is_followed = |folder: &Path| {
            tree.coverage_of_folder(folder).is_some_and(|it| it != Coverage::Skipped)
        };
        let mut paths = self.hard_links.clone();
        for entry in stale.entries.iter().filter(|entry| entry.parent().is_some_and(is_followed)) {
            paths.extend(entry.strip_prefix(tree.workspace()).ok().map(Path::to_owned));
        }
        for folder in &stale.folders {
            let Ok(relative) = folder.strip_prefix(tree.workspace()) else { continue };
            let known = self.folders.get(relative).into_iter().flat_map(BTreeMap::keys);
            paths.extend(known.map(|name| relative.join(name)));
            if is_followed(folder) {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                paths.extend(entries.map(|entry| relative.join(entry.file_name())));
            }
        }
        paths
    }

    fn get(&self, path: &Path) -> Option<&Entry> {
        self.folders.get(path.parent()?)?.get(path.file_name()?)
    }

    /// Returns the entry for what was found. Sockets, pipes and devices have none.
    fn read(
        &self,
        workspace: &Path,
        Found { path, metadata, coverage }: Found<'_>,
        old: Option<&Entry>,
        on_read: &mut OnRead<'_>,
    ) -> Option<Entry> {
        let stamp = FileStamp::of(metadata).filter(|_| !metadata.is_dir());
        if let Some(old) =
            old.filter(|old| stamp.is_some() && (old.stamp, old.coverage) == (stamp, coverage))
        {
            return Some(old.clone());
        }
        let version = if metadata.is_dir() {
            Version::Folder { mode: metadata.mode() & 0o7777 }
        } else if metadata.is_symlink() {
            Version::Link { target: StoredPath(fs::read_link(workspace.join(path)).ok()?) }
        } else if !metadata.is_file() {
            return None;
        } else if let Some(contents) = self.contents(&workspace.join(path), metadata, coverage, old)
        {
            let version = Version::of_file(metadata, &contents);
            let is_kept = version.digest().is_some_and(|digest| on_read(path, digest, &contents));
            if is_kept { version } else { Version::unread(metadata) }
        } else {
            Version::unread(metadata)
        };
        let same_contents = old.filter(|old| old.version.has_contents_of(&version));
        let changed_at =
            same_contents.map_or_else(|| FileStamp::changed_at(metadata), |old| old.changed_at);
        Some(Entry { version, coverage, stamp, changed_at })
    }

    /// Reads a file, unless that would exceed a limit.
    fn contents(
        &self,
        path: &Path,
        metadata: &Metadata,
        coverage: Coverage,
        old: Option<&Entry>,
    ) -> Option<Vec<u8>> {
        // A file that was read before may always be read again at that size.
        let old_size = old.map_or(0, Entry::bytes_read);
        let limit =
            if coverage == Coverage::Full { MAX_FILE_BYTES } else { MAX_IGNORED_FILE_BYTES };
        let limit = limit.min(self.max_bytes.saturating_sub(self.bytes - old_size)).max(old_size);
        if metadata.len() > limit {
            return None;
        }
        let contents = folder::read_past(&folder::open_checked(path).ok()?, limit as usize).ok()?;
        (contents.len() as u64 <= limit).then_some(contents)
    }
}

impl Entry {
    fn bytes_read(&self) -> u64 {
        if let Version::File { size, .. } = self.version { size } else { 0 }
    }
}

fn change_between(path: &Path, old: Option<&Entry>, new: Option<&Entry>) -> Option<Change> {
    let [mut before, after] = [old, new].map(|entry| entry.map(|entry| entry.version.clone()));
    if old.iter().chain(&new).all(|entry| entry.coverage == Coverage::Skipped) {
        // A build folder cannot be restored, but undo should say that it is gone.
        before = old.filter(|_| new.is_none()).map(|_| Version::BuildFolder);
        before.as_ref()?;
    }
    (before != after).then(|| Change { path: StoredPath(path.to_owned()), before, after })
}

/// An entry that is on the disk.
struct Found<'a> {
    path: &'a Path,
    metadata: &'a Metadata,
    coverage: Coverage,
}

/// Returns what is at an absolute path, if anything. Going by the tree keeps a link in place of a
/// parent folder from leading out of the workspace.
fn look_up(tree: &Tree, path: &Path) -> Option<(Metadata, Coverage)> {
    tree.coverage_of_folder(path.parent()?)?;
    let metadata = fs::symlink_metadata(path).ok()?;
    let coverage =
        if metadata.is_dir() { tree.coverage_of_folder(path) } else { tree.coverage_of_file(path) };
    Some((metadata, coverage?))
}
