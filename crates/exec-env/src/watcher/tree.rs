//! A picture of the files under one folder, kept current by inotify.
//!
//! An event says only where to look. What happened is found by comparing that place with the
//! picture, so the order and kind of events do not matter.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::SystemTime,
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};
use turn_core::{
    FileChange::{self, Changed, Created, Deleted},
    FileChanges,
};

use super::tracker::{FirstWalk, Log};
use crate::{
    files::{FileStamp, LAG},
    git::Rules,
};

const MOST_FILES: usize = 200_000;
const MOST_FOLDERS: usize = 50_000;

/// More than the kernel queues by default. A writer that never stops cannot hold a flush for ever.
const MOST_EVENTS: usize = 65_536;

const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::ONLYDIR);

#[derive(Debug)]
pub(crate) struct Tree {
    root: PathBuf,
    hidden: Arc<[PathBuf]>,
    inotify: OwnedFd,
    /// By absolute path, so that a folder is followed at once by all that is under it.
    folders: BTreeMap<PathBuf, Folder>,
    watched: HashMap<i32, PathBuf>,
    files: usize,
    /// When the picture was last known to be right.
    right_at: SystemTime,
}

#[derive(Debug)]
struct Folder {
    watch: i32,
    outer_rules: Rules,
    rules: Rules,
    files: HashSet<OsString>,
}

/// What to make of the files that a walk finds.
#[derive(Clone, Copy)]
enum Walk<'a> {
    /// They were there all along, but for those that changed since a session first asked.
    First(&'a FirstWalk),
    /// They are all new.
    NewFolder,
    /// Those that came lately are news. So are changes to the `known`, if events were lost.
    Again { known: &'a HashSet<PathBuf>, events_were_lost: bool },
}

impl Tree {
    pub(crate) fn watch(
        root: PathBuf,
        hidden: Arc<[PathBuf]>,
        rules: Rules,
        first: &FirstWalk,
        log: &mut Log,
    ) -> Result<Self, String> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(|error| format!("inotify failed: {error}"))?;
        let (folders, watched, right_at) = (BTreeMap::new(), HashMap::new(), SystemTime::now());
        let mut tree =
            Self { root: root.clone(), hidden, inotify, folders, watched, files: 0, right_at };
        tree.walk(root, rules, Walk::First(first), log)?;
        Ok(tree)
    }

    pub(crate) fn has_events(&mut self) -> bool {
        let now = SystemTime::now();
        let is_quiet = rustix::io::ioctl_fionread(&self.inotify) == Ok(0);
        if is_quiet {
            self.right_at = now;
        }
        !is_quiet
    }

    /// Logs all that has happened since the last flush.
    pub(crate) fn flush(&mut self, log: &mut Log) -> Result<(), String> {
        let now = SystemTime::now();
        let Some(paths) = self.drain() else {
            self.walk_again(&self.root.clone(), true, log)?;
            self.right_at = now;
            return Ok(());
        };
        // A folder that moved keeps its watch, so its old place must be dropped before its new one
        // is walked. And new rules must be in before the files that they are about.
        for path in &paths {
            let (files, watches) = self.forget(path);
            for file in &files {
                self.note(log, file, Deleted);
            }
            self.unwatch(watches);
        }
        for rules in paths.iter().filter(|path| path.ends_with(".gitignore")) {
            self.walk_again(rules.parent().unwrap_or(rules), false, log)?;
        }
        for path in paths {
            self.compare(path, log)?;
        }
        self.right_at = now;
        Ok(())
    }

    /// The paths that events name, or `None` if the kernel had to drop some.
    fn drain(&self) -> Option<BTreeSet<PathBuf>> {
        let mut buffer = vec![MaybeUninit::uninit(); 64 * 1024];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut paths = Some(BTreeSet::new());
        for _ in 0..MOST_EVENTS {
            let Ok(event) = reader.next() else { return paths };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                paths = None;
            }
            if let (Some(paths), Some(folder), Some(name)) =
                (&mut paths, self.watched.get(&event.wd()), event.file_name())
            {
                paths.insert(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
        None
    }

    fn compare(&mut self, path: PathBuf, log: &mut Log) -> Result<(), String> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let Some(rules) = self.folders.get(parent).map(|it| it.rules.clone()) else {
            return Ok(());
        };
        let is_folder = fs::symlink_metadata(&path).ok().map(|it| it.is_dir());
        let is_folder = is_folder.filter(|&is_folder| self.tracks(&rules, &path, is_folder));
        let Some(Folder { files, .. }) = self.folders.get_mut(parent) else { return Ok(()) };
        let change = match is_folder {
            Some(false) if files.insert(name.to_owned()) => Some(Created),
            Some(false) => Some(Changed),
            _ => files.remove(name).then_some(Deleted),
        };
        self.files = self.files + usize::from(change == Some(Created))
            - usize::from(change == Some(Deleted));
        if let Some(change) = change {
            self.note(log, &path, change);
        }
        if is_folder == Some(true) && !self.folders.contains_key(&path) {
            self.walk(path, rules, Walk::NewFolder, log)?;
        }
        self.check_size()
    }

    fn walk_again(
        &mut self,
        folder: &Path,
        events_were_lost: bool,
        log: &mut Log,
    ) -> Result<(), String> {
        let Some(rules) = self.folders.get(folder).map(|it| it.outer_rules.clone()) else {
            return Ok(());
        };
        // The watches stay during the walk, so that no event is lost to it.
        let (known, watches) = self.forget(folder);
        self.walk(folder.to_owned(), rules, Walk::Again { known: &known, events_were_lost }, log)?;
        self.unwatch(watches);
        for file in known.iter().filter(|file| fs::symlink_metadata(file).is_err()) {
            self.note(log, file, Deleted);
        }
        Ok(())
    }

    fn walk(
        &mut self,
        top: PathBuf,
        rules: Rules,
        walk: Walk<'_>,
        log: &mut Log,
    ) -> Result<(), String> {
        let mut pending = vec![(top, rules)];
        while let Some((path, outer_rules)) = pending.pop() {
            // The watch comes before the listing, or a file made between the two would be missed.
            let watch = match inotify::add_watch(&self.inotify, &path, EVENTS) {
                Ok(watch) => watch,
                Err(Errno::NOSPC) => {
                    return Err("the system's limit of watches is reached".to_owned());
                }
                Err(_) => continue,
            };
            if let Walk::First(first) = walk {
                if first.is_abandoned.load(SeqCst) {
                    return Err(String::new());
                }
                // Nothing shows which file left a folder before it was watched.
                if first.asked_at.get().is_some_and(|&at| changed_since(&path, at)) {
                    log.push(None);
                }
            }
            let (rules, mut files) = (outer_rules.entering(&path), HashSet::new());
            for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
                let (inner, is_folder) =
                    (entry.path(), entry.file_type().is_ok_and(|it| it.is_dir()));
                if !self.tracks(&rules, &inner, is_folder) {
                    continue;
                }
                if is_folder {
                    pending.push((inner, rules.clone()));
                    continue;
                }
                if let Some(change) = self.news_of(&inner, walk) {
                    self.note(log, &inner, change);
                }
                files.insert(entry.file_name());
                self.files += 1;
                self.check_size()?;
            }
            self.watched.insert(watch, path.clone());
            self.folders.insert(path, Folder { watch, outer_rules, rules, files });
            self.check_size()?;
        }
        Ok(())
    }

    fn news_of(&self, file: &Path, walk: Walk<'_>) -> Option<FileChange> {
        match walk {
            Walk::NewFolder => Some(Created),
            Walk::First(first) => change_after(file, *first.asked_at.get()?),
            Walk::Again { known, events_were_lost } => {
                let change = if known.contains(file) {
                    events_were_lost.then_some(Changed)?
                } else {
                    Created
                };
                changed_since(file, self.right_at - LAG).then_some(change)
            }
        }
    }

    /// Drops `folder` and all under it from the picture, and gives its files and watches.
    fn forget(&mut self, folder: &Path) -> (HashSet<PathBuf>, Vec<i32>) {
        let under =
            self.folders.range(folder.to_owned()..).take_while(|(it, _)| it.starts_with(folder));
        let paths: Vec<_> = under.map(|(path, _)| path.clone()).collect();
        let (mut files, mut watches) = (HashSet::new(), Vec::new());
        for (path, gone) in paths.iter().filter_map(|path| self.folders.remove_entry(path)) {
            watches.push(gone.watch);
            self.watched.remove(&gone.watch);
            files.extend(gone.files.iter().map(|name| path.join(name)));
        }
        self.files -= files.len();
        (files, watches)
    }

    /// Removes those of `watches` that no folder has taken up again.
    fn unwatch(&self, watches: Vec<i32>) {
        for watch in watches.into_iter().filter(|watch| !self.watched.contains_key(watch)) {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// Goes by the files' own times. They cannot show which file has left a folder.
    pub(crate) fn changes_after(&self, time: SystemTime, changes: &mut FileChanges) {
        for (folder, Folder { files, .. }) in &self.folders {
            changes.incomplete |= changed_since(folder, time);
            changes.files.extend(files.iter().filter_map(|name| {
                let file = folder.join(name);
                let change = change_after(&file, time)?;
                Some((file.strip_prefix(&self.root).ok()?.to_owned(), change))
            }));
        }
    }

    fn tracks(&self, rules: &Rules, path: &Path, is_folder: bool) -> bool {
        !path.ends_with(".git")
            && !self.hidden.iter().any(|hidden| hidden.as_os_str() == path.as_os_str())
            && !rules.ignores(path, is_folder)
    }

    fn note(&self, log: &mut Log, path: &Path, change: FileChange) {
        log.push(Some((path.strip_prefix(&self.root).unwrap_or(path).to_owned(), change)));
    }

    fn check_size(&self) -> Result<(), String> {
        if self.files > MOST_FILES || self.folders.len() > MOST_FOLDERS {
            Err(format!("there are more than {MOST_FILES} files or {MOST_FOLDERS} folders"))
        } else {
            Ok(())
        }
    }
}

fn change_after(file: &Path, moment: SystemTime) -> Option<FileChange> {
    let metadata =
        fs::symlink_metadata(file).ok().filter(|it| FileStamp::changed_at(it) > moment)?;
    Some(if metadata.created().is_ok_and(|born| born > moment) { Created } else { Changed })
}

fn changed_since(path: &Path, moment: SystemTime) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| FileStamp::changed_at(&metadata) > moment)
}
