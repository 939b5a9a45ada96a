use std::{collections::BTreeMap, path::PathBuf};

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
