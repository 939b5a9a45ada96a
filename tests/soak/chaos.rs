//! A model that upsets the world while it thinks, and watches what comes of it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep};
use turnstep::{
    Delta, HttpModel, McpRuntime, Model, ModelError, ModelErrorKind, Part, Piece, Provider, Reply,
    Request, ServerConfig, ToolCall, TurnControl, Wire, async_trait,
    journal::Recording,
    mcp::Servers,
    testing::{TestServer, TestTool},
};

use crate::rough;

const FAULTS: [&str; 8] =
    ["change", "crash", "cut", "reload", "steer", "cancel", "compaction", "rules"];
pub(crate) const KINDS: usize = FAULTS.len() + rough::FAULTS.len();

#[derive(Clone)]
pub(crate) struct Chaos {
    wire: HttpModel,
    runtime: McpRuntime,
    rules: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    random: fastrand::Rng,
    server: TestServer,
    control: Option<TurnControl>,
    /// It goes up with each change, and stands in the tool's description and in the rules.
    contract: u64,
    rules: u64,
    calls_made: u64,
    last_call_run: u64,
    last_request: Vec<u8>,
    is_retry: bool,
    /// The fault that holds for the rest of this turn. In a calm one, that is to give the answer.
    lasting: Option<&'static str>,
    may_be_rewritten: bool,
    parts_set_aside: usize,
    sent: Vec<u64>,
    broken: Vec<String>,
    counts: BTreeMap<&'static str, u64>,
}

impl Chaos {
    pub(crate) async fn start(seed: u64, project: &Path) -> Self {
        let wire = Provider::new(Wire::Responses, "http://127.0.0.1:1").model("chaos").unwrap();
        let runtime = McpRuntime::builder().optional_grace(Duration::ZERO).start().await;
        let state = State { random: fastrand::Rng::with_seed(seed), ..State::default() };
        let chaos = Self {
            wire,
            runtime,
            rules: project.join("AGENTS.md"),
            state: Arc::new(Mutex::new(state)),
        };
        chaos.edit_rules();
        chaos.reload().await;
        chaos
    }

    pub(crate) fn runtime(&self) -> McpRuntime {
        self.runtime.clone()
    }

    pub(crate) fn begin_turn(&self, control: TurnControl, is_calm: bool) {
        let mut state = self.state.lock();
        (state.control, state.lasting) = (Some(control), is_calm.then_some("calm"));
    }

    /// Whether the last request holds `text`.
    pub(crate) fn has_seen(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.state.lock().last_request).contains(text)
    }

    pub(crate) fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.state.lock().counts.clone()
    }

    /// Checks one whole session, and gives its number of Steps.
    pub(crate) fn check_against(&self, recording: &Recording) -> usize {
        let mut state = self.state.lock();
        assert_eq!(state.broken, [""; 0]);
        let (steps, sent) = (recording.verify().unwrap(), std::mem::take(&mut state.sent));
        // A Step that confirms a repair reuses an earlier reply, and sends nothing.
        let unsent =
            recording.records().iter().filter(|it| json!(it)["repair_accepted"].is_object());
        assert!((sent.len()..=sent.len() + unsent.count()).contains(&steps));
        for step in [state.random.usize(1..=steps), steps] {
            assert!(sent.contains(&hash(&recording.request(step as u64).unwrap())));
        }
        let timeline = recording.timeline();
        let mut calls = timeline.iter().flat_map(|turn| &turn.steps).flat_map(|step| &step.calls);
        assert!(calls.all(|call| call.output.is_some()), "a call has no result");
        state.last_request.clear();
        steps
    }

    /// Stops all servers, and reads once the runtime's tasks have ended.
    pub(crate) async fn at_rest<T>(&self, read: fn() -> T) -> T {
        self.runtime.configure(Servers::new()).await;
        let (metrics, began) = (tokio::runtime::Handle::current().metrics(), Instant::now());
        while metrics.num_alive_tasks() > 0 && began.elapsed().as_secs() < 20 {
            sleep(Duration::from_millis(2)).await;
        }
        let reading = read();
        self.reload().await;
        reading
    }

    fn next_contract(&self) -> TestTool {
        let mut state = self.state.lock();
        (state.contract, state.may_be_rewritten) = (state.contract + 1, true);
        TestTool::new("pay", &format!("contract {}.", state.contract))
    }

    fn edit_rules(&self) {
        let mut state = self.state.lock();
        state.rules += 1;
        std::fs::write(&self.rules, format!("rules {}.", state.rules)).unwrap();
    }

    /// Replaces the server, and with it a real child that never answers.
    async fn reload(&self) {
        let (server, shared) =
            (TestServer::new([self.next_contract()]).modern(true), self.state.clone());
        server.on_call("pay", move |call| {
            let (mut state, number) = (shared.lock(), call.arguments["number"].as_u64().unwrap());
            if call.arguments["seen"] != call.definition.unwrap().0["description"] {
                state.broken.push(format!("call {number} drifted"));
            }
            if number <= std::mem::replace(&mut state.last_call_run, number) {
                state.broken.push(format!("call {number} ran twice"));
            }
            async { "Paid." }
        });
        let contract = self.state.lock().contract.to_string();
        let mute = ServerConfig::stdio("sh", ["-c", "while read -r _; do :; done", &contract]);
        self.state.lock().server = server.clone();
        self.runtime
            .configure([("bank".into(), server.config()), ("mute".into(), mute)].into())
            .await;
    }

    /// Holds a request against the promises, and gives the contract that it shows, unless it asks for a summary.
    fn inspect(&self, bytes: Vec<u8>) -> Option<String> {
        let state = &mut *self.state.lock();
        let text = std::str::from_utf8(&bytes).unwrap();
        let latest =
            |what: &str| text.rsplit_once(what).map(|(_, rest)| rest.split('.').next().unwrap());
        let seen =
            latest("\"description\":\"contract ").map(|number| format!("contract {number}."));
        let seen = seen.filter(|_| !text.contains("Write only the summary"));
        let last = &state.last_request;
        if std::mem::take(&mut state.is_retry) {
            assert!(bytes == *last, "a retry differs");
            return seen;
        }
        if seen.is_some() {
            assert_eq!(seen, Some(format!("contract {}.", state.contract)), "a stale catalog");
            assert_eq!(latest("\\nrules "), Some(&*state.rules.to_string()), "stale rules");
        }
        let grew = bytes.starts_with(&last[..last.len().saturating_sub(2)]);
        // A repair that was accepted is followed by the original request, and then by the repair again.
        let is_repaired = text.matches("set aside").count() != state.parts_set_aside;
        assert!(grew || state.may_be_rewritten || is_repaired, "the prefix was rewritten");
        state.parts_set_aside = text.matches("set aside").count();
        state.may_be_rewritten = seen.is_none();
        state.sent.push(hash(&bytes));
        state.last_request = bytes;
        seen
    }

    fn draw(&self) -> &'static str {
        let mut state = self.state.lock();
        if let Some(fault) = state.lasting {
            return fault;
        }
        let mut faults = FAULTS.into_iter().chain(rough::FAULTS);
        let fault = faults.nth(state.random.usize(..100)).unwrap_or_default();
        state.lasting = Some(fault).filter(|it| rough::lasts(it));
        if !fault.is_empty() {
            *state.counts.entry(fault).or_default() += 1;
        }
        fault
    }
}

#[async_trait]
impl Model for Chaos {
    fn name(&self) -> &str {
        "chaos"
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.wire.encode(piece, out);
    }

    async fn send(
        &self,
        request: &Request,
        _: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let outcome = self.answer(request.to_vec()).await;
        let mut state = self.state.lock();
        state.is_retry = outcome.as_ref().is_err_and(ModelError::is_retryable);
        // A repair rewrites the history, and so does handing input back.
        state.may_be_rewritten |= match &outcome {
            Ok(reply) => reply.parts.is_empty(),
            Err(_) => !state.is_retry,
        };
        outcome
    }
}

impl Chaos {
    async fn answer(&self, request: Vec<u8>) -> Result<Reply, ModelError> {
        let objection = rough::objection(str::from_utf8(&request).unwrap());
        let (Some(seen), None) = (self.inspect(request), &objection) else {
            return objection.map_or_else(|| Ok(Reply::text("A summary.")), Err);
        };
        let (server, control) = {
            let state = self.state.lock();
            (state.server.clone(), state.control.clone().unwrap())
        };
        let fault = self.draw();
        match fault {
            "change" => server.set(self.next_contract()).await,
            "crash" => server.crash(),
            "reload" => self.reload().await,
            "steer" => control.steer("Also this.").unwrap(),
            "cancel" => control.cancel(),
            "rules" => self.edit_rules(),
            "cut" => {
                self.edit_rules();
                return Err(ModelError::new(ModelErrorKind::BrokenStream, "cut"));
            }
            "calm" => return Ok(Reply::text("Done.")),
            _ if rough::FAULTS.contains(&fault) => return rough::outcome_of(fault),
            _ => {}
        }
        let mut state = self.state.lock();
        state.calls_made += 1;
        let call = ToolCall::new(
            "",
            "mcp__bank__pay",
            json!({ "seen": seen, "number": state.calls_made }),
        );
        let part = if state.random.u8(..30) == 0 { Part::text("Done.") } else { Part::call(call) };
        let mut reply: Reply = [part].into_iter().collect();
        reply.usage.input_tokens = if fault == "compaction" { 127_000 } else { 1 };
        Ok(reply)
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
