//! The crate's tests, through its public API.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod bench;

mod approvals;
mod background;
mod blind;
mod caches;
mod changed_files;
mod crashes;
mod credentials;
mod edits;
mod everyday;
mod files;
mod formats;
mod git;
mod hints;
mod inspect;
mod jobs;
mod lookalikes;
mod processes;
mod project_secrets;
mod properties;
mod remote;
mod sandbox;
mod secrets;
mod shell;
mod specs;
mod toolchains;
mod undo;
mod undo_properties;
mod wider;
