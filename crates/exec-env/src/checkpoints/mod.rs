//! Keeps earlier versions of the workspace's files, so that a turn can be undone.
//!
//! Each workspace has one [`Store`], which is a folder with this layout in format 1:
//!
//! | Path | Contents |
//! |---|---|
//! | `format` | the format's version |
//! | `usage` | the store's size; this is also the lock for writing |
//! | `objects/` | the contents of files, named by their SHA-256 digests |
//! | `baselines/` | for each process, the last known version of every file, and its running calls |
//! | `sessions/` | for each session, one file per turn with its changes, undos and redos |
//! | `secret-files` | the digests of the objects whose secrets must be masked |
//! | `copies/` | versions that an undo or a redo did not put back, for the user to pick up |
//!
//! Objects are written first, then the turn's changes, and then the baseline. A process that is
//! killed in between therefore finds the same changes again, and never refers to a missing object.

mod baseline;
mod copies;
mod diff;
mod history;
mod objects;
mod prune;
mod recorder;
mod report;
mod restore;
mod store;
mod undo;

pub use self::report::{Restored, SkipReason, SkippedFile, TurnChanges, UndoError};
pub(crate) use self::{
    diff::Differ,
    history::{NetChanges, notices},
    recorder::Recorder,
    store::{LockedStore, Store},
    undo::Direction,
};
