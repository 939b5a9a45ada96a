//! Finds out which files have changed.

pub(crate) mod tracker;
mod tree;
