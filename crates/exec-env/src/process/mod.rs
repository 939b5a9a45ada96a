//! Child processes and temporary folders that are cleaned up even if this process is killed.

mod group;
mod scratch;

pub(crate) use self::{group::Group, scratch::Scratch};
