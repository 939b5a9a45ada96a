//! The crate's tests, through its public API.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod bench;

mod approvals;
mod edits;
mod everyday;
mod files;
mod inspect;
mod processes;
mod properties;
mod remote;
mod sandbox;
mod secrets;
mod shell;
mod specs;
