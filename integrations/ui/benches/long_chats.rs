//! Times what a user waits for in a chat of 100 turns and in one of 1,000:
//!
//! ```sh
//! cargo bench -p turnstep-ui
//! ```
#![allow(clippy::print_stdout, clippy::unwrap_used)]

use std::{
    fs,
    future::ready,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use turnstep::{
    Capabilities, Delta, HttpModel, Model, ModelError, Part, Piece, Reply, Request, Session, Tool,
    ToolCall, async_trait,
};
use turnstep_ui::{AiSdk, ChatKey, Chats, FolderStore};

const ROUNDS: usize = 15;
const PAGE_MESSAGES: usize = 40;
const CASES: [&str; 5] = [
    "the last page, of an open chat",
    "the last page, of a closed chat",
    "starting a turn, in an open chat",
    "starting a turn, in a closed chat",
    "regenerating, in an open chat",
];

#[tokio::main]
async fn main() {
    let (short, long) = (LongChat::with_turns(100).await, LongChat::with_turns(1_000).await);
    let (mut short_rounds, mut long_rounds) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        short_rounds.push(short.time_each_case().await);
        long_rounds.push(long.time_each_case().await);
    }
    println!("| What | 100 turns | 1,000 turns | Ratio |\n|---|--:|--:|--:|");
    for (index, case) in CASES.iter().enumerate() {
        let [short, long] = [&short_rounds, &long_rounds].map(|rounds| {
            let mut times = Vec::from_iter(rounds.iter().map(|round| round[index]));
            times.sort_unstable();
            times[ROUNDS / 2].as_secs_f64() * 1e3
        });
        println!("| {case} | {short:.2} ms | {long:.2} ms | {:.1} |", long / short);
    }
    let [short, long] = [short, long].map(|chat| chat.journal.len() as f64 / 1e6);
    println!("| the journal | {short:.2} MB | {long:.2} MB | {:.1} |", long / short);
}

/// The journal of a chat in which each turn has a call with a result of 1 kB, and an answer of 1 kB.
struct LongChat {
    journal: Vec<u8>,
}

impl LongChat {
    async fn with_turns(turns: usize) -> Self {
        let server = Server::new();
        for turn in 0..turns {
            server.time_until_request(message(&format!("m{turn}"))).await;
        }
        server.chats.shutdown().await;
        Self { journal: fs::read(server.journal_path()).unwrap() }
    }

    /// Times the [`CASES`] on a copy of the chat.
    async fn time_each_case(&self) -> [Duration; CASES.len()] {
        let server = Server::new();
        fs::create_dir_all(server.journal_path().parent().unwrap()).unwrap();
        fs::write(server.journal_path(), &self.journal).unwrap();

        let closed_page = server.time_last_page().await;
        let closed_start = server.time_until_request(message("first")).await;
        let open_page = server.time_last_page().await;
        let open_start = server.time_until_request(message("second")).await;
        let mut regenerate = message("second");
        regenerate["trigger"] = "regenerate-message".into();
        let regenerating = server.time_until_request(regenerate).await;
        server.chats.shutdown().await;
        [open_page, closed_page, open_start, closed_start, regenerating]
    }
}

fn message(id: &str) -> Value {
    let parts = json!([{ "type": "text", "text": words("question", 200) }]);
    json!({ "id": "chat", "messages": [{ "id": id, "role": "user", "parts": parts }] })
}

fn words(word: &str, bytes: usize) -> String {
    format!("{word} ").repeat(bytes / (word.len() + 1))
}

struct Server {
    folder: TempDir,
    chats: Chats,
    model: Arc<InstantModel>,
}

impl Server {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let encoder = HttpModel::openai("gpt-6.1-sol", "unused").unwrap();
        let model = Arc::new(InstantModel { encoder, first_request: Mutex::default() });
        let shared = model.clone();
        let chats = Chats::new(AiSdk::V7, FolderStore::new(folder.path()), move |_| {
            let look =
                Tool::typed("look", "Looks it up.", |(): (), _| async { words("fact", 1_000) });
            ready(Ok(Session::builder(shared.clone()).tool(look)))
        });
        Self { folder, chats, model }
    }

    fn journal_path(&self) -> std::path::PathBuf {
        FolderStore::new(self.folder.path()).path(&ChatKey::new("tenant", "chat").unwrap())
    }

    async fn time_last_page(&self) -> Duration {
        let start = Instant::now();
        let response = self.chats.messages("tenant", "chat", None, PAGE_MESSAGES).await;
        response.unwrap().into_body().count().await;
        start.elapsed()
    }

    /// Runs a whole turn, and returns how long it took for the model to receive its first request.
    async fn time_until_request(&self, body: Value) -> Duration {
        let (body, start) = (body.to_string(), Instant::now());
        let response = self.chats.submit("tenant", body.as_bytes()).await;
        let stream = response.unwrap().into_body().map(Vec::from).concat().await;
        assert!(String::from_utf8(stream).unwrap().contains(r#""finishReason":"stop""#));
        self.model.first_request.lock().take().unwrap() - start
    }
}

/// Encodes as Responses does, and replies at once: first with a call, and then with text.
struct InstantModel {
    encoder: HttpModel,
    first_request: Mutex<Option<Instant>>,
}

#[async_trait]
impl Model for InstantModel {
    fn name(&self) -> &str {
        self.encoder.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.encoder.capabilities()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.encoder.encode(piece, out);
    }

    async fn send(
        &self,
        _: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let mut first_request = self.first_request.lock();
        if first_request.is_none() {
            *first_request = Some(Instant::now());
            return Ok(Reply::from_iter([Part::call(ToolCall::new("", "look", json!({})))]));
        }
        on_delta(Delta::Text(words("answer", 1_000)));
        Ok(Reply::text(words("answer", 1_000)))
    }
}
