//! Bounds the calls that have been checked but not yet written to a server's stream.
//!
//! The rest wait unchecked, so a notice that comes while they wait still stops them. It also has
//! many sessions go through a few at a time, while their memory is in the processor's cache.

use std::sync::Arc;

use rmcp::model::{ClientRequest, GetExtensions};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// As many as one reply runs at once.
const PERMITS: usize = 16;

/// There are no permits to wait for where each request has a stream of its own.
pub(crate) struct SendQueue(Option<Arc<Semaphore>>);

impl SendQueue {
    pub(crate) fn new(is_one_stream: bool) -> Self {
        Self(is_one_stream.then(|| Arc::new(Semaphore::new(PERMITS))))
    }

    /// Waits for a permit, in the order of asking.
    pub(crate) async fn enter(&self) -> SendPermit {
        let Some(permits) = self.0.clone() else { return SendPermit::default() };
        SendPermit { _permit: permits.acquire_owned().await.ok().map(Arc::new) }
    }

    /// Takes a permit if one is free now.
    pub(crate) fn try_enter(&self) -> Option<SendPermit> {
        let permit = self.0.clone().map(Semaphore::try_acquire_owned).transpose().ok()?;
        Some(SendPermit { _permit: permit.map(Arc::new) })
    }
}

/// Travels with a request as far as the transport, which drops it once the request is written.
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
