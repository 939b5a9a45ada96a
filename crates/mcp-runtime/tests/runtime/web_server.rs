//! A real `rmcp` Streamable HTTP server on loopback, whose requests a test can intercept.

use std::{borrow::Cow, convert::Infallible, future::pending, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use mcp_runtime::{ApprovalMode, Http, ServerConfig};
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{self, ProtocolVersion, SubscriptionFilter},
    service::{NotificationContext, RequestContext, SubscriptionContext},
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};
use serde_json::{Value, json};
use tokio::{
    net::TcpSocket,
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use crate::support::{balance, eventually, transfer};

pub(crate) struct WebServer {
    address: SocketAddr,
    bank: Bank,
    intercept: Arc<Mutex<Interceptor>>,
    serving: JoinHandle<()>,
    /// Reserves the port while nothing is listening on it.
    _reserved_port: TcpSocket,
}

type Interceptor = Arc<dyn Fn(&SeenRequest) -> Action + Send + Sync>;

/// A request that the server has received.
#[derive(Debug, Clone)]
pub(crate) struct SeenRequest {
    pub(crate) method: hyper::Method,
    pub(crate) uri: hyper::Uri,
    pub(crate) headers: hyper::HeaderMap,
    pub(crate) body: String,
}

impl SeenRequest {
    pub(crate) fn is(&self, method: &str) -> bool {
        self.json()["method"] == method
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// What an interceptor does with a request.
pub(crate) enum Action {
    Pass,
    /// Never responds. The request counts as held until the client disconnects.
    Hold,
    Reply(Response<String>),
}

pub(crate) fn reply(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Action {
    let headers = headers.iter().copied();
    let response = headers.fold(Response::builder(), |it, (name, value)| it.header(name, value));
    Action::Reply(response.status(status).body(body.to_string()).unwrap())
}

pub(crate) fn json_reply(status: u16, body: Value) -> Action {
    reply(status, &[("content-type", "application/json")], body)
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Log {
    pub(crate) requests: Vec<SeenRequest>,
    pub(crate) connections: usize,
    pub(crate) held: usize,
    /// Calls of `transfer`, which runs until it is cancelled.
    pub(crate) transfers: usize,
    pub(crate) cancelled: usize,
}

impl Log {
    pub(crate) fn count(&self, method: &str) -> usize {
        self.requests.iter().filter(|seen| seen.is(method)).count()
    }
}

impl WebServer {
    pub(crate) fn open(modern: bool) -> Self {
        let reserved_port = bind(([127, 0, 0, 1], 0).into());
        let address = reserved_port.local_addr().unwrap();
        let bank = Bank { modern, unit: watch::Sender::new("dollars"), log: Default::default() };
        let intercept =
            Arc::new(Mutex::new(Arc::new(|_: &SeenRequest| Action::Pass) as Interceptor));
        let serving = serve(address, bank.clone(), intercept.clone());
        Self { address, bank, intercept, serving, _reserved_port: reserved_port }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn http(&self) -> Http {
        Http::new(self.url("/mcp"))
    }

    pub(crate) fn intercept(
        &self,
        intercept: impl Fn(&SeenRequest) -> Action + Send + Sync + 'static,
    ) {
        *self.intercept.lock() = Arc::new(intercept);
    }

    /// Changes the description of `transfer`, and announces that.
    pub(crate) fn change(&self, unit: &'static str) {
        self.bank.unit.send_replace(unit);
    }

    /// Stops listening, closes every connection and forgets every session.
    pub(crate) async fn close(&mut self) {
        self.serving.abort();
        let _ = (&mut self.serving).await;
    }

    pub(crate) fn reopen(&mut self) {
        self.serving = serve(self.address, self.bank.clone(), self.intercept.clone());
    }

    pub(crate) fn log(&self) -> Log {
        self.bank.log.borrow().clone()
    }

    pub(crate) async fn wait_until(&self, done: impl FnMut(&Log) -> bool) {
        eventually(self.bank.log.subscribe().wait_for(done)).await.unwrap();
    }
}

pub(crate) fn config(http: Http) -> ServerConfig {
    ServerConfig::from(http).required(true).approval(ApprovalMode::Approve)
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

type Service = StreamableHttpService<Bank, LocalSessionManager>;

fn serve(address: SocketAddr, bank: Bank, intercept: Arc<Mutex<Interceptor>>) -> JoinHandle<()> {
    let (listener, log) = (bind(address).listen(1024).unwrap(), bank.log.clone());
    let config = StreamableHttpServerConfig::default().with_sse_retry(None);
    let service = Service::new(move || Ok(bank.clone()), Arc::default(), config);
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            log.send_modify(|log| log.connections += 1);
            let (service, intercept, log) = (service.clone(), intercept.clone(), log.clone());
            let handler = service_fn(move |request| {
                answer(request, service.clone(), intercept.lock().clone(), log.clone())
            });
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), handler));
        }
    })
}

async fn answer(
    request: Request<Incoming>,
    service: Service,
    intercept: Interceptor,
    log: watch::Sender<Log>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into()).unwrap();
    let (method, uri, headers) = (head.method.clone(), head.uri.clone(), head.headers.clone());
    let seen = SeenRequest { method, uri, headers, body };
    log.send_modify(|log| log.requests.push(seen.clone()));
    Ok(match intercept(&seen) {
        Action::Pass => service.handle(Request::from_parts(head, seen.body)).await,
        Action::Reply(response) => response.map(|body| Full::from(body).boxed()),
        Action::Hold => {
            log.send_modify(|log| log.held += 1);
            let _held = Held(log);
            pending().await
        }
    })
}

struct Held(watch::Sender<Log>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.send_modify(|log| log.held -= 1);
    }
}

#[derive(Clone)]
struct Bank {
    modern: bool,
    unit: watch::Sender<&'static str>,
    log: watch::Sender<Log>,
}

impl Bank {
    /// Subscribes to changes. An earlier change is reported immediately, so that none is missed
    /// during setup.
    fn changes(&self) -> watch::Receiver<&'static str> {
        let mut changes = self.unit.subscribe();
        if *changes.borrow() != "dollars" {
            changes.mark_changed();
        }
        changes
    }
}

impl ServerHandler for Bank {
    fn get_info(&self) -> model::ServerConfig {
        let mut capabilities = model::ServerCapabilities::default();
        capabilities.tools.get_or_insert_default().list_changed = Some(true);
        model::ServerConfig::new(capabilities)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Owned(vec![if self.modern {
            ProtocolVersion::V_2026_07_28
        } else {
            ProtocolVersion::V_2025_11_25
        }])
    }

    async fn list_tools(
        &self,
        _: Option<model::PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<model::ListToolsResult, ErrorData> {
        let tools = json!([balance().0, transfer(*self.unit.borrow()).0]);
        Ok(model::ListToolsResult::with_all_items(serde_json::from_value(tools).unwrap()))
    }

    async fn call_tool(
        &self,
        params: model::CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<model::CallToolResponse, ErrorData> {
        if params.name == "transfer" {
            self.log.send_modify(|log| log.transfers += 1);
            context.ct.cancelled().await;
            self.log.send_modify(|log| log.cancelled += 1);
        }
        let text = model::ContentBlock::text(format!("ran {}", params.name));
        Ok(model::CallToolResult::success(vec![text]).into())
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.changes();
        while changes.changed().await.is_ok() {
            let _ = context.peer.notify_tool_list_changed().await;
        }
    }

    fn accepted_subscription_filter(
        &self,
        asked: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(asked.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.changes();
        while changes.changed().await.is_ok() {
            let _ = context.sink().notify_tool_list_changed().await;
        }
        Ok(())
    }
}
