//! What a project may set, and what needs the user's trust first.
//!
//! Config is reloaded while the agent works, so a cloned repository, or the model itself, could
//! otherwise write a file and have a program started outside the sandbox.

mod format_1;
mod gate;
mod languages;
mod launch;
mod mcp_json;
mod own_code;
mod program;
mod review;
mod stamps;
mod store;
mod workspace;

use serde_json::Value;

pub(crate) use self::{
    gate::admit,
    mcp_json::read_mcp_json,
    program::Program,
    review::{Review, vet_programs},
    stamps::Stamps,
    store::{TrustStore, Trusted},
    workspace::Workspace,
};

/// One thing that a project defines, which does nothing until it is trusted exactly as it is.
pub(crate) struct Definition {
    pub(crate) origin: String,
    pub(crate) key: String,
    /// As it is written, with any `${VAR}` in place.
    pub(crate) value: Value,
    /// With those filled in.
    expanded: Value,
    pub(crate) digest: String,
    pub(crate) is_trusted: bool,
    /// Whether its trust is stored as format 1 has it.
    is_of_format_1: bool,
}

impl Definition {
    /// What trust is stored under.
    pub(crate) fn id(&self) -> String {
        format!("{}: {}", self.origin, self.key)
    }

    /// The server's name, if this is a server that waits for trust.
    pub(crate) fn untrusted_server(&self) -> Option<&str> {
        self.key.strip_prefix("mcp_servers.").filter(|_| !self.is_trusted)
    }
}
