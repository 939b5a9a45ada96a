//! Limits the calls whose contract has been checked but that have not yet been written to a server.
//!
//! Other calls wait before their check, so a change notification that arrives meanwhile still stops
//! them. The limit also makes many sessions proceed a few at a time, while their data is in the
//! processor's cache.

use std::sync::Arc;

use rmcp::model::{ClientRequest, GetExtensions};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The number of permits, which is the number of calls that one reply runs concurrently.
const PERMITS: usize = 16;

/// The queue of one connection. It has no limit if each request has a stream of its own.
pub(crate) struct SendQueue(Option<Arc<Semaphore>>);

impl SendQueue {
    pub(crate) fn new(is_one_stream: bool) -> Self {
        Self(is_one_stream.then(|| Arc::new(Semaphore::new(PERMITS))))
    }

    /// Waits for a permit. Permits are granted in the order of the requests for them.
    pub(crate) async fn enter(&self) -> SendPermit {
        let Some(permits) = self.0.clone() else { return SendPermit::default() };
        SendPermit { _permit: permits.acquire_owned().await.ok().map(Arc::new) }
    }

    /// Returns a permit if one is free now.
    pub(crate) fn try_enter(&self) -> Option<SendPermit> {
        let permit = self.0.clone().map(Semaphore::try_acquire_owned).transpose().ok()?;
        Some(SendPermit { _permit: permit.map(Arc::new) })
    }
}

/// Permission to write one request. It accompanies the request to the transport, which drops it
/// after the write.
#[derive(Clone, Default)]
pub(crate) struct SendPermit {
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl SendPermit {
    pub(crate) fn attach_to(self, mut request: ClientRequest) -> ClientRequest {
        request.extensions_mut().insert(self);
        request
    }

    pub(crate) fn take_from(request: &mut ClientRequest) -> Option<Self> {
        request.extensions_mut().remove()
    }
}
