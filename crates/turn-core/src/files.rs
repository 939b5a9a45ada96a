use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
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
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    /// It is new.
    Created,
    /// It was written to or replaced.
    Changed,
    /// It is gone.
    Deleted,
}

/// What a call did to one file. It is for the user to see, and the model is not sent it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileEdit {
    /// The file, from the working directory if it lies there. In any but the Turn's first
    /// environment, that one's name and a colon come first.
    pub path: String,
    /// What happened to it.
    pub change: FileChange,
    /// The hunks of a unified diff. A binary file has none.
    pub diff: String,
    /// Whether the end of the diff is left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

impl FileEdit {
    /// An edit whose diff is whole.
    pub fn new(path: impl Into<String>, change: FileChange, diff: impl Into<String>) -> Self {
        Self { path: path.into(), change, diff: diff.into(), is_cut: false }
    }
}
