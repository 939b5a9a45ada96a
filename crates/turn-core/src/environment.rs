//! The trait through which turnstep inspects the files of a place where the agent works.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::SystemTime,
};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Checkpoint, FileChanges, Machine, Turn};

/// A file system in which the agent works, such as a local folder or a remote machine.
#[async_trait]
pub trait Environment: Send + Sync + 'static {
    /// Returns the name that identifies the environment to the model.
    fn name(&self) -> &str;

    /// Returns the working directory as an absolute path.
    fn cwd(&self) -> &Path;

    /// Returns the user's home directory in this environment, if it is known and may be searched
    /// for skills and plugins.
    fn home(&self) -> Option<PathBuf> {
        None
    }

    /// Returns whether a Step must wait for this environment, and fail if it is unavailable.
    fn is_required(&self) -> bool {
        false
    }

    /// Returns the environment's current state. This method must not block.
    fn readiness(&self) -> Readiness {
        Readiness::Ready
    }

    /// Waits until the environment is no longer starting.
    ///
    /// An implementation must apply its own timeout. If the environment has already failed, it may
    /// try to start once more before it returns.
    async fn started(&self) {}

    /// Returns the changes to files after the [mark](FileChanges::mark) `since`, or `None` if the
    /// environment does not track files.
    ///
    /// If `since` is `None`, the result lists no changes, and only provides a mark for the next
    /// call.
    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        let _ = since;
        None
    }

    /// Returns the machine on which tools run commands and change files, or `None` if the
    /// environment can only be inspected.
    fn machine(&self) -> Option<&dyn Machine> {
        None
    }

    /// Returns the changes to files after `time`, which may be before tracking began. A resumed
    /// session uses this instead of [`changes`](Self::changes).
    ///
    /// If some changes can no longer be determined, the result is
    /// [incomplete](FileChanges::incomplete).
    async fn changes_after(&self, time: SystemTime) -> Option<FileChanges> {
        let _ = time;
        self.changes(None).await
    }

    /// Saves the state of the files before a call of `turn` runs. Returns `None` if the environment
    /// does not keep checkpoints, or cannot do so now.
    ///
    /// This is also the last moment to discover [secrets](Machine::secrets) that the call could show.
    async fn checkpoint(&self, turn: &Turn) -> Option<Box<dyn Checkpoint>> {
        let _ = turn;
        None
    }

    /// Returns sentences that the model should know about this environment, such as that the user
    /// has undone a turn. This is called for every Step, so it must be fast.
    fn notes(&self, turn: &Turn) -> Vec<String> {
        let _ = turn;
        Vec::new()
    }

    /// Returns one finding for each probe, in order. Probes are batched so that a remote
    /// environment can answer them in one round trip.
    ///
    /// # Errors
    ///
    /// Fails if the environment is unreachable. A problem with a single path is reported as a
    /// [`Finding`] instead.
    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError>;
}

/// The state of an environment or a server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "state", content = "reason")]
#[non_exhaustive]
pub enum Readiness {
    /// The environment or server is still starting.
    Starting,
    /// The environment or server can be used.
    Ready,
    /// The environment or server cannot be used, for the given reason.
    Failed(String),
}

/// A query about one absolute path. Symbolic links are followed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Probe {
    /// Checks whether the path exists. If it does, the answer is [`Finding::Exists`].
    Exists(PathBuf),
    /// Lists the subfolders of a folder, including links to folders. The answer is
    /// [`Finding::Folder`].
    List {
        /// The folder to list.
        path: PathBuf,
        /// The maximum number of names to read.
        limit: usize,
    },
    /// Reads a regular file. The answer is [`Finding::File`].
    Read {
        /// The file to read.
        path: PathBuf,
        /// The maximum number of bytes to read.
        limit: usize,
        /// A folder that must contain the file once the links in both paths are resolved. A file
        /// outside that folder is not read, and the answer is [`Finding::Outside`].
        within: Option<PathBuf>,
    },
}

/// The answer to a [`Probe`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// The path does not exist.
    Missing,
    /// The path exists.
    Exists,
    /// The path is a folder.
    Folder {
        /// The folder's path with every link resolved, as `pwd -P` prints it.
        resolved: PathBuf,
        /// The names of the subfolders, sorted, up to the probe's limit.
        names: Vec<OsString>,
        /// Whether the limit cut the list short.
        cut: bool,
    },
    /// The path is a regular file.
    File {
        /// The file's contents, up to the probe's limit.
        bytes: Bytes,
        /// Whether the file is larger than the limit.
        cut: bool,
    },
    /// The path resolves outside the folder that the probe allows.
    Outside,
    /// The path cannot be read in the way that the probe asks, for the given reason.
    Unreadable(String),
}

/// The error returned when an environment is unreachable. It holds the reason.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EnvironmentError(pub String);
