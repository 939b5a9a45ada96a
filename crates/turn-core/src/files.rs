//! Descriptions of changes to files.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The changes to an environment's files between two points in time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileChanges {
    /// An opaque marker for the later point in time. Pass it to
    /// [`Environment::changes`](crate::Environment::changes) to get the changes that follow.
    pub mark: u64,
    /// The net change to each file, keyed by its path relative to the working directory.
    pub files: BTreeMap<PathBuf, FileChange>,
    /// Whether there may be changes that are not listed.
    pub incomplete: bool,
    /// The reason that files are not being tracked, or `None` if they are tracked.
    pub untracked: Option<String>,
}

impl FileChanges {
    /// Creates an empty list of changes that ends at `mark`.
    pub fn new(mark: u64) -> Self {
        Self { mark, ..Self::default() }
    }
}

/// What happened to one file.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    /// The file was created.
    Created,
    /// The file was written to or replaced.
    Changed,
    /// The file was deleted.
    Deleted,
}

/// What a call did to one file. This is for display, and is not sent to the model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileEdit {
    /// The file's path, which is relative if the file is in the working directory. Outside the
    /// Turn's first environment, it starts with the environment's name and a colon.
    pub path: String,
    /// What happened to the file.
    pub change: FileChange,
    /// The hunks of a unified diff. A binary file has none.
    pub diff: String,
    /// Whether the end of the diff is left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

impl FileEdit {
    /// Creates an edit with a complete diff.
    pub fn new(path: impl Into<String>, change: FileChange, diff: impl Into<String>) -> Self {
        Self { path: path.into(), change, diff: diff.into(), is_cut: false }
    }
}
