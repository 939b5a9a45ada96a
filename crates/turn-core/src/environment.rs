use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::SystemTime,
};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{FileChanges, Machine};

/// A place with files, where the agent works.
#[async_trait]
pub trait Environment: Send + Sync + 'static {
    /// The name that the model knows it by.
    fn name(&self) -> &str;

    /// The working directory, as an absolute path.
    fn cwd(&self) -> &Path;

    /// The user's home there, if it is known and may be read for skills and plugins.
    fn home(&self) -> Option<PathBuf> {
        None
    }

    /// Whether a Step must wait for it, and fail without it.
    fn is_required(&self) -> bool {
        false
    }

    /// Whether it can be used now. This must not wait.
    fn readiness(&self) -> Readiness {
        Readiness::Ready
    }

    /// Waits until it is no longer starting, which must come about within a time-out of its own.
    /// One that has failed may try once more first.
    async fn started(&self) {}

    /// What happened to its files after the moment that `since` stands for, or `None` if it does
    /// not track them. Without `since` there are no changes, only a mark to ask with next time.
    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        let _ = since;
        None
    }

    /// Where tools run commands and change files, or `None` if it can only be inspected.
    fn machine(&self) -> Option<&dyn Machine> {
        None
    }

    /// As [`changes`](Self::changes), but from a time before it was watching, for a session that is
    /// resumed. What it can no longer tell makes the answer `incomplete`.
    async fn changes_after(&self, time: SystemTime) -> Option<FileChanges> {
        let _ = time;
        self.changes(None).await
    }

    /// Answers each probe, in order. They come in a batch so that one round trip can serve them.
    ///
    /// Trouble with one path is a [`Finding`]; an error means that the environment is out of reach.
    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError>;
}

/// The state of an environment or a server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "state", content = "reason")]
#[non_exhaustive]
pub enum Readiness {
    /// It is coming up.
    Starting,
    /// It can be used.
    Ready,
    /// It cannot be used, for this reason.
    Failed(String),
}

/// A question about one absolute path. Links are followed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Probe {
    /// Is anything there? The answer is [`Finding::Exists`].
    Exists(PathBuf),
    /// What folders, or links to folders, does this folder hold? The answer is [`Finding::Folder`].
    List {
        /// The folder.
        path: PathBuf,
        /// The most names to read.
        limit: usize,
    },
    /// What does this regular file hold? The answer is [`Finding::File`].
    Read {
        /// The file.
        path: PathBuf,
        /// The most bytes to read.
        limit: usize,
        /// If set, a file that resolves outside where this folder resolves is
        /// [`Finding::Outside`], and not read.
        within: Option<PathBuf>,
    },
}

/// The answer to a [`Probe`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// Nothing is there.
    Missing,
    /// Something is there.
    Exists,
    /// A folder.
    Folder {
        /// Its path with every link resolved, as `pwd -P` gives it.
        resolved: PathBuf,
        /// The names of the folders in it, sorted, up to the probe's limit.
        names: Vec<OsString>,
        /// Whether there are more.
        cut: bool,
    },
    /// A regular file.
    File {
        /// Its bytes, up to the probe's limit.
        bytes: Bytes,
        /// Whether there are more.
        cut: bool,
    },
    /// The path resolves outside the folder that the probe allows.
    Outside,
    /// The path cannot be read as the probe asks, for this reason.
    Unreadable(String),
}

/// An environment is out of reach, for the reason given.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EnvironmentError(pub String);
