//! Keeps a command from leaving code that the user's own git would run.
//!
//! The user's repositories are sealed before a command starts. A mount cannot tell `git init` from
//! a planted hook, so what the command makes is disarmed when it ends.

mod config;
mod disarm;
mod repository;
mod search;
mod sweep;

use std::path::Path;

pub(super) use self::{
    repository::{Repository, has_the_parts},
    search::{Search, around, history_around, users_configs_in},
    sweep::{KIND, Sweep},
};
use super::{folder, resolve::resolve};

/// Git itself reads no larger `.git` file.
const LARGEST: usize = 1 << 20;

/// Gives more than `LARGEST` bytes if the file is larger.
fn read_small(path: &Path) -> Option<Vec<u8>> {
    folder::read_past(&folder::open(&resolve(path).ok()?.real).ok()??, LARGEST).ok()
}
