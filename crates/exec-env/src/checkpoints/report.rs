//! What the user learns from showing, undoing or redoing a turn.

use std::{collections::BTreeMap, io, path::PathBuf};

use turn_core::FileChange;

/// What a turn did to the workspace's files.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TurnChanges {
    /// The turn's number in its session.
    pub turn: u64,
    /// The changes as a unified diff, with secrets masked.
    pub diff: String,
}

/// What an undo or a redo did. All paths in the workspace are relative to it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The number of the turn that was undone or redone.
    pub turn: u64,
    /// What was just done to each file. For example, undo deletes a file that the turn created.
    pub files: BTreeMap<PathBuf, FileChange>,
    /// The files that were not restored, or only in part.
    pub skipped: Vec<SkippedFile>,
    /// A folder with the versions that files had between the turn's calls, if a later call replaced
    /// any. A save that the user made during a call may be among them.
    pub intermediate_versions: Option<PathBuf>,
}

/// A file that an undo or a redo could not restore.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedFile {
    /// The file's path.
    pub path: PathBuf,
    /// Why it was not restored.
    pub reason: SkipReason,
    /// A copy of the version that was not restored, if there is one. It is kept for 30 days.
    pub copy: Option<PathBuf>,
}

/// The reason that a file was not restored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SkipReason {
    /// The file has changed since, so it was left alone.
    #[error("it has changed since")]
    ChangedSince,
    /// The user changed the file between two of the turn's calls. It was restored only as far as
    /// their version.
    #[error("it also changed between the agent's calls, and that version stays")]
    ChangedBetweenCalls,
    /// One of its versions is not in the store.
    #[error(
        "turnstep keeps no copy of build folders, credentials, or very large or unreadable files"
    )]
    NotKept,
    /// Reading or writing failed.
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for SkipReason {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The reason that a turn could not be shown, undone or redone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UndoError {
    /// [`Local::keeping_checkpoints_in`](crate::Local::keeping_checkpoints_in) was not called.
    #[error("this environment keeps no checkpoints")]
    NoCheckpoints,
    /// The session has a call running, in this process or another. Nothing was changed.
    #[error("the session is still running a call")]
    CallRunning,
    /// The workspace has been renamed or deleted. Nothing was changed.
    #[error("the folder {} no longer exists", .0.display())]
    NoWorkspace(PathBuf),
    /// The store cannot be read or written. Some files may have been restored, and trying again
    /// completes the job.
    #[error("cannot use the checkpoints in {}", .path.display())]
    Store {
        /// The store's folder.
        path: PathBuf,
        /// What went wrong.
        source: io::Error,
    },
}
