//! Synchronization types. Unit tests replace them with `shuttle`'s, to explore thread
//! interleavings.

#[cfg(not(test))]
pub(crate) use std::sync::{Mutex, atomic};

#[cfg(not(test))]
pub(crate) use arc_swap::ArcSwap;
#[cfg(test)]
pub(crate) use shuttle::sync::{Mutex, atomic};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[cfg(test)]
pub(crate) use self::interleavings::ArcSwap;

/// The runtime's background tasks. A shutdown cancels them and waits for them.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) shutdown: CancellationToken,
}

#[cfg(test)]
#[path = "../tests/unit/interleavings.rs"]
mod interleavings;
