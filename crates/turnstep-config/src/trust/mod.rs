//! What a project may set, and what needs the user's trust first.
//!
//! Config is reloaded while the agent works, so a cloned repository, or the model itself, could
//! otherwise write a file and have a program started outside the sandbox.

mod change_search;
mod format_1;
mod gate;
mod languages;
mod launch;
mod own_code;
mod program;
mod stamps;
mod store;
mod workspace;

pub use self::gate::Definition;
pub(crate) use self::{
    change_search::ChangeSearch,
    gate::admit,
    program::{Program, Vetter, as_it_is},
    stamps::Stamps,
    store::{ProjectTrust, TrustStore, Trusted},
    workspace::Workspace,
};
