#![doc = include_str!("../README.md")]

mod checkpoints;
mod credentials;
mod edit;
mod failure;
mod files;
mod git;
mod jobs;
mod local;
mod local_folder;
mod process;
mod remote;
mod sandbox;
#[cfg(feature = "testing")]
pub mod testing;
mod tools;
mod watcher;
mod workspace;

pub use checkpoints::{Restored, SkipReason, SkippedFile, TurnChanges, UndoError};
pub use files::FileStamp;
pub use local::Local;
pub use local_folder::LocalFolder;
pub use remote::{Remote, RemoteBuilder};
pub use sandbox::NoSandbox;
pub use tools::{EditTool, Outline, apply_patch, edit_file, read_file, shell, tools};
pub use workspace::Writes;
