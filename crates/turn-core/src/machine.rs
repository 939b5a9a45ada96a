//! The trait through which tools run commands, and read and write files.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::SystemTime,
};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Grant, Permissions, Process, ProcessListener, Secrets, ShellCommand};

/// The part of an [`Environment`](crate::Environment) that tools act on. All paths are absolute.
///
/// A machine enforces the permissions itself, because only the machine knows where a symbolic link
/// leads.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Starts a command, and reports its output and its end to `listener`. If the future is dropped,
    /// the command is killed. Afterwards it runs until it ends, is stopped, or the machine shuts down.
    ///
    /// # Errors
    ///
    /// Fails if the command needs approval, is not permitted or cannot be started.
    async fn start(
        &self,
        command: ShellCommand<'_>,
        access: Access<'_>,
        listener: ProcessListener,
    ) -> Result<Box<dyn Process>, MachineError>;

    /// Reads a regular file. Returns `None` if the path does not exist.
    ///
    /// # Errors
    ///
    /// Fails if the file is larger than `limit` bytes, is not a regular file, or cannot be read
    /// with this `access`.
    async fn read(
        &self,
        path: &Path,
        limit: usize,
        access: Access<'_>,
    ) -> Result<Option<FileRead>, MachineError>;

    /// Returns the names of up to `limit` entries of `folder`, in any order. Tools use this to
    /// correct a misspelled path, so a machine that cannot list the folder returns no names.
    async fn list(&self, folder: &Path, limit: usize, access: Access<'_>) -> Vec<OsString> {
        let _ = (folder, limit, access);
        Vec::new()
    }

    /// Applies either all of the writes or none of them, even if the future is dropped.
    ///
    /// # Errors
    ///
    /// Returns [`MachineError::Changed`] if a file does not match its
    /// [`before`](FileWrite::before). Also fails if a write needs approval, is not permitted or
    /// cannot be made, or if the outcome is unknown.
    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError>;

    /// Returns the configured [writable roots](Permissions::writable_roots) that can really be
    /// written on this machine. The model is shown this list.
    fn writable_roots(&self, access: Access<'_>) -> Vec<PathBuf> {
        access.permissions.writable_roots.clone()
    }

    /// Describes the operating system and the shell for the model, as in "Linux, with bash". This is
    /// called for every Step, so it must be fast.
    fn system(&self) -> Option<String> {
        None
    }

    /// Returns the folder that commands receive as `TMPDIR`, if there is one.
    fn temp_folder(&self) -> Option<PathBuf> {
        None
    }

    /// Returns the secrets that tools must mask before they truncate or stream any output from this
    /// machine.
    fn secrets(&self) -> Secrets {
        Secrets::default()
    }
}

/// The permissions for one action on a [`Machine`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Access<'a> {
    /// The workspace, where commands start.
    pub cwd: &'a Path,
    /// The Turn's baseline permissions, plus what the user has granted.
    pub permissions: &'a Permissions,
    /// The reason from an earlier [`MachineError::NeedsApproval`], if the user has approved it.
    pub approved: Option<&'a str>,
    /// Whether a command that asks for network access receives it.
    pub is_network_granted: bool,
    /// Whether a message may suggest that the model ask for more permissions.
    pub can_ask: bool,
}

impl<'a> Access<'a> {
    /// Creates access with these permissions, and with nothing approved or granted.
    pub fn new(cwd: &'a Path, permissions: &'a Permissions) -> Self {
        Self { cwd, permissions, approved: None, is_network_granted: false, can_ask: false }
    }

    /// Checks that the user has approved exactly this `reason`.
    ///
    /// The comparison is exact so that an approval does not cover an action whose meaning changed
    /// while the user was being asked.
    ///
    /// # Errors
    ///
    /// Returns [`MachineError::NeedsApproval`] if the user has approved nothing, or a different
    /// reason.
    pub fn require(&self, reason: impl Into<String>) -> Result<(), MachineError> {
        let reason = reason.into();
        if self.approved == Some(&reason) {
            Ok(())
        } else {
            Err(MachineError::NeedsApproval(reason))
        }
    }
}

/// A file that [`Machine::read`] has read. Create one from [`Bytes`], and then set any other fields
/// that are known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileRead {
    /// The file's contents.
    pub bytes: Bytes,
    /// Whether the last component of the path is a symbolic link to the file.
    pub is_link: bool,
    /// The file's path with every link resolved.
    pub real_path: Option<PathBuf>,
    /// When the file last changed, according to this process's clock.
    pub changed_at: Option<SystemTime>,
    /// Whether credentials were removed from `bytes`.
    pub is_censored: bool,
}

impl From<Bytes> for FileRead {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// The change to one file in a batch for [`Machine::write`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileWrite {
    /// The file's path. Missing parent folders are created.
    pub path: PathBuf,
    /// Whether the new file replaces a symbolic link at `path`. Otherwise the link's target is
    /// written.
    pub replaces_link: bool,
    /// The contents that the file must have now, or else the whole batch fails. `None` means that
    /// the file must not exist.
    pub before: Option<Bytes>,
    /// The file's new contents. `None` deletes the file, or only the link if `path` is a link.
    pub after: Option<Bytes>,
    /// Another file in the batch whose mode this file receives. With `None`, the file keeps its own
    /// mode.
    pub moved_from: Option<PathBuf>,
}

impl FileWrite {
    /// Returns whether the write affects the target of a link at `path`, rather than the link
    /// itself.
    pub fn follows_link(&self) -> bool {
        self.after.is_some() && !self.replaces_link
    }
}

/// The reason that an action on a [`Machine`] failed. The message is written for both the model and
/// the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MachineError {
    /// Nothing was done, because the action needs the user's approval. The sentence describes what
    /// the permissions do not cover.
    #[error("{0}")]
    NeedsApproval(String),
    /// Nothing was done, because the action needs the user's approval. The user can also make a
    /// grant that covers more than this one action.
    #[error("{reason}")]
    NeedsGrant {
        /// A sentence that describes what the permissions do not cover.
        reason: String,
        /// What the user can grant for the turn.
        for_turn: Vec<Grant>,
        /// What the user can grant for the session.
        for_session: Vec<Grant>,
    },
    /// Nothing was done, because this file does not have the contents that the write expected.
    #[error(
        "{} has changed since the edit began, so nothing was written. Call read_file to see it.",
        .0.display()
    )]
    Changed(PathBuf),
    /// Nothing was done, for the given reason.
    #[error("{0}")]
    Failed(String),
    /// The action may have been carried out, completely or in part.
    #[error("The outcome is unknown: {0}. Check what was done before you repeat it.")]
    Unknown(String),
}
