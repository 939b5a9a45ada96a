use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ClientRequest, ServerPeerInfo, ServerResult},
    service::{PeerRequestOptions, RequestHandle},
};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{sync::DropGuard, task::TaskTracker};

use super::elicitation::Elicitor;
use crate::{
    config::ServerConfig,
    transport::{Freshness, InFlightCall, InFlightCalls, ListingLimit, SendPermit, SendQueue},
};

/// A hold on one connection. Revisions and tools share it, and the last to go closes it.
pub(crate) struct Connection {
    pub(crate) link: Arc<Link>,
    pub(crate) _close_on_drop: DropGuard,
}

/// One connection to a server. Holding this does not keep it open.
pub(crate) struct Link {
    pub(crate) name: Arc<str>,
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) elicitor: Option<Arc<dyn Elicitor>>,
    pub(crate) peer: Peer<RoleClient>,
    pub(crate) info: Arc<ServerPeerInfo>,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) in_flight: Arc<InFlightCalls>,
    pub(crate) send_queue: SendQueue,
    /// Whether notices and results share one stream, and so keep their order.
    pub(crate) is_ordered: bool,
    /// Whether the server has said that it will announce changes.
    pub(crate) announces_changes: AtomicBool,
    pub(crate) was_used: AtomicBool,
    /// Cancellations on their way out, which must leave before the connection closes.
    pub(crate) cancellations: TaskTracker,
}

impl Link {
    /// Whether it speaks a version with no `initialize`, from 2026-07-28 on.
    pub(crate) fn is_modern(&self) -> bool {
        !self.info.protocol_version.has_initialize()
    }

    /// Waits for the listings that are due, and says whether they came in time.
    pub(crate) async fn catch_up(&self, limit: ListingLimit) -> bool {
        // A listing has a time-out of its own. This one ends a wait on a server that has stuck.
        timeout(2 * self.config.startup_timeout, self.freshness.catch_up(limit)).await.is_ok()
    }

    /// Waits until a request may be written, for as long as a call may take from `since`.
    pub(crate) async fn queue(&self, since: Instant) -> Result<SendPermit, String> {
        let entering = timeout_at(since + self.config.tool_timeout, self.send_queue.enter());
        let behind = |_| format!("the MCP server `{}` is behind with other calls.", self.name);
        entering.await.map_err(behind)
    }

    /// Sends `request` once. Dropping the future tells the server to stop working on it.
    pub(crate) async fn request(
        &self,
        mut request: ClientRequest,
        call: Option<&InFlightCall>,
    ) -> Result<ServerResult, ServiceError> {
        if let Some(call) = call {
            self.was_used.store(true, SeqCst);
            call.tag(&mut request);
        }
        let options = PeerRequestOptions::no_options();
        let handle = self.peer.send_cancellable_request(request, options).await?;
        let mut pending = CancelOnDrop { handle: None, cancellations: &self.cancellations };
        let response = (&mut pending.handle.insert(handle).rx).await;
        pending.handle = None;
        response.unwrap_or(Err(ServiceError::TransportClosed))
    }
}

struct CancelOnDrop<'a> {
    handle: Option<RequestHandle<RoleClient>>,
    cancellations: &'a TaskTracker,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.handle.take(), Handle::try_current()) {
            let reason = "the client no longer waits for this".to_owned();
            self.cancellations.spawn_on(handle.cancel(Some(reason)), &runtime);
        }
    }
}
