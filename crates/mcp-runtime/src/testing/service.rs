//! Implements the protocol for a [`TestServer`].

use std::{
    borrow::Cow,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use rmcp::{
    ErrorData, Peer, RoleServer, ServerHandler, Service, ServiceExt,
    model::{
        CallToolRequestParams, ClientNotification, ClientRequest, CustomResult, ProtocolVersion,
        ServerCapabilities, ServerConfig, ServerResult, SubscriptionFilter,
    },
    service::{NotificationContext, RequestContext, SubscriptionContext, SubscriptionSink},
};
use serde_json::{Value, json};
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, copy, duplex, split,
};
use tokio_util::io::InspectWriter;

use super::{TestCall, TestServer};

const PIPE_SIZE: usize = 64 * 1024;

impl TestServer {
    /// Starts serving a new connection. Returns the client's reader and writer, and a function that
    /// takes the number of bytes read so far and returns whether more can be read.
    pub(crate) fn accept(&self) -> (DuplexStream, DuplexStream, impl Fn(u64) -> bool + use<>) {
        let (requests, input) = duplex(PIPE_SIZE);
        let (output, replies) = duplex(PIPE_SIZE);
        let written = Arc::<AtomicU64>::default();
        let alive = self.0.state.lock().alive.clone();
        let (server, counter) = (self.clone(), written.clone());
        tokio::spawn(async move { server.serve(input, output, counter).await });
        let is_readable = move |read| alive.is_cancelled() || written.load(SeqCst) > read;
        (replies, requests, is_readable)
    }

    pub(super) async fn serve(
        &self,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        written: Arc<AtomicU64>,
    ) {
        let (alive, on_start) = self.edit(|state| {
            state.log.connections += 1;
            (state.alive.clone(), state.on_start.clone())
        });
        // `rmcp` finishes pending responses when it is stopped. A relay lets a test cut it off
        // instead.
        let (near, far) = duplex(PIPE_SIZE);
        let (mut from_server, mut to_server) = split(near);
        let (reader, writer) = split(far);
        let writer = InspectWriter::new(writer, move |bytes| {
            written.fetch_add(bytes.len() as u64, SeqCst);
        });
        let serving = async {
            if let Some(hook) = on_start
                && !hook(()).await
            {
                return;
            }
            if let Ok(service) =
                RawService(TypedService(self.clone())).serve((reader, writer)).await
            {
                let _ = service.waiting().await;
            }
        };
        tokio::select! {
            biased;
            () = alive.cancelled() => {}
            _ = self.relay(&mut from_server, &mut output) => {}
            () = serving => {}
            _ = copy(&mut input, &mut to_server) => {}
        }
        self.edit(|state| {
            state.log.connections -= 1;
            state.stdio = None;
        });
    }

    /// Copies the server's output. Bytes count as delivered only after a flush, because another
    /// thread writes stdout.
    async fn relay(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = vec![0; PIPE_SIZE];
        while let count @ 1.. = from.read(&mut buffer).await? {
            to.write_all(&buffer[..count]).await?;
            to.flush().await?;
            self.edit(|state| {
                if let Some((_, delivered)) = &mut state.stdio {
                    *delivered += count as u64;
                }
            });
        }
        Ok(())
    }
}

/// A recipient of change notifications.
#[derive(Clone)]
pub(super) enum Listener {
    Peer(Peer<RoleServer>),
    Subscription(Peer<RoleServer>, Box<SubscriptionSink>),
}

impl Listener {
    pub(super) async fn announce(&self) {
        match self {
            Self::Peer(peer) => drop(peer.notify_tool_list_changed().await),
            Self::Subscription(_, sink) => drop(sink.notify_tool_list_changed().await),
        }
    }

    fn register(self, server: &TestServer) {
        server.edit(|state| {
            state.listeners.retain(|(Self::Peer(peer) | Self::Subscription(peer, _))| {
                !peer.is_transport_closed()
            });
            if !state.silent {
                state.listeners.push(self);
            }
        });
    }
}

/// Responds to requests about tools and resources with raw JSON, so that tests can send malformed
/// responses.
struct RawService(TypedService);

impl Service<RoleServer> for RawService {
    async fn handle_request(
        &self,
        request: ClientRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<ServerResult, ErrorData> {
        let server = &self.0.0;
        let resources = server.0.state.lock().resources.clone();
        let answer = match request {
            ClientRequest::ListToolsRequest(_) => self.list().await,
            ClientRequest::CallToolRequest(request) => self.call(request.params, context).await,
            ClientRequest::ListResourcesRequest(_) => {
                let entries = resources.keys().map(|uri| json!({ "uri": uri, "name": uri }));
                Some(json!({ "resources": entries.collect::<Vec<_>>() }))
            }
            ClientRequest::ReadResourceRequest(request) => resources
                .get_key_value(&request.params.uri)
                .map(|(uri, text)| json!({ "contents": [{ "uri": uri, "text": text }] })),
            other => {
                if let ClientRequest::InitializeRequest(_) = other {
                    Listener::Peer(context.peer.clone()).register(server);
                }
                return self.0.handle_request(other, context).await;
            }
        };
        let mut answer = answer.ok_or(ErrorData::internal_error("That failed", None))?;
        if let Some(fields) = answer.as_object_mut().filter(|_| server.0.state.lock().modern) {
            fields.entry("resultType").or_insert("complete".into());
        }
        Ok(CustomResult(answer).into())
    }

    async fn handle_notification(
        &self,
        notification: ClientNotification,
        _: NotificationContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        if let ClientNotification::CancelledNotification(_) = notification {
            self.0.0.edit(|state| state.log.cancelled += 1);
        }
        Ok(())
    }

    fn get_info(&self) -> ServerConfig {
        ServerHandler::get_info(&self.0)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ServerHandler::supported_protocol_versions(&self.0)
    }
}

impl RawService {
    async fn list(&self) -> Option<Value> {
        let (page, hook) = self.0.0.edit(|state| {
            state.log.listings += 1;
            (state.page(), state.on_list.clone())
        });
        match hook {
            Some(hook) => hook(page).await,
            None => Some(page),
        }
    }

    async fn call(
        &self,
        params: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Option<Value> {
        let (call, handler) = self.0.0.edit(|state| {
            let call = TestCall {
                name: params.name.to_string(),
                arguments: json!(params.arguments),
                definition: state.tools.get(&*params.name).cloned(),
                answers: json!(params.input_responses),
                state: params.request_state,
                meta: json!(context.meta),
                peer: context.peer.clone(),
                token: context.meta.get_progress_token(),
            };
            state.log.calls.push(call.clone());
            (call, state.handlers.get(&*params.name).cloned())
        });
        let result = match handler {
            Some(handler) => context.ct.run_until_cancelled(handler(call)).await?,
            None => format!("ran {}", call.name).into(),
        };
        Some(match result {
            Value::String(text) => json!({ "content": [{ "type": "text", "text": text }] }),
            whole => whole,
        })
    }
}

/// Leaves handshakes and subscriptions to `rmcp`.
struct TypedService(TestServer);

impl ServerHandler for TypedService {
    fn get_info(&self) -> ServerConfig {
        let state = self.0.0.state.lock();
        let mut capabilities = ServerCapabilities::default();
        capabilities.tools.get_or_insert_default().list_changed = Some(!state.silent);
        capabilities.resources = (!state.resources.is_empty()).then(Default::default);
        let mut info = ServerConfig::new(capabilities);
        info.instructions.clone_from(&state.instructions);
        info
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Owned(vec![if self.0.0.state.lock().modern {
            ProtocolVersion::V_2026_07_28
        } else {
            ProtocolVersion::V_2025_11_25
        }])
    }

    fn accepted_subscription_filter(
        &self,
        asked: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(asked.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let peer = context.request_context().peer.clone();
        Listener::Subscription(peer, Box::new(context.sink().clone())).register(&self.0);
        context.cancelled().await;
        Ok(())
    }
}
