//! A small HTTP server that gives scripted answers, down to how they are split and how they end.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    vec,
};

use model_wire::{HttpModel, Provider, Wire};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use turn_core::{Delta, Head, Item, Model, ModelError, ModelErrorKind, Reply, Request, Usage};

pub(crate) const WIRES: [Wire; 3] = [Wire::Responses, Wire::Chat, Wire::Messages];
pub(crate) const KEY: &str = "sk-test/0123456789";

/// Asks a model on `wire` once, and has the server give `answer`.
pub(crate) async fn exchange(wire: Wire, answer: Answer) -> Outcome {
    ask(&Server::start([answer]).await.model(wire)).await
}

pub(crate) async fn ask(model: &dyn Model) -> Outcome {
    let request = Request::encode(model, Head::default(), &[Item::User("Hi".into())]);
    let (mut text, mut reasoning, mut usage) = (String::new(), String::new(), Usage::default());
    let mut call_deltas = Vec::new();
    let mut on_delta = |delta| match delta {
        Delta::Text(piece) => text += &piece,
        Delta::Reasoning(piece) => reasoning += &piece,
        Delta::Usage(so_far) => usage = so_far,
        other => call_deltas.push(other),
    };
    let result = model.send(&request, &mut on_delta).await;
    Outcome { result, text, reasoning, usage, call_deltas }
}

/// What `send` gave, and its deltas joined.
#[derive(Debug, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) result: Result<Reply, ModelError>,
    pub(crate) text: String,
    pub(crate) reasoning: String,
    pub(crate) usage: Usage,
    pub(crate) call_deltas: Vec<Delta>,
}

impl Outcome {
    pub(crate) fn kind(&self) -> Option<ModelErrorKind> {
        self.result.as_ref().err().map(|error| error.kind)
    }

    /// The error's message after the host, whose port varies.
    pub(crate) fn message(&self) -> &str {
        let (host, message) = self.result.as_ref().unwrap_err().message.split_once(' ').unwrap();
        assert!(host.starts_with("127.0.0.1:"), "{host}");
        message
    }
}

#[derive(Clone)]
pub(crate) struct Answer {
    status: u16,
    headers: String,
    chunks: Vec<Vec<u8>>,
    end: End,
}

#[derive(Clone)]
pub(crate) enum End {
    Clean,
    /// The connection closes in the middle of the body.
    Drop,
    /// The connection stays open and silent.
    Hang,
    /// These bytes are sent until the client hangs up.
    Repeat(Vec<u8>),
}

impl Answer {
    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        let chunks = vec![body.to_string().into_bytes()];
        Self { status, headers: String::new(), chunks, end: End::Clean }
    }

    pub(crate) fn stream(body: impl Into<Vec<u8>>) -> Self {
        Self::chunked([body])
    }

    pub(crate) fn chunked(chunks: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        let chunks = chunks.into_iter().map(Into::into).collect();
        Self { chunks, ..Self::new(200, "") }.header("content-type", "text/event-stream")
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub(crate) fn end(self, end: End) -> Self {
        Self { end, ..self }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Seen {
    pub(crate) connection: usize,
    pub(crate) target: String,
    pub(crate) headers: HashMap<String, String>,
    pub(crate) body: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
    /// Answers to these paths, which take none from the list.
    routes: Arc<Mutex<HashMap<String, Answer>>>,
    answers: Arc<Mutex<vec::IntoIter<Answer>>>,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    pub(crate) async fn start(answers: impl Into<Vec<Answer>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("http://{address}/v1");
        let answers = Arc::new(Mutex::new(answers.into().into_iter()));
        let server = Self { address, url, routes: Arc::default(), answers, seen: Arc::default() };
        let serving = server.clone();
        tokio::spawn(async move {
            for connection in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                tokio::spawn(serving.clone().serve(socket, connection));
            }
        });
        server
    }

    pub(crate) fn route(&self, path: &str, answer: Answer) -> &Self {
        self.routes.lock().unwrap().insert(path.to_owned(), answer);
        self
    }

    pub(crate) fn provider(&self, wire: Wire) -> Provider {
        Provider::new(wire, &self.url).api_key(KEY)
    }

    pub(crate) fn model(&self, wire: Wire) -> HttpModel {
        self.provider(wire).model("m").unwrap()
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    async fn serve(self, socket: TcpStream, connection: usize) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut socket = BufReader::new(socket);
        loop {
            let seen = read_request(&mut socket, connection).await?;
            let routed = self.routes.lock().unwrap().get(&seen.target).cloned();
            let routed = routed.or_else(|| {
                (!seen.headers.contains_key("content-length")).then(|| Answer::new(404, ""))
            });
            self.seen.lock().unwrap().push(seen);
            let answer = routed.or_else(|| self.answers.lock().unwrap().next());
            // With no answer left, the server says nothing at all.
            let Some(Answer { status, headers, chunks, end }) = answer else {
                return std::future::pending().await;
            };
            let head =
                format!("HTTP/1.1 {status} X\r\n{headers}transfer-encoding: chunked\r\n\r\n");
            let mut bytes = head.into_bytes();
            bytes.extend(chunks.iter().filter(|chunk| !chunk.is_empty()).flat_map(|it| frame(it)));
            if matches!(end, End::Clean) {
                bytes.extend(frame(b""));
            }
            socket.write_all(&bytes).await?;
            match end {
                End::Clean => {}
                End::Drop => return Ok(()),
                End::Hang => return std::future::pending().await,
                End::Repeat(chunk) => loop {
                    socket.write_all(&frame(&chunk)).await?;
                },
            }
        }
    }
}

fn frame(chunk: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()
}

async fn read_request(socket: &mut BufReader<TcpStream>, connection: usize) -> io::Result<Seen> {
    let mut lines = socket.lines();
    let first = lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let target = first.split(' ').nth(1).unwrap().to_owned();
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(": ") {
        headers.insert(name.to_owned(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    socket.read_exact(&mut body).await?;
    Ok(Seen { connection, target, headers, body })
}

/// Encodes a conversation as an agent loop does: in the appended form, if the model has one.
pub(crate) fn encode_as_a_loop_does(model: &dyn Model, head: Head<'_>, items: &[Item]) -> Request {
    let Some(appender) = model.tool_appender() else { return Request::encode(model, head, items) };
    let mut out = Vec::new();
    appender.head(head, &mut out);
    let head_len = out.len();
    for items in items.chunk_by(|_, next| !next.starts_exchange()) {
        appender.exchange(items, out.len() == head_len, false, &mut out);
    }
    appender.tail(&Default::default(), None, &mut out);
    [out.into()].into_iter().collect()
}
