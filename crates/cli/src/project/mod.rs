//! What a project may set, and what needs the user's trust first.
//!
//! Config is reloaded while the agent works, so a cloned repository, or the model itself, could
//! otherwise write a file and have a program started outside the sandbox.

mod gate;
mod mcp_json;
mod named_files;
mod stamps;
mod store;

use serde_json::Value;

use self::named_files::NamedFile;
pub(crate) use self::{gate::admit, mcp_json::read_mcp_json, stamps::Stamps, store::TrustStore};

/// One thing that a project defines, which does nothing until it is trusted exactly as it is.
pub(crate) struct Definition {
    pub(crate) origin: String,
    pub(crate) key: String,
    /// As it is written, with any `${VAR}` in place.
    pub(crate) value: Value,
    pub(crate) files: Vec<NamedFile>,
    pub(crate) digest: String,
    pub(crate) is_trusted: bool,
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
