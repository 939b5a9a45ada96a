use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What happened to an environment's files between two moments.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileChanges {
    /// Stands for the later moment.
    pub mark: u64,
    /// The net change of each file, by its path from the working directory.
    pub files: BTreeMap<PathBuf, FileChange>,
    /// Whether more may have changed than is listed.
    pub incomplete: bool,
    /// Why files are not being tracked, if they are not.
    pub untracked: Option<String>,
}

/// What happened to one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    /// It is new.
    Created,
    /// It was written to or replaced.
    Changed,
    /// It is gone.
    Deleted,
}

/// The files that one session's model has read or written. Clones share the record.
///
/// Each Step's typed store holds it. File tools write to it, so that they can tell when a file has
/// changed behind the model's back, and so that the next Step brings in those folders' rules.
#[derive(Debug, Clone, Default)]
pub struct FilesSeen(Arc<Mutex<BTreeMap<String, Seen>>>);

#[derive(Debug, Default)]
struct Seen {
    digests: BTreeMap<PathBuf, [u8; 32]>,
    folders: Arc<BTreeSet<PathBuf>>,
}

impl FilesSeen {
    /// Notes what the model now takes this file to hold. No digest means that the file is gone.
    pub fn record(&self, environment: &str, path: &Path, digest: Option<[u8; 32]>) {
        let mut all = self.0.lock();
        let seen = all.entry(environment.to_owned()).or_default();
        match digest {
            Some(digest) => seen.digests.insert(path.to_owned(), digest),
            None => seen.digests.remove(path),
        };
        if let Some(folder) = path.parent().filter(|folder| !seen.folders.contains(*folder)) {
            Arc::make_mut(&mut seen.folders).insert(folder.to_owned());
        }
    }

    /// The digest last recorded for this file.
    pub fn digest(&self, environment: &str, path: &Path) -> Option<[u8; 32]> {
        self.0.lock().get(environment)?.digests.get(path).copied()
    }

    /// The folders of all files recorded so far.
    pub fn folders(&self, environment: &str) -> Arc<BTreeSet<PathBuf>> {
        self.0.lock().get(environment).map(|seen| seen.folders.clone()).unwrap_or_default()
    }
}
