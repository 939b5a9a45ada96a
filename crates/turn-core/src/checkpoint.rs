//! Lets an environment record what each call changes, so that the user can undo it.

use async_trait::async_trait;

use crate::FileEdit;

/// A saved state of an environment's files, which
/// [`Environment::checkpoint`](crate::Environment::checkpoint) returns before a call runs.
///
/// Whatever changes until the checkpoint is finished or dropped counts as the call's work.
#[async_trait]
pub trait Checkpoint: Send + Sync {
    /// Returns a message for the user if some changes will not be undoable.
    fn warning(&self) -> Option<&str> {
        None
    }

    /// Records the changes since the checkpoint was taken, and returns them.
    async fn finish(self: Box<Self>) -> CallChanges;
}

/// What changed in the files while a call ran.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallChanges {
    /// The diffs to show the user.
    pub edits: Vec<FileEdit>,
    /// Messages about changes that cannot be undone.
    pub warnings: Vec<String>,
}
