//! Finds out whether any code in a folder has changed since a given time.
//!
//! The first search walks the folder. After that, the workspace's watcher says what has been written,
//! and the folder is walked again only if that could change the answer.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fs::{self, FileType, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use turnstep::exec::Local;

use super::{
    languages::Language,
    workspace::{Moment, changed_at},
};

const MAX_ENTRIES: usize = 2_000_000;

/// A write through a memory map has no event until the file is closed, so answers are not kept for ever.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(30);

/// Clones share their answers. Without a watcher, every search walks.
#[derive(Clone, Default)]
pub(crate) struct ChangeSearch {
    watcher: Option<Local>,
    answers: Arc<Mutex<HashMap<Query, Answer>>>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub(super) folder: PathBuf,
    pub(super) after: Moment,
    pub(super) files: Files,
}

/// Which files count as code.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Files {
    /// Every file directly in the folder, which is on the `PATH`.
    Programs,
    /// The files that these languages can load, at any depth.
    Sources { languages: Vec<&'static Language>, except: BTreeSet<PathBuf> },
}

#[derive(Clone)]
struct Answer {
    changed: Option<PathBuf>,
    /// The watcher's mark when this answer was last known to be right.
    mark: u64,
    walked_at: Instant,
}

impl ChangeSearch {
    pub(crate) fn with_watcher(local: Local) -> Self {
        Self { watcher: Some(local), ..Self::default() }
    }

    /// Returns a changed file. A folder that cannot be searched to its end counts as one.
    pub(super) fn find(&self, query: Query) -> Option<PathBuf> {
        let Some(watcher) = &self.watcher else { return query.walk() };
        let earlier = self.answers.lock().get(&query).cloned();
        let earlier = earlier.filter(|answer| answer.walked_at.elapsed() < MAX_ANSWER_AGE);
        let writes = watcher.writes_since(&query.folder, earlier.as_ref().map_or(0, |it| it.mark));
        let are_harmless =
            |files: Vec<PathBuf>| files.iter().all(|file| query.is_unaffected_by(file));
        let (changed, walked_at) = match earlier {
            Some(earlier) if writes.files.is_some_and(are_harmless) => {
                (earlier.changed, earlier.walked_at)
            }
            _ => (query.walk(), Instant::now()),
        };
        self.answers
            .lock()
            .insert(query, Answer { changed: changed.clone(), mark: writes.mark, walked_at });
        changed
    }
}

impl Query {
    fn walk(&self) -> Option<PathBuf> {
        let is_new = |metadata: Metadata| changed_at(&metadata) > self.after;
        let mut pending = vec![self.folder.clone()];
        let mut count = 0;
        while let Some(folder) = pending.pop() {
            let Ok(entries) = fs::read_dir(&folder) else {
                // A folder that cannot be listed can still be entered.
                if folder.join(".").metadata().is_ok_and(is_new) {
                    return Some(folder);
                }
                continue;
            };
            for entry in entries.flatten() {
                count += 1;
                if count == MAX_ENTRIES {
                    return Some(self.folder.clone());
                }
                let Ok(kind) = entry.file_type() else { continue };
                let path = entry.path();
                if kind.is_dir() {
                    if self.searches_in(&entry.file_name()) {
                        pending.push(path);
                    }
                } else if self.counts(&path, kind) && entry.metadata().is_ok_and(is_new) {
                    return Some(path);
                }
            }
        }
        None
    }

    fn searches_in(&self, subfolder: &OsStr) -> bool {
        // Python is told to keep its compiled files elsewhere.
        self.files != Files::Programs && subfolder != ".git" && subfolder != "__pycache__"
    }

    fn counts(&self, path: &Path, kind: FileType) -> bool {
        match &self.files {
            Files::Programs => path.parent() == Some(&self.folder),
            Files::Sources { languages, except } => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let is_source = languages.iter().any(|language| language.loads(&name))
                    || kind.is_symlink() && path.is_dir();
                is_source && !except.contains(path)
            }
        }
    }

    /// A file with several hard links may also have a name that counts.
    fn is_unaffected_by(&self, written: &Path) -> bool {
        written.symlink_metadata().is_ok_and(|metadata| {
            metadata.is_file()
                && metadata.nlink() == 1
                && !self.counts(written, metadata.file_type())
        })
    }
}
