//! What we see of a server's messages before `rmcp` does.
//!
//! `rmcp` hands each notification to a task of its own, so a notice sent before a result may be
//! handled after it. Here they are still in order.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use futures::FutureExt;
use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, ClientRequest, ErrorCode, ErrorData, JsonRpcMessage, RequestId,
        ServerJsonRpcMessage, ServerNotification,
    },
    transport::Transport,
};
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout_at},
};

use super::{freshness::Freshness, in_flight::InFlightCalls, send_queue::SendPermit};

pub(crate) struct ObservedTransport<T> {
    /// The transport is borrowed, so that a second handshake can follow a failed one on it.
    pub(crate) inner: OwnedMutexGuard<T>,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) in_flight: Arc<InFlightCalls>,
    pub(crate) probe: Probe,
}

/// Follows the `server/discover` request. Some older servers never answer it, and `rmcp` would
/// wait 10 s for them, whatever our time-out.
#[derive(Default)]
pub(crate) struct Probe {
    /// When to act as if the server had refused it.
    pub(crate) deadline: Option<Instant>,
    /// Set once the deadline has passed. The server may yet be a modern one that is slow to start.
    pub(crate) expired: Arc<AtomicBool>,
    /// Set while an answer is overdue, until one to anything comes.
    pub(crate) is_silent: Arc<AtomicBool>,
    pending: Option<RequestId>,
    abandoned: Option<RequestId>,
}

impl Probe {
    pub(crate) fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, ..Self::default() }
    }

    /// Notes an answer, and says whether it came too late to be passed on.
    fn is_late_answer(&mut self, id: Option<&RequestId>) -> bool {
        self.is_silent.store(false, SeqCst);
        self.pending.take_if(|pending| id.is_none_or(|id| id == pending));
        self.abandoned.take_if(|abandoned| id == Some(abandoned)).is_some()
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for ObservedTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        mut message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        let mut permit = None;
        if let JsonRpcMessage::Request(request) = &mut message {
            permit = SendPermit::take_from(&mut request.request);
            self.in_flight.record_request(&request.id, &request.request);
            if let ClientRequest::DiscoverRequest(_) = request.request {
                self.probe.pending = Some(request.id.clone());
            }
        }
        self.inner.send(message).inspect(|_| drop(permit))
    }

    // This is cancel-safe, as `rmcp` needs: nothing is awaited between a read and its handling.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let message = match self.probe.deadline.filter(|_| self.probe.pending.is_some()) {
                None => self.inner.receive().await,
                Some(deadline) => match timeout_at(deadline, self.inner.receive()).await {
                    Ok(message) => message,
                    Err(_) => {
                        self.probe.expired.store(true, SeqCst);
                        self.probe.is_silent.store(true, SeqCst);
                        self.probe.abandoned = self.probe.pending.take();
                        let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "no answer", None);
                        return Some(JsonRpcMessage::error(error, self.probe.abandoned.clone()));
                    }
                },
            };
            let Some(message) = message else {
                self.freshness.mark_lost();
                return None;
            };
            if !self.consumes(&message) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Self::Error> {
        self.inner.close().await
    }
}

impl<T> ObservedTransport<T> {
    fn consumes(&mut self, message: &ServerJsonRpcMessage) -> bool {
        match message {
            JsonRpcMessage::Notification(message) => {
                match &message.notification {
                    ServerNotification::ToolListChangedNotification(_) => {
                        self.freshness.invalidate()
                    }
                    ServerNotification::ProgressNotification(it) => {
                        self.in_flight.report_progress(&it.params)
                    }
                    ServerNotification::LoggingMessageNotification(_) => {}
                    _ => return false,
                }
                true
            }
            JsonRpcMessage::Response(response) => self.probe.is_late_answer(Some(&response.id)),
            JsonRpcMessage::Error(error) => self.probe.is_late_answer(error.id.as_ref()),
            JsonRpcMessage::Request(_) => false,
        }
    }
}
