//! Decides what a command may reach, and confines it to that.

mod allowed;
pub(crate) mod bounds;
mod caches;
pub(crate) mod confinement;
pub(crate) mod covers;
pub(crate) mod guard;
pub(crate) mod hint;
#[cfg_attr(all(target_os = "linux", feature = "sandbox"), path = "linux/mod.rs")]
pub(crate) mod job;
mod policy;
pub(crate) mod reach;
mod script;

pub(crate) use self::policy::Policy;
