use std::{
    fmt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Grant, Permissions, Secrets};

/// The side of an [`Environment`](crate::Environment) that tools act on. Paths are absolute.
///
/// A machine enforces the permissions itself, since only it knows where a link leads.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Runs a command with its input closed, and passes on its output and errors as one stream.
    /// Dropping the future ends the command.
    async fn run(
        &self,
        command: ShellCommand<'_>,
        access: Access<'_>,
        on_output: &mut (dyn for<'a> FnMut(&'a [u8]) + Send),
    ) -> Result<Exit, MachineError>;

    /// Reads a regular file, or gives `None` if nothing is there. More than `limit` bytes is an
    /// error.
    async fn read(
        &self,
        path: &Path,
        limit: usize,
        access: Access<'_>,
    ) -> Result<Option<FileRead>, MachineError>;

    /// Makes all of the writes or none, even if the future is dropped.
    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError>;

    /// Those of the baseline's further folders that can really be written, to tell the model of.
    fn writable_roots(&self, access: Access<'_>) -> Vec<PathBuf> {
        access.permissions.writable_roots.clone()
    }

    /// The folder that commands get as `TMPDIR`, if there is one.
    fn temp_folder(&self) -> Option<PathBuf> {
        None
    }

    /// What tools must mask before they cut or stream anything from here.
    fn secrets(&self) -> Secrets {
        Secrets::default()
    }
}

/// What one action on a [`Machine`] may do.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Access<'a> {
    /// The workspace, where commands start.
    pub cwd: &'a Path,
    /// The Turn's baseline, with what the user has granted.
    pub permissions: &'a Permissions,
    /// The reason of an earlier [`MachineError::NeedsApproval`], if the user has agreed to it.
    pub approved: Option<&'a str>,
    /// Whether a command that asks for the network gets it.
    pub is_network_granted: bool,
    /// Whether the model may be told to ask for more.
    pub can_ask: bool,
}

impl<'a> Access<'a> {
    /// The baseline, with nothing approved.
    pub fn new(cwd: &'a Path, permissions: &'a Permissions) -> Self {
        Self { cwd, permissions, approved: None, is_network_granted: false, can_ask: false }
    }

    /// Passes only if the user has agreed to exactly this, so that an approval lapses if the
    /// action has come to mean something else while they were being asked.
    pub fn require(&self, reason: impl Into<String>) -> Result<(), MachineError> {
        let reason = reason.into();
        if self.approved == Some(&reason) {
            Ok(())
        } else {
            Err(MachineError::NeedsApproval(reason))
        }
    }
}

/// A command for a [`Machine`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ShellCommand<'a> {
    /// The shell code.
    pub script: &'a str,
    /// How long it may run.
    pub timeout: Duration,
    /// Whether it asks to run outside the sandbox.
    pub escalate: bool,
    /// Whether it asks for the network, and to keep the rest of the sandbox.
    pub network: bool,
    /// The further folders that it asks to write in the same way.
    pub writable: &'a [PathBuf],
}

impl<'a> ShellCommand<'a> {
    /// A command that stays in the sandbox.
    pub fn new(script: &'a str, timeout: Duration) -> Self {
        Self { script, timeout, escalate: false, network: false, writable: &[] }
    }
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// With this status. As in a shell, a signal gives 128 plus its number.
    Status(i32),
    /// It ran out of time and was killed.
    TimedOut,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "Exit status: {status}"),
            Self::TimedOut => write!(f, "The command timed out and was killed."),
        }
    }
}

/// What [`Machine::read`] found. Make one from the bytes, and set what else is known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileRead {
    /// What the file holds.
    pub bytes: Bytes,
    /// Whether the path ends in a link to it.
    pub is_link: bool,
    /// Its path with every link resolved.
    pub real_path: Option<PathBuf>,
    /// When it last changed, by this process's clock.
    pub changed_at: Option<SystemTime>,
    /// Whether credentials were left out of the bytes.
    pub is_censored: bool,
}

impl From<Bytes> for FileRead {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// One file's part in [`Machine::write`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileWrite {
    /// The file. Missing folders are made.
    pub path: PathBuf,
    /// Whether a link at `path` gives way to the new file. Otherwise it is written through.
    pub replaces_link: bool,
    /// What it must hold now for the batch to go ahead. With `None` it must not exist.
    pub before: Option<Bytes>,
    /// What it is to hold. `None` removes it, or the link to it.
    pub after: Option<Bytes>,
    /// Another file of the batch whose mode this one takes. Otherwise it keeps its own.
    pub moved_from: Option<PathBuf>,
}

impl FileWrite {
    /// Whether it acts on what a link at its path leads to, and not on the link.
    pub fn follows_link(&self) -> bool {
        self.after.is_some() && !self.replaces_link
    }
}

/// Why a [`Machine`] did not do as it was asked, in words for both the model and the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MachineError {
    /// Nothing was done, because the baseline does not cover what this sentence describes.
    #[error("{0}")]
    NeedsApproval(String),
    /// The same, where a standing approval can grant more than that very action.
    #[error("{reason}")]
    NeedsGrant {
        /// The sentence.
        reason: String,
        /// What the user can grant for the turn.
        for_turn: Vec<Grant>,
        /// What they can grant for the session.
        for_session: Vec<Grant>,
    },
    /// Nothing was done, because this file does not hold what the write expected.
    #[error("{} has changed since it was read. Read it again first.", .0.display())]
    Changed(PathBuf),
    /// Nothing was done, for this reason.
    #[error("{0}")]
    Failed(String),
    /// It may have been done, wholly or in part.
    #[error("The outcome is unknown: {0}. Check what was done before you repeat it.")]
    Unknown(String),
}
