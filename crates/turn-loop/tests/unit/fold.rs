//! Runs sessions in which the model, the store, the hooks and the user act at random, and processes die.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use model_wire::{ScriptedModel, ScriptedRequest};
use parking_lot::Mutex;
use serde_json::{Value, json};
use step_capture::{SourceError, ToolSource};
use tool_router::{Effects, FileSeen, FileView, Tool};
use turn_core::{
    ApprovalRequest, Approver, CallContext, Capabilities, Decision, ModelError, ModelErrorKind::*,
    Part, Reply, ToolCall, ToolOutput, ToolSpec, Turn, async_trait,
};

use crate::{
    CheckedCall, Continuation, Hook, Ruling, Session, TurnHandle,
    journal::{self, Journal, JournalError, Recording, Transcript},
    record::Record,
    state::{Conditions, Next, State, answer_every_call},
};

/// Something that a live session did, in the order that it happened.
#[derive(Clone)]
pub(crate) enum Observed {
    /// It committed a record, which led to this state.
    State(Arc<State>),
    /// Its runner took this action.
    Action(String, Conditions),
}

impl Observed {
    pub(crate) fn action(next: &Next, conditions: Conditions) -> Self {
        Self::Action(format!("{next:?}"), conditions)
    }
}

#[test]
fn at_every_record_the_journal_gives_the_live_state_and_the_runners_next_action() {
    let mut actions = BTreeSet::new();
    for seed in 0..32 {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let faults = Faults(Arc::new(Mutex::new((fastrand::Rng::with_seed(seed), Vec::new()))));
        for _ in 0..3 {
            let stored_before = faults.records().len();
            let (trace, sent) = runtime.block_on(one_process(&faults));
            actions.extend(compare(&faults.records(), stored_before, trace, sent, seed));
            check_transcript(&faults.records(), seed);
            // The process is killed, and its last records are lost.
            let kept = 1 + faults.roll(faults.records().len());
            faults.0.lock().1.truncate(kept);
        }
    }
    insta::assert_snapshot!(
        Vec::from_iter(actions).join(" "),
        @"Capture CheckAnswer Compact FallBack Finish ProbeModel ReleaseResult Repair Retry RunCalls ScreenInput Send SendSummary SkipCall Stop Summarize"
    );
}

/// Runs a few turns, and returns what the session did and what its models were sent.
async fn one_process(faults: &Faults) -> (Vec<Observed>, Vec<ScriptedRequest>) {
    let (model, fallback, weather) =
        (faults.model("first"), faults.model("second"), faults.clone());
    let session = Session::builder(model.clone())
        .fallback(fallback.clone())
        .max_steps(6)
        .hook(faults.clone())
        .approver(faults.clone())
        .sources(|it| it.tool_source(faults.clone()))
        .sources(|it| it.world_source("weather", move || (weather.roll(8) / 7).to_string()))
        .journal(faults.clone());
    let session = session.build().await.unwrap();
    let mut live = None;
    for _ in 0..8 {
        let turn = next_turn(&session, faults).await;
        let control = turn.control();
        for _ in 0..faults.roll(4) {
            faults.pause(30).await;
            match faults.roll(12) {
                0 => control.cancel(),
                1 => control.suspend(),
                2 => control.suspend_now(),
                _ => _ = control.steer("Left."),
            }
        }
        let _ = turn.await;
        live = control.live.borrow().upgrade().or(live);
    }
    let live = live.unwrap();
    while live.stored().await.is_err() {}
    (live.trace.lock().clone(), [model.requests(), fallback.requests()].concat())
}

async fn next_turn(session: &Session, faults: &Faults) -> TurnHandle {
    let recording = Recording::new(faults.records());
    let (is_open, transcript) = (recording.open_turn().is_some(), recording.transcript());
    match faults.roll(8) {
        0 => session.compact(),
        6.. if !transcript.messages().is_empty() => {
            let id = &transcript.messages()[faults.roll(transcript.messages().len())].id;
            let edit = recording.edit(id, format!("Edit {}.", recording.records().len()));
            session.prompt(edit.or_else(|_| recording.regenerate(id)).unwrap())
        }
        2.. if is_open => {
            let mut continuation = Continuation::new();
            for approval in session.approvals().await.unwrap() {
                continuation = match faults.roll(3) {
                    0 => continuation.deny(approval.id, "No."),
                    _ if approval.needs_result => continuation.result(approval.id, "Here."),
                    _ => continuation.approve(approval.id),
                };
            }
            session.continue_turn(continuation)
        }
        _ => session.prompt("Go on."),
    }
}

/// Folds the journal beside the `trace` of the process that wrote the records after the first
/// `stored_before`. Returns the names of that process's actions.
fn compare(
    records: &[journal::Record],
    stored_before: usize,
    trace: Vec<Observed>,
    mut sent: Vec<ScriptedRequest>,
    seed: u64,
) -> Vec<String> {
    let recording = Recording::new(records.to_vec());
    let mut records = records.iter().map(|record| &record.0);
    let mut folded = State::from_iter(records.by_ref().take(stored_before));
    // The last request of the previous process may have been sent again.
    if let Ok(bytes) = recording.request(folded.last_step.number) {
        sent.retain(|it| it.bytes != bytes);
    }
    let mut actions = Vec::new();
    for observed in trace {
        let live = match observed {
            Observed::State(live) => live,
            Observed::Action(action, conditions) => {
                assert_eq!(format!("{:?}", folded.next(&conditions)), action, "seed {seed}");
                actions.extend(action.split([' ', '(']).next().map(str::to_owned));
                continue;
            }
        };
        let record = records.next().unwrap();
        folded.apply(record);
        assert_eq!(folded, *live, "seed {seed}");
        let items = folded.history.items();
        assert_eq!(items, answer_every_call(items.to_vec()), "seed {seed}");
        if let Record::Step(step) = record {
            let bytes = recording.request(step.number).unwrap();
            for request in sent.extract_if(.., |it| it.bytes == bytes) {
                if step.summary.is_none() {
                    assert_eq!(request.items, folded.history.as_sent().items(), "seed {seed}");
                    assert_eq!(request.tools, *folded.last_step.world.tools(), "seed {seed}");
                }
            }
        }
    }
    assert_eq!(records.next(), None, "seed {seed}");
    assert_eq!(sent, [], "seed {seed}: these were sent with no record");
    actions
}

/// Checks at every record that ids are unique, and that the model sees no edit that the user does not.
fn check_transcript(records: &[journal::Record], seed: u64) {
    let (mut transcript, mut state) = (Transcript::default(), State::default());
    for record in records {
        transcript.push(record);
        state.apply(&record.0);
        let messages = transcript.messages();
        let ids = BTreeSet::from_iter(messages.iter().map(|message| &message.id));
        assert_eq!(ids.len(), messages.len(), "seed {seed}");
        for (_, text) in state.history.user_messages().filter(|(_, it)| it.starts_with("Edit")) {
            assert!(messages.iter().any(|message| message.text() == text), "seed {seed}: {text}");
        }
    }
}

/// The dice, and the lines of a journal.
#[derive(Clone)]
struct Faults(Arc<Mutex<(fastrand::Rng, Vec<String>)>>);

impl Faults {
    fn roll(&self, sides: usize) -> usize {
        self.0.lock().0.usize(..sides)
    }

    async fn pause(&self, most: usize) {
        if let millis @ 1.. = self.roll(2) * self.roll(most) {
            tokio::time::sleep(Duration::from_millis(millis as u64)).await;
        }
    }

    fn records(&self) -> Vec<journal::Record> {
        self.0.lock().1.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn model(&self, name: &str) -> ScriptedModel {
        let mut capabilities = Capabilities::default();
        (capabilities.context_window, capabilities.binds_reasoning) = (600, true);
        let mut model = ScriptedModel::new().with_name(name).with_capabilities(capabilities);
        for _ in 0..300 {
            let faults = self.clone();
            model = match self.roll(30) {
                0 => model.truncate("A part"),
                1 => model.cut("A part"),
                _ => model.then(async move |_| {
                    faults.pause(20).await;
                    faults.reply()
                }),
            };
        }
        model
    }

    fn reply(&self) -> Result<Reply, ModelError> {
        let failures = [
            Unavailable,
            QuotaSpent,
            ContextOverflow,
            TooLarge,
            Rejected,
            Rejected,
            Rejected,
            Rejected,
            Filtered,
            BadCall,
            SafetyStop,
        ];
        if let Some(kind) = failures.get(self.roll(30)) {
            return Err(ModelError::new(*kind, "no"));
        }
        let calls = (0..self.roll(4)).map(|_| Part::call(ToolCall::new("1", "read", "{}")));
        let thought = Part::Reasoning { text: "Hm.".to_owned(), native: None };
        let mut reply: Reply = [thought, Part::text("So.")].into_iter().chain(calls).collect();
        reply.usage.input_tokens = (self.roll(2) * self.roll(600)) as u64;
        Ok(reply)
    }

    async fn read(self, context: CallContext) -> String {
        let start = format!(r#"{{"call":{{"id":"{}","#, context.id());
        if !self.0.lock().1.iter().any(|line| line.starts_with(&start)) {
            // A panic would only become the call's result.
            self.0.lock().1.push("a call ran with no record".to_owned());
        }
        self.pause(20).await;
        let view = FileView::of_version("1").with_whole_text();
        let file = FileSeen::new("local", format!("/{}", self.roll(3)), view);
        Effects::report(&context, |effects| effects.files_read.push(file));
        "text ".repeat(self.roll(40))
    }

    fn ruling<T>(&self, replacement: T) -> Ruling<T> {
        match self.roll(20) {
            0 => Ruling::Refuse("no".to_owned()),
            1 => Ruling::Replace(replacement),
            2 | 3 => Ruling::Ask("Sure?".to_owned()),
            _ => Ruling::Allow,
        }
    }
}

#[async_trait]
impl Hook for Faults {
    async fn on_input(&self, _: &str, _: &Turn) -> Ruling<String> {
        self.ruling("Right.".to_owned())
    }

    async fn before_call(&self, _: &CheckedCall, _: &Turn) -> Ruling<Value> {
        self.ruling(json!({ "line": 1 }))
    }

    async fn after_call(&self, _: &CheckedCall, _: &ToolOutput, _: &Turn) -> Ruling<ToolOutput> {
        self.ruling(ToolOutput::text("other text"))
    }

    async fn on_answer(&self, _: &str, _: &Turn) -> Ruling<String> {
        self.ruling("Thus.".to_owned())
    }
}

#[async_trait]
impl Approver for Faults {
    async fn decide(&self, _: &ApprovalRequest) -> Decision {
        self.pause(20).await;
        [Decision::AllowOnce, Decision::Refuse, Decision::Pause][self.roll(3)]
    }
}

#[async_trait]
impl ToolSource for Faults {
    async fn tools(&self, _: &Turn) -> Result<Arc<[Tool]>, SourceError> {
        self.pause(10).await;
        let tool = |name: &str| {
            let faults = self.clone();
            let spec = ToolSpec::new(name, format!("Version {}.", self.roll(8) / 7), json!({}));
            Tool::dynamic(spec, move |_, context| faults.clone().read(context)).concurrent(true)
        };
        match self.roll(20) {
            0 => Err("no".into()),
            1..4 => Ok([tool("read"), tool("other")].into()),
            4..7 => Ok([Tool::dynamic_external(ToolSpec::new("read", "Asks.", json!({})))].into()),
            _ => Ok([tool("read")].into()),
        }
    }
}

#[async_trait]
impl Journal for Faults {
    async fn load(&mut self) -> Result<Vec<journal::Record>, JournalError> {
        Ok(self.records())
    }

    async fn append(&mut self, record: &journal::Record) -> Result<(), JournalError> {
        self.pause(5).await;
        if self.roll(30) == 0 {
            return Err(JournalError::store("no"));
        }
        self.0.lock().1.push(serde_json::to_string(record).unwrap());
        Ok(())
    }
}
