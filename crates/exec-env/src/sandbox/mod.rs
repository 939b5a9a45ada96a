//! Decides what a command may reach, and confines it to that.

mod allowed;
mod bounds;
mod caches;
mod config_copy;
mod confinement;
mod covers;
mod guard;
mod hint;
mod layers;
#[cfg_attr(all(target_os = "linux", feature = "sandbox"), path = "linux/mod.rs")]
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), path = "no_sandbox.rs")]
mod platform;
mod policy;
mod reach;
mod script;
mod session;

pub(crate) use self::{
    bounds::Bounds,
    confinement::{Cleanup, Confinement},
    hint::Hints,
    layers::View,
    platform::ProcessTree,
    policy::Policy,
    reach::Reach,
    session::Sandbox,
};

/// The reason that commands cannot be confined here. Each command then needs the user's approval.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSandbox(pub(crate) String);
