//! Observes a server's messages before `rmcp` handles them.
//!
//! `rmcp` spawns a task for each notification, so a notification that was sent before a result may
//! be handled after it. At this point, the messages are still in order.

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

/// A transport that handles change and progress notifications itself, and times out the version
/// probe.
pub(crate) struct ObservedTransport<T> {
    /// The transport is only borrowed, so that a second handshake can use it after a failed one.
    pub(crate) inner: OwnedMutexGuard<T>,
    pub(crate) freshness: Arc<Freshness>,
    pub(crate) in_flight: Arc<InFlightCalls>,
    pub(crate) probe: Probe,
}

/// The state of the `server/discover` request. Some legacy servers never respond to it, and `rmcp`
/// would wait 10 s for them regardless of the configured timeout.
#[derive(Default)]
pub(crate) struct Probe {
    /// When to treat the probe as rejected.
    pub(crate) deadline: Option<Instant>,
    /// Whether the deadline has passed. The server may still be a modern one that starts slowly.
    pub(crate) expired: Arc<AtomicBool>,
    /// Whether a response is overdue. A response to any request clears this.
    pub(crate) is_silent: Arc<AtomicBool>,
    /// The id of the probe while its response is awaited.
    pending: Option<RequestId>,
    /// The id of a probe that has timed out.
    abandoned: Option<RequestId>,
}

impl Probe {
    pub(crate) fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, ..Self::default() }
    }

    /// Records a response, and returns whether it belongs to a probe that has timed out.
    fn is_late_answer(&mut self, id: Option<&RequestId>) -> bool {
        self.is_silent.store(false, SeqCst);
        if id.is_none() || id == self.pending.as_ref() {
            self.pending = None;
        }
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

    // This is cancel-safe, as `rmcp` requires: nothing is awaited between a read and its handling.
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
    /// Handles `message`, and returns whether it should be kept from `rmcp`.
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
