//! What tasks share. The unit tests get the same from `shuttle`, which tries their interleavings.

#[cfg(not(test))]
pub(crate) use std::sync::{Mutex, atomic};

#[cfg(not(test))]
pub(crate) use arc_swap::ArcSwap;
#[cfg(test)]
pub(crate) use shuttle::sync::{Mutex, atomic};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[cfg(test)]
pub(crate) use self::interleavings::ArcSwap;

/// The runtime's background tasks, so that a shutdown can end them and wait.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) shutdown: CancellationToken,
}

#[cfg(test)]
#[path = "../tests/unit/interleavings.rs"]
mod interleavings;
