//! Captures of real folders.
#![allow(clippy::unwrap_used)]

mod cancellation;
#[cfg(target_os = "linux")]
mod files;
mod instructions;
mod plugins;
mod skills;
mod support;
mod world;
