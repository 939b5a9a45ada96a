//! Every folder under the workspace and the other writable roots, kept current by file events.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs, io, mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Coverage, Event, Log, coverage::is_marker, events::Events};
use crate::{
    files::{FileStamp, identity},
    git::Rules,
};

const MAX_FOLDERS: usize = 1_000_000;

#[derive(Debug)]
pub(crate) struct Tree {
    workspace: PathBuf,
    /// The ignore rules that the workspace inherits.
    outer_rules: Rules,
    /// The workspace and the other roots, each with the identity that it had at the last refresh.
    roots: HashMap<PathBuf, Option<(u64, u64)>>,
    hidden: Arc<[PathBuf]>,
    events: Events,
    /// The boxes keep the table small. All of this memory makes starting a command slower.
    folders: HashMap<Arc<Path>, Box<Folder>>,
    watched: HashMap<i32, Arc<Path>>,
    /// The folders that have no watch, and are therefore visited at every refresh.
    polled: HashSet<Arc<Path>>,
    /// The folders that may be or contain a repository.
    repository_hints: BTreeSet<Arc<Path>>,
    /// Those among them that have been visited since the last time that this was taken.
    new_repository_hints: BTreeSet<Arc<Path>>,
    /// The number of followed files for each coverage. See [`Folder::counted_as`].
    file_counts: [usize; 3],
    /// Whether folders were left out because of [`MAX_FOLDERS`].
    has_overflowed: bool,
    stale: Stale,
    /// The files that were created or written, in any folder. Any other event interrupts this log.
    writes: Log<PathBuf>,
}

#[derive(Debug)]
struct Folder {
    watch: Option<i32>,
    stamp: Option<FileStamp>,
    /// The coverage that follows from the folder's name and its parent.
    inherited: Coverage,
    /// The same, or `Skipped` if the folder has a marker or too many files.
    coverage: Coverage,
    /// Whether it is skipped only because too many files are followed already.
    is_over_limit: bool,
    rules: Rules,
    subfolders: BTreeSet<OsString>,
    file_count: usize,
}

/// The places where files may differ from the snapshot. All paths are absolute.
#[derive(Debug, Default)]
pub(crate) struct Stale {
    pub(super) entries: BTreeSet<PathBuf>,
    /// Folders in which any entry may differ.
    pub(super) folders: BTreeSet<PathBuf>,
}

/// Which of the folders that have no watch a refresh visits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Only those whose files are followed.
    Followed,
    /// Skipped folders too.
    All,
}

/// The folders to visit. Parents come before their children, and skipped folders come last, so that
/// they are the ones to go without if watches run out.
#[derive(Default)]
struct Queue(BTreeSet<(bool, OsString)>);

impl Queue {
    fn push(&mut self, path: &Path, coverage: Coverage) {
        self.0.insert((coverage == Coverage::Skipped, path.into()));
    }
}

impl Tree {
    /// Creates a tree that is empty until its first refresh.
    pub(crate) fn new(
        workspace: &Path,
        outer_rules: Rules,
        hidden: Arc<[PathBuf]>,
        max_watches: Option<usize>,
    ) -> Self {
        let mut tree = Self {
            workspace: workspace.to_owned(),
            outer_rules,
            roots: HashMap::new(),
            hidden,
            events: Events::new(max_watches),
            folders: HashMap::new(),
            watched: HashMap::new(),
            polled: HashSet::new(),
            repository_hints: BTreeSet::new(),
            new_repository_hints: BTreeSet::new(),
            file_counts: [0; 3],
            has_overflowed: false,
            stale: Stale::default(),
            writes: Log::default(),
        };
        tree.add_root(workspace);
        tree
    }

    /// Includes the folders under `root` from the next refresh on. The whole file system is too
    /// large to include.
    fn add_root(&mut self, root: &Path) {
        if root.parent().is_some() && !self.roots.contains_key(root) {
            self.roots.insert(root.to_owned(), None);
        }
    }

    /// Returns whether nothing has happened since the snapshot was last updated.
    pub(crate) fn is_quiet(&self) -> bool {
        self.events.is_empty()
            && self.polled.is_empty()
            && self.stale.is_empty()
            && self.roots.iter().all(|(root, known)| identity(root) == *known)
    }

    /// Brings the folders up to date, and notes where files may have changed.
    pub(crate) fn refresh(&mut self, scope: Scope) {
        let mut queue = Queue::default();
        match self.events.drain() {
            Some(events) => self.apply(events, &mut queue),
            None => self.queue_everything(&mut queue),
        }
        if self.has_overflowed && self.folders.len() < MAX_FOLDERS {
            self.has_overflowed = false;
            self.queue_everything(&mut queue);
        }
        // No watch reports that a folder above a root was renamed.
        for (root, known) in &mut self.roots {
            let now = identity(root);
            if mem::replace(known, now) != now {
                self.writes.interrupt();
                queue.push(root, Coverage::Full);
            }
        }
        for path in &self.polled {
            let coverage = self.folders[path].coverage;
            if scope == Scope::All || coverage != Coverage::Skipped {
                queue.push(path, coverage);
            }
        }
        while let Some((_, path)) = queue.0.pop_first() {
            self.visit(Path::new(&path), &mut queue);
        }
    }

    pub(crate) fn take_stale(&mut self) -> Stale {
        mem::take(&mut self.stale)
    }

    /// Returns all followed folders as stale, for a snapshot that has not seen the events so far.
    pub(crate) fn all_stale(&self) -> Stale {
        let followed = self.folders.iter().filter(|(_, it)| it.coverage != Coverage::Skipped);
        Stale {
            folders: followed.map(|(path, _)| path.to_path_buf()).collect(),
            ..Stale::default()
        }
    }

    pub(crate) fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Returns whether the workspace existed at the last refresh.
    pub(crate) fn has_workspace(&self) -> bool {
        self.folders.contains_key(&*self.workspace)
    }

    /// Returns a reason if some files that git does not ignore are not followed.
    pub(crate) fn limit_reached(&self) -> Option<String> {
        let has_skipped = self.file_counts[Coverage::Skipped as usize] > 0;
        (has_skipped || self.has_overflowed).then(|| {
            format!(
                "there are more than {} files or {MAX_FOLDERS} folders",
                Coverage::Full.max_files()
            )
        })
    }

    /// Returns the folders under `roots` that have a `.git` or a `HEAD`, or that cannot be listed.
    /// Each comes before the folders inside it. The roots are part of the tree from now on.
    pub(crate) fn repository_hints(&mut self, roots: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        for root in roots {
            self.add_root(root);
        }
        self.refresh(Scope::All);
        if self.has_overflowed {
            return Err(io::Error::other(format!(
                "more than {MAX_FOLDERS} folders would be writable"
            )));
        }
        let hints = self.repository_hints.iter().map(|folder| folder.to_path_buf());
        Ok(hints.filter(|folder| roots.iter().any(|root| folder.starts_with(root))).collect())
    }

    /// Returns the hints that may be new since the last call, under any root.
    pub(crate) fn take_new_repository_hints(&mut self) -> BTreeSet<Arc<Path>> {
        mem::take(&mut self.new_repository_hints)
    }

    /// Returns the current mark, and the files under `top` that were created or written after `mark`.
    /// There is no list if anything else may have happened.
    pub(crate) fn writes_since(&mut self, top: &Path, mark: u64) -> (u64, Option<Vec<PathBuf>>) {
        self.add_root(top);
        self.refresh(Scope::Followed);
        let (writes, is_complete) = self.writes.since(mark);
        let is_watched =
            self.folders.contains_key(top) && self.polled.is_empty() && !self.has_overflowed;
        let paths = (is_complete && is_watched).then(|| writes.cloned().collect());
        (self.writes.mark(), paths)
    }

    /// Returns the coverage of a folder, or `None` if there is no such folder.
    pub(super) fn coverage_of_folder(&self, path: &Path) -> Option<Coverage> {
        self.folders.get(path).map(|folder| folder.coverage)
    }

    /// Returns the coverage of an entry that is not a folder, or `None` if it is never followed.
    pub(super) fn coverage_of_file(&self, path: &Path) -> Option<Coverage> {
        let parent = self.folders.get(path.parent()?)?;
        let is_excluded = path.ends_with(".git") || self.is_hidden(path);
        (!is_excluded).then(|| parent.coverage.of_entry(&parent.rules, path, false))
    }

    fn apply(&mut self, events: Vec<Event>, queue: &mut Queue) {
        let mut written = BTreeSet::new();
        for Event { watch, name, is_folder, is_moved_or_removed } in events {
            let Some(folder_path) = self.watched.get(&watch) else { continue };
            let Some(folder) = self.folders.get(folder_path) else { continue };
            if is_folder || is_moved_or_removed || name.is_none() {
                self.writes.interrupt();
            }
            if name.as_deref().is_none_or(affects_its_folder) {
                queue.push(folder_path, folder.coverage);
            }
            let Some(path) = name.map(|name| folder_path.join(name)) else { continue };
            if is_folder {
                queue.push(&path, folder.coverage);
            }
            if folder.coverage != Coverage::Skipped {
                self.stale.entries.insert(path.clone());
            }
            written.insert(path);
        }
        for path in written {
            self.writes.push(path);
        }
    }

    fn queue_everything(&mut self, queue: &mut Queue) {
        self.writes.interrupt();
        for (path, folder) in &self.folders {
            queue.push(path, folder.coverage);
        }
    }

    /// Compares one folder with the disk, and queues the subfolders that this may affect.
    fn visit(&mut self, path: &Path, queue: &mut Queue) {
        let metadata = fs::symlink_metadata(path).ok().filter(|metadata| metadata.is_dir());
        let context = self.context_of(path).filter(|_| !self.is_hidden(path));
        let (Some(metadata), Some((inherited, outer_rules))) = (metadata, context) else {
            return self.remove(path);
        };
        let old = self.folders.get(path);
        if old.is_none() && self.folders.len() >= MAX_FOLDERS {
            self.has_overflowed = true;
            return;
        }
        // The watch comes before the listing, or a file that is created between them would be missed.
        let in_use = self.watched.len() - usize::from(old.is_some_and(|old| old.watch.is_some()));
        let watch = self.events.watch(path, metadata.dev(), in_use);
        let stamp = FileStamp::of(&metadata);
        // A folder's stamp changes with its list of entries, which is all that matters in a skipped one.
        if old.is_some_and(|old| {
            old.coverage == Coverage::Skipped
                && !old.is_over_limit
                && stamp.is_some()
                && (old.stamp, old.watch, old.inherited) == (stamp, watch, inherited)
        }) {
            return;
        }

        let listing = Listing::of(path);
        let old = self.take(path, watch);
        // A folder that also has ordinary files is more than what its marker says.
        let is_marked = listing.has_marker && !listing.has_ordinary_file && path != self.workspace;
        let is_excluded = is_marked || listing.has_failed;
        let is_over_limit = !is_excluded
            && self.file_counts[inherited as usize] + listing.file_count > inherited.max_files();
        let coverage = if is_excluded || is_over_limit { Coverage::Skipped } else { inherited };
        let rules = if coverage == Coverage::Full && listing.has_gitignore {
            let previous = old.as_ref().map(|old| old.rules.clone()).unwrap_or_default();
            outer_rules.entering(path, &previous)
        } else {
            outer_rules
        };

        // The subfolders' own watches report their changes, unless this folder was replaced, or has
        // changed what they inherit.
        let subfolders_are_unaffected = old.as_ref().is_some_and(|old| {
            watch.is_some()
                && (old.watch, old.coverage) == (watch, coverage)
                && old.rules.ptr_eq(&rules)
        });
        let no_subfolders = BTreeSet::new();
        let known = old.as_ref().map_or(&no_subfolders, |old| &old.subfolders);
        for name in known.union(&listing.subfolders) {
            if !subfolders_are_unaffected
                || known.contains(name) != listing.subfolders.contains(name)
            {
                let subfolder = path.join(name);
                queue.push(&subfolder, coverage.of_entry(&rules, &subfolder, true));
            }
        }
        if old.iter().map(|old| old.coverage).chain([coverage]).any(|it| it != Coverage::Skipped) {
            self.stale.folders.insert(path.to_owned());
            // The folder is also an entry of its parent, whose coverage the snapshot records.
            self.stale.entries.insert(path.to_owned());
        }
        let Listing { subfolders, file_count, may_hold_repository, .. } = listing;
        let folder = Folder {
            watch,
            stamp,
            inherited,
            coverage,
            is_over_limit,
            rules,
            subfolders,
            file_count,
        };
        self.insert(path, folder, may_hold_repository);
    }

    /// Returns what a folder inherits, or `None` if it lies outside the tree.
    fn context_of(&self, path: &Path) -> Option<(Coverage, Rules)> {
        if path == self.workspace {
            return Some((Coverage::Full, self.outer_rules.clone()));
        }
        match self.folders.get(path.parent()?) {
            Some(parent) => {
                Some((parent.coverage.of_entry(&parent.rules, path, true), parent.rules.clone()))
            }
            None => self.roots.contains_key(path).then(|| (Coverage::Skipped, Rules::default())),
        }
    }

    fn insert(&mut self, path: &Path, folder: Folder, may_hold_repository: bool) {
        let path: Arc<Path> = path.into();
        match folder.watch {
            Some(watch) => _ = self.watched.insert(watch, path.clone()),
            None => _ = self.polled.insert(path.clone()),
        }
        if may_hold_repository {
            self.repository_hints.insert(path.clone());
            self.new_repository_hints.insert(path.clone());
        }
        if let Some((counter, count)) = folder.counted_as() {
            self.file_counts[counter as usize] += count;
        }
        if let Some((siblings, name)) = self.siblings_of(&path) {
            siblings.insert(name);
        }
        self.folders.insert(path, Box::new(folder));
    }

    /// Takes one folder out of the tree, and removes its watch unless that is `kept_watch`.
    fn take(&mut self, path: &Path, kept_watch: Option<i32>) -> Option<Box<Folder>> {
        let folder = self.folders.remove(path)?;
        self.polled.remove(path);
        self.repository_hints.remove(path);
        if let Some((counter, count)) = folder.counted_as() {
            self.file_counts[counter as usize] -= count;
        }
        // A folder that has moved keeps its watch, which may by now belong to its new path.
        if let Some(watch) = folder.watch.filter(|watch| Some(*watch) != kept_watch)
            && self.watched.get(&watch).is_some_and(|watched| **watched == *path)
        {
            self.watched.remove(&watch);
            self.events.unwatch(watch);
        }
        Some(folder)
    }

    /// Removes a folder and all folders under it.
    fn remove(&mut self, top: &Path) {
        if let Some((siblings, name)) = self.siblings_of(top) {
            siblings.remove(&name);
        }
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            let Some(folder) = self.take(&path, None) else { continue };
            pending.extend(folder.subfolders.iter().map(|name| path.join(name)));
            // A new folder can get the inode of a deleted one, so its identity would not tell.
            if let Some(known_identity) = self.roots.get_mut(&path) {
                *known_identity = None;
            }
            if folder.coverage != Coverage::Skipped {
                self.stale.folders.insert(path);
            }
        }
    }

    /// Returns the subfolders of the parent of `path`, and the name that `path` has among them.
    fn siblings_of(&mut self, path: &Path) -> Option<(&mut BTreeSet<OsString>, OsString)> {
        Some((&mut self.folders.get_mut(path.parent()?)?.subfolders, path.file_name()?.to_owned()))
    }

    fn is_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| hidden.as_os_str() == path.as_os_str())
    }
}

impl Folder {
    /// Returns the counter that this folder's files add to. The counter for `Skipped` holds the files
    /// that would have full coverage if there were no limit.
    fn counted_as(&self) -> Option<(Coverage, usize)> {
        let is_counted = self.coverage != Coverage::Skipped
            || self.is_over_limit && self.inherited == Coverage::Full;
        is_counted.then_some((self.coverage, self.file_count))
    }
}

impl Stale {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.folders.is_empty()
    }
}

/// What the tree needs to know of a folder's entries.
#[derive(Default)]
struct Listing {
    subfolders: BTreeSet<OsString>,
    file_count: usize,
    has_gitignore: bool,
    has_marker: bool,
    has_ordinary_file: bool,
    has_failed: bool,
    may_hold_repository: bool,
}

impl Listing {
    fn of(folder: &Path) -> Self {
        let Ok(entries) = fs::read_dir(folder) else {
            // Git can enter a folder that cannot be listed.
            return Self { has_failed: true, may_hold_repository: true, ..Self::default() };
        };
        let mut listing = Self::default();
        for entry in entries.flatten() {
            let name = entry.file_name();
            listing.has_gitignore |= name == ".gitignore";
            listing.has_marker |= is_marker(&name);
            listing.may_hold_repository |= hints_at_repository(&name);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                listing.subfolders.insert(name);
            } else {
                listing.file_count += 1;
                listing.has_ordinary_file |= entry.file_type().is_ok_and(|kind| kind.is_file())
                    && !is_marker(&name)
                    && !name.as_encoded_bytes().starts_with(b".");
            }
        }
        listing
    }
}

/// Where the file system ignores case, git also accepts `.GIT`.
fn hints_at_repository(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("HEAD")
}

/// Returns whether a change to an entry of this name means that its folder must be listed again.
fn affects_its_folder(name: &OsStr) -> bool {
    name == ".gitignore" || is_marker(name) || hints_at_repository(name)
}
