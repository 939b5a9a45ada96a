//! Finds out what has changed in the workspace, without walking it.
//!
//! The [`Tree`] knows every folder, and learns from the kernel where something has happened. The
//! [`Snapshot`] then compares those places with what it saw there before. An event only says where to
//! look, so the order and kind of events do not matter. A folder that has no watch is simply looked
//! at every time.

mod coverage;
#[cfg_attr(not(target_os = "linux"), path = "no_events.rs")]
mod events;
mod log;
mod snapshot;
mod tree;
mod version;

pub(crate) use self::{
    coverage::Coverage,
    log::{ChangeLog, Log},
    snapshot::{Entry, Snapshot, Update},
    tree::{Scope, Stale, Tree},
    version::{Change, Digest, MAX_FILE_BYTES, StoredPath, Version},
};

/// Something that happened in a watched folder.
struct Event {
    /// The folder's watch.
    watch: i32,
    /// The entry that it happened to, or `None` for the folder itself.
    name: Option<std::ffi::OsString>,
    is_folder: bool,
    /// Whether the entry was removed or renamed, rather than created or written.
    is_moved_or_removed: bool,
}
