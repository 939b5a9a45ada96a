use std::{fs, future::ready, io::Write, path::Path, sync::Arc};

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use turnstep::{
    Answer, CallContext, Capabilities, CheckedCall, Continuation, Decision, Delta, Event, Hook,
    HttpModel, Item, McpRuntime, Model, ModelError, ModelErrorKind, OpenApproval, Part, Piece,
    Provider, Reply, Request, Ruling, ServerConfig, Session, SessionBuilder, Step, Tool, ToolCall,
    ToolOutput, ToolResult, ToolSpec, Turn, TurnError, TurnHandle, Wire, async_trait,
    capture::RequestEncoder,
    journal::{FileJournal, Journal, MemoryJournal, Record},
    mcp::Servers,
    testing::{ScriptedModel, ScriptedRequest, TestServer, TestTool},
    tools::{Approval, IntoOutput},
};

/// A PNG of one pixel.
pub(crate) const DOT: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
pub(crate) const TRANSFER: &str = "mcp__bank__transfer";
pub(crate) const BALANCE: &str = "mcp__bank__balance";

pub(crate) fn transfer(unit: &str) -> TestTool {
    TestTool::new("transfer", unit).argument("amount", "integer")
}

pub(crate) fn bank(unit: &str) -> TestServer {
    TestServer::new([transfer(unit), TestTool::new("balance", "Shows the balance.")]).modern(true)
}

pub(crate) fn only(config: ServerConfig) -> Servers {
    [("bank".to_owned(), config)].into()
}

pub(crate) async fn serving(config: ServerConfig) -> McpRuntime {
    McpRuntime::builder().servers(only(config)).start().await
}

pub(crate) fn agent(model: &ScriptedModel) -> SessionBuilder {
    Session::builder(model.clone()).id("test")
}

pub(crate) async fn started(builder: SessionBuilder) -> Session {
    builder.build().await.unwrap()
}

/// A tool that takes anything.
pub(crate) fn tool<F>(name: &str, run: impl Fn(CallContext) -> F + Send + Sync + 'static) -> Tool
where
    F: Future<Output: IntoOutput> + Send + 'static,
{
    Tool::dynamic(ToolSpec::new(name, "A tool.", json!({})), move |_, context| run(context))
}

pub(crate) fn saying(name: &str, text: impl Into<String>) -> Tool {
    let text = text.into();
    tool(name, move |_| ready(text.clone()))
}

/// A reply that calls each of these tools with an amount of 500.
pub(crate) fn calling<const N: usize>(names: [&str; N]) -> Reply {
    names.into_iter().map(|name| Part::call(ToolCall::new("", name, amount()))).collect()
}

pub(crate) fn amount() -> Value {
    json!({ "amount": 500 })
}

/// Has the model give `reply` once `meanwhile` is done.
pub(crate) fn thinking(
    meanwhile: impl Future<Output = ()> + Send + 'static,
    reply: Result<Reply, ModelError>,
) -> impl FnOnce(ScriptedRequest) -> futures::future::BoxFuture<'static, Result<Reply, ModelError>>
{
    |_| {
        Box::pin(async {
            meanwhile.await;
            reply
        })
    }
}

/// Has a model give `reply` to `step`, and runs its calls.
pub(crate) async fn run_on(step: Step, reply: Reply) -> Vec<ToolResult> {
    let mut encoder = RequestEncoder::new(Arc::new(ScriptedModel::new().reply(reply)), "", None);
    let sampled = step.request(&mut encoder).sample(&mut |_| {}).await.unwrap();
    sampled.run(&(), |_, _| {}).await.0
}

/// Answers from a script, but encodes as `wire` does, or else with `Debug`.
#[derive(Clone)]
pub(crate) struct Encoding {
    pub(crate) script: ScriptedModel,
    pub(crate) wire: Option<HttpModel>,
}

impl Encoding {
    pub(crate) fn as_responses(script: ScriptedModel) -> Self {
        Self { script, wire: responses().model("m").ok() }
    }

    pub(crate) fn as_debug(script: ScriptedModel) -> Self {
        Self { script, wire: None }
    }
}

pub(crate) fn responses() -> Provider {
    Provider::new(Wire::Responses, "http://127.0.0.1:1")
}

#[async_trait]
impl Model for Encoding {
    fn name(&self) -> &str {
        self.script.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.script.capabilities()
    }

    fn settings(&self) -> serde_json::Map<String, Value> {
        self.wire.as_ref().map(Model::settings).unwrap_or_default()
    }

    fn is_scripted(&self) -> bool {
        true
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        match &self.wire {
            Some(wire) => wire.encode(piece, out),
            None => write!(out, "{piece:?}").unwrap(),
        }
    }

    async fn send(
        &self,
        _: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        self.script.send(&Request::encode(&self.script, Default::default(), &[]), on_delta).await
    }
}

pub(crate) fn window(tokens: usize) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.context_window = tokens;
    capabilities
}

pub(crate) fn results(request: &ScriptedRequest) -> Vec<String> {
    request.last_results().iter().map(|result| result.output.to_text()).collect()
}

pub(crate) fn said(items: &[Item]) -> Vec<&str> {
    items
        .iter()
        .filter_map(|it| if let Item::User(text) = it { Some(&**text) } else { None })
        .collect()
}

pub(crate) fn about<'a>(request: &'a ScriptedRequest, tool: &str) -> &'a str {
    &request.tool(tool).unwrap().description
}

pub(crate) async fn follow(mut turn: TurnHandle) -> (Vec<Event>, Result<Answer, TurnError>) {
    (turn.by_ref().collect().await, turn.await)
}

pub(crate) fn lines(events: &[Event]) -> String {
    events.iter().map(|event| serde_json::to_string(event).unwrap() + "\n").collect()
}

/// A scratch project with these files.
pub(crate) fn project<const N: usize>(files: [(&str, &str); N]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join(".git")).unwrap();
    for (path, text) in files {
        write(&folder.path().join(path), text);
    }
    folder
}

pub(crate) fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Fails unless each call is followed at once by its one result.
#[track_caller]
pub(crate) fn assert_well_formed(items: &[Item]) {
    let mut open: Vec<&str> = Vec::new();
    for item in items {
        let answered: Vec<_> = match item {
            Item::Results(results) => results.iter().map(|result| &*result.call_id).collect(),
            _ => Vec::new(),
        };
        assert_eq!(std::mem::take(&mut open), answered, "{items:#?}");
        if let Item::Reply(reply) = item {
            open = reply.calls().map(|call| &*call.id).collect();
        }
    }
    assert_eq!(open, [""; 0], "{items:#?}");
}

/// A model that follows its script, but refuses each request that `objection` gives an error for.
#[derive(Clone)]
pub(crate) struct Picky {
    pub(crate) script: ScriptedModel,
    objection: Arc<Mutex<Objection>>,
    refusals: Arc<Mutex<usize>>,
}

type Objection = Box<dyn Fn(&str) -> Option<ModelErrorKind> + Send>;

impl Picky {
    pub(crate) fn new(script: ScriptedModel) -> Self {
        Self {
            script,
            objection: Arc::new(Mutex::new(Box::new(|_| None))),
            refusals: Arc::default(),
        }
    }

    pub(crate) fn refuses(
        &self,
        kind: ModelErrorKind,
        when: impl Fn(&str) -> bool + Send + 'static,
    ) -> Self {
        *self.objection.lock() = Box::new(move |request| when(request).then_some(kind));
        self.clone()
    }

    /// How many there have been since this was last called.
    pub(crate) fn refusals(&self) -> usize {
        std::mem::take(&mut self.refusals.lock())
    }

    pub(crate) fn last_request(&self) -> ScriptedRequest {
        self.script.requests().pop().unwrap()
    }
}

#[async_trait]
impl Model for Picky {
    fn name(&self) -> &str {
        self.script.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.script.capabilities()
    }

    fn is_scripted(&self) -> bool {
        true
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.script.encode(piece, out);
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let objection = self.objection.lock()(&String::from_utf8(request.to_vec()).unwrap());
        if let Some(kind) = objection {
            *self.refusals.lock() += 1;
            return Err(ModelError::new(kind, "no"));
        }
        self.script.send(request, on_delta).await
    }
}

pub(crate) fn warnings(events: &[Event]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|it| if let Event::Warning { message } = it { Some(&**message) } else { None })
        .collect()
}

pub(crate) async fn on_file(builder: SessionBuilder, path: &Path) -> Session {
    started(builder.journal(FileJournal::open(path).unwrap())).await
}

pub(crate) async fn close(session: Session) {
    session.close().await.unwrap();
}

/// What a session resumes with from a copy of a committed journal.
pub(crate) async fn history_in(fixture: &str, builder: SessionBuilder) -> Vec<Item> {
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::copy(fixture, &copy).unwrap();
    on_file(builder, copy.path()).await.history().await.unwrap()
}

pub(crate) async fn journal_of(records: &[Record]) -> MemoryJournal {
    let mut journal = MemoryJournal::default();
    for record in records {
        journal.append(record).await.unwrap();
    }
    journal
}

/// The reply, as one to a request of this many tokens.
pub(crate) fn counting(input_tokens: u64, mut reply: Reply) -> Reply {
    reply.usage.input_tokens = input_tokens;
    reply
}

/// What has been done to the world, in order. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Effects(Arc<Mutex<Vec<String>>>);

impl Effects {
    /// A tool that notes each of its calls as its name and arguments.
    pub(crate) fn tool(&self, name: &'static str) -> Tool {
        let schema = json!({ "properties": { "amount": { "type": "integer" } } });
        let effects = self.clone();
        Tool::dynamic(ToolSpec::new(name, "A tool.", schema), move |arguments, _| {
            effects.note(format!("{name} {}", Value::from(arguments)));
            ready("Done.")
        })
    }

    /// The same, but it needs approval.
    pub(crate) fn guarded(&self, name: &'static str) -> Tool {
        self.tool(name).needs_approval(Approval::new())
    }

    pub(crate) fn note(&self, effect: impl Into<String>) {
        self.0.lock().push(effect.into());
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

/// A new process on the same journal, in which each approval pauses.
pub(crate) async fn pausing(builder: SessionBuilder, journal: &MemoryJournal) -> Session {
    started(builder.approver(Decision::Pause).journal(journal.clone())).await
}

/// What a turn waits for, once it has paused.
pub(crate) async fn paused<T: std::fmt::Debug + 'static>(turn: TurnHandle<T>) -> Vec<OpenApproval> {
    match turn.await {
        Err(TurnError::Paused(open)) => open,
        other => panic!("{other:?}"),
    }
}

pub(crate) fn ids(open: &[OpenApproval]) -> Vec<&str> {
    open.iter().map(|it| &*it.id).collect()
}

pub(crate) fn approving(id: &str) -> Continuation {
    Continuation::new().approve(id)
}

pub(crate) fn last_results(model: &ScriptedModel) -> Vec<String> {
    results(&model.requests().pop().unwrap())
}

pub(crate) fn outage() -> ModelError {
    ModelError::new(ModelErrorKind::Unavailable, "overloaded")
}

/// A hook made of closures. Each place allows by default.
#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) input: fn(&str) -> Ruling<String>,
    pub(crate) call: fn(&CheckedCall) -> Ruling<Value>,
    pub(crate) result: fn(&ToolOutput) -> Ruling<ToolOutput>,
    pub(crate) answer: fn(&str) -> Ruling<String>,
}

pub(crate) const ALLOW: Rules = Rules {
    input: |_| Ruling::Allow,
    call: |_| Ruling::Allow,
    result: |_| Ruling::Allow,
    answer: |_| Ruling::Allow,
};

/// Lowers each amount to 100.
pub(crate) const CAP: Rules = Rules {
    call: |call| match call.arguments["amount"].as_u64() {
        Some(101..) => Ruling::Replace(json!({ "amount": 100 })),
        _ => Ruling::Allow,
    },
    ..ALLOW
};

#[async_trait]
impl Hook for Rules {
    async fn on_input(&self, text: &str, _: &Turn) -> Ruling<String> {
        (self.input)(text)
    }

    async fn before_call(&self, call: &CheckedCall, _: &Turn) -> Ruling<Value> {
        (self.call)(call)
    }

    async fn after_call(&self, _: &CheckedCall, it: &ToolOutput, _: &Turn) -> Ruling<ToolOutput> {
        (self.result)(it)
    }

    async fn on_answer(&self, text: &str, _: &Turn) -> Ruling<String> {
        (self.answer)(text)
    }
}

pub(crate) fn dot() -> Vec<u8> {
    base64::Engine::decode(&base64::prelude::BASE64_STANDARD, DOT).unwrap()
}

/// A reply with these calls, each given by its id, tool and arguments.
pub(crate) fn calls<const N: usize>(calls: [(&str, &str, Value); N]) -> Reply {
    calls.into_iter().map(|(id, name, it)| Part::call(ToolCall::new(id, name, it))).collect()
}

/// The key of a record in a journal's file, such as `call`.
pub(crate) fn kind(record: &Record) -> String {
    json!(record).as_object().unwrap().keys().next().unwrap().clone()
}

pub(crate) fn record(json: Value) -> Record {
    serde_json::from_value(json).unwrap()
}

/// The records up to the first of this kind, which is what a kill right after that one leaves.
pub(crate) async fn killed_after(wanted: &str, journal: &MemoryJournal) -> MemoryJournal {
    let recording = journal.recording();
    let last = recording.records().iter().position(|it| kind(it) == wanted).unwrap();
    journal_of(&recording.records()[..=last]).await
}

/// The text that a reader of these events is left with.
pub(crate) fn streamed(events: &[Event]) -> String {
    let (mut text, mut step_start) = (String::new(), 0);
    for event in events {
        match event {
            Event::StepStarted { .. } => step_start = text.len(),
            Event::Text { text: more } => text.push_str(more),
            Event::Withdrawn => text.truncate(step_start),
            _ => {}
        }
    }
    text
}

/// The items of a conversation, one to a line.
pub(crate) fn outline(items: &[Item]) -> String {
    let line = |item: &Item| match item {
        Item::User(text) => format!("user: {text}"),
        Item::World(text) => text.replace('\n', " "),
        Item::Attachments(files) => format!("files: {}", files.len()),
        Item::Reply(reply) => {
            let calls = reply.calls().map(|call| format!("[{}]", call.name));
            format!("model: {}{}", reply.to_text(), calls.collect::<String>())
        }
        Item::Results(results) => {
            let texts: Vec<_> = results.iter().map(|it| it.output.to_text()).collect();
            format!("results: {}", texts.join(" | "))
        }
        other => panic!("{other:?}"),
    };
    items.iter().map(line).collect::<Vec<_>>().join("\n")
}
