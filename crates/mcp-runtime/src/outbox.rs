//! Bounds the calls that have been checked but not yet written to a server's stream.
//!
//! The rest wait unchecked, so a notice that comes while they wait still stops them. It also has
//! many sessions go through a few at a time, while their memory is in the processor's cache.

use std::{sync::Arc, time::Duration};

use rmcp::model::{ClientRequest, GetExtensions};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// As many as one reply runs at once.
const PLACES: usize = 16;

/// There are no places to wait for where each request has a stream of its own.
pub(crate) struct Outbox(Option<Arc<Semaphore>>);

impl Outbox {
    pub(crate) fn new(is_one_stream: bool) -> Self {
        Self(is_one_stream.then(|| Arc::new(Semaphore::new(PLACES))))
    }

    /// Waits for a place, in the order of asking, for at most `limit`.
    pub(crate) async fn enter(&self, limit: Duration) -> Option<Place> {
        let permit = match &self.0 {
            Some(places) => Some(timeout(limit, places.clone().acquire_owned()).await.ok()?.ok()?),
            None => None,
        };
        Some(Place { _permit: permit.map(Arc::new) })
    }
}

/// Travels with a request as far as the transport, which drops it once the request is written.
#[derive(Clone)]
pub(crate) struct Place {
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Place {
    pub(crate) fn give_to(self, mut request: ClientRequest) -> ClientRequest {
        request.extensions_mut().insert(self);
        request
    }

    pub(crate) fn take_from(request: &mut ClientRequest) -> Option<Self> {
        request.extensions_mut().remove()
    }
}
