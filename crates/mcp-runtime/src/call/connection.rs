//! One connection to a server, and the sending of a single request over it.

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

/// Keeps a [`Link`] open. Revisions and tools share this, and the link closes when the last of them
/// is dropped.
pub(crate) struct Connection {
    pub(crate) link: Arc<Link>,
    pub(crate) _close_on_drop: DropGuard,
}

/// The state of one connection to a server. Only a [`Connection`] keeps it open.
pub(crate) struct Link {
    pub(crate) name: Arc<str>,
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) elicitor: Option<Arc<dyn Elicitor>>,
    pub(crate) peer: Peer<RoleClient>,
    pub(crate) info: Arc<ServerPeerInfo>,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) in_flight: Arc<InFlightCalls>,
    pub(crate) send_queue: SendQueue,
    /// Whether notifications and results share one stream, and so arrive in order.
    pub(crate) is_ordered: bool,
    /// Whether the server has said that it will announce changes to its tools.
    pub(crate) announces_changes: AtomicBool,
    /// Whether any call has been sent.
    pub(crate) was_used: AtomicBool,
    /// The cancellations that are being sent. They must finish before the connection closes.
    pub(crate) cancellations: TaskTracker,
}

impl Link {
    /// Returns whether the protocol version is 2026-07-28 or later, and so has no `initialize`.
    pub(crate) fn is_modern(&self) -> bool {
        !self.info.protocol_version.has_initialize()
    }

    /// Waits until the listing is up to date, and returns `false` if that took too long.
    pub(crate) async fn catch_up(&self, limit: ListingLimit) -> bool {
        // Each listing has its own timeout. This one bounds the whole wait on a server that is
        // stuck.
        timeout(2 * self.config.startup_timeout, self.freshness.catch_up(limit)).await.is_ok()
    }

    /// Waits for a permit to write a request, until the call's timeout has passed `since` its
    /// start.
    pub(crate) async fn queue(&self, since: Instant) -> Result<SendPermit, String> {
        let entering = timeout_at(since + self.config.tool_timeout, self.send_queue.enter());
        entering
            .await
            .map_err(|_| format!("the MCP server `{}` is still busy with other calls.", self.name))
    }

    /// Sends `request` once. Dropping the future cancels the request at the server.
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

/// Cancels a request if it is dropped before the response has arrived.
struct CancelOnDrop<'a> {
    handle: Option<RequestHandle<RoleClient>>,
    cancellations: &'a TaskTracker,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.handle.take(), Handle::try_current()) {
            let reason = "the client is no longer waiting for this request".to_owned();
            self.cancellations.spawn_on(handle.cancel(Some(reason)), &runtime);
        }
    }
}
