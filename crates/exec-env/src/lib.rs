#![doc = include_str!("../README.md")]

mod action;
mod credentials;
mod digest;
mod edit;
mod failure;
mod group;
mod local;
mod local_folder;
mod policy;
mod remote;
#[cfg(feature = "testing")]
pub mod testing;
mod tools;
mod variables;

pub use local::{Local, NoSandbox};
pub use local_folder::{FileStamp, LocalFolder};
pub use remote::{Remote, RemoteBuilder};
pub use tools::{EditTool, Outline, apply_patch, edit_file, read_file, shell, tools};
