//! Test helpers: an in-memory environment, and a real `sshd` for a remote to connect to.

mod in_memory;
mod sshd;

pub use in_memory::InMemory;
pub use sshd::Sshd;
