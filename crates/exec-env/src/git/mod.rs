//! Reads git's repositories, config files and ignore rules. Nothing here runs a repository's code.

pub(crate) mod config;
mod ignore_rules;
mod repository;

use std::path::Path;

pub(crate) use self::{
    ignore_rules::Rules,
    repository::{Repository, has_the_parts, hooks_in},
};
use crate::files::{folder, resolve};

/// The largest config or pointer file that is read. Git itself reads no larger `.git` file.
const LARGEST: usize = 1 << 20;

/// Reads a file of git's. If the file is too large, the result is longer than `LARGEST`.
fn read_small(path: &Path) -> Option<Vec<u8>> {
    folder::read_past(&folder::open(&resolve(path).ok()?.real).ok()??, LARGEST).ok()
}
