//! Environments for tests: one that lives in memory, and a real `sshd` to put a remote behind.

mod in_memory;
mod sshd;

pub use in_memory::InMemory;
pub use sshd::Sshd;
