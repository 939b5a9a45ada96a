//! What was paid for once is read from the provider's cache from then on.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use turnstep::{
    McpRuntime, ModelError, ModelErrorKind, Part, Reply, Session, SessionBuilder, ToolCall,
    TurnControl, Usage, Wire,
    journal::{CacheMiss, MemoryJournal, Recording},
    testing::{ScriptedModel, TestServer, TestTool},
};

use crate::{provider::*, support::*};

fn misses(recording: &Recording) -> Vec<Option<CacheMiss>> {
    recording.timeline().into_iter().flat_map(|turn| turn.steps).map(|it| it.cache_miss).collect()
}

fn with_the_last_step_at(journal: &MemoryJournal, time: fn(u64) -> u64) -> Recording {
    let mut records = serde_json::to_value(journal.recording().records()).unwrap();
    let last =
        records.as_array_mut().unwrap().iter_mut().rev().find_map(|it| it.get_mut("step")).unwrap();
    last["at"] = time(last["at"].as_u64().unwrap()).into();
    Recording::new(serde_json::from_value(records).unwrap())
}

fn banking(model: &Hosted, mcp: &McpRuntime, journal: &MemoryJournal) -> SessionBuilder {
    Session::builder(model.clone()).system("Be brief.").mcp(mcp.clone()).journal(journal.clone())
}

/// A world that changes at random, and knows what tools it has.
#[derive(Clone)]
struct Restless {
    mcp: McpRuntime,
    state: Arc<Mutex<Truth>>,
}

struct Truth {
    random: fastrand::Rng,
    server: TestServer,
    catalog: BTreeMap<String, String>,
    is_configured: bool,
    control: Option<TurnControl>,
    /// The tools that each request should have offered.
    offered: Vec<BTreeMap<String, String>>,
}

impl Restless {
    fn roll(&self, sides: usize) -> usize {
        self.state.lock().random.usize(..sides)
    }

    async fn change(&self) {
        let (name, about) =
            (format!("tool_{}", self.roll(5)), format!("Version {}.", self.roll(3)));
        let server = self.state.lock().server.clone();
        match self.roll(8) {
            0..3 => {
                server.set(TestTool::new(&name, &about)).await;
                self.state.lock().catalog.insert(name, about);
            }
            3 | 4 => {
                server.remove(&name).await;
                self.state.lock().catalog.remove(&name);
            }
            5 => {
                let server = TestServer::new([TestTool::new(&name, &about)]).modern(true);
                self.mcp.configure(only(server.config())).await;
                let state = &mut *self.state.lock();
                (state.server, state.catalog, state.is_configured) =
                    (server, [(name, about)].into(), true);
            }
            6 => {
                let is_configured = !self.state.lock().is_configured;
                self.mcp
                    .configure(if is_configured { only(server.config()) } else { [].into() })
                    .await;
                self.state.lock().is_configured = is_configured;
            }
            _ => _ = self.state.lock().control.as_ref().map(|it| it.steer("Also this.")),
        }
    }

    async fn reply(self, wire: Wire) -> Result<Reply, ModelError> {
        {
            let state = &mut *self.state.lock();
            let tools = state.catalog.iter().filter(|_| state.is_configured);
            state
                .offered
                .push(tools.map(|it| (format!("mcp__bank__{}", it.0), it.1.clone())).collect());
        }
        for _ in 0..self.roll(3) {
            self.change().await;
        }
        let call = ToolCall::new("", format!("mcp__bank__tool_{}", self.roll(5)), "{}");
        Ok(match self.roll(8) {
            0 | 1 => after_thought(Reply::text("Done.")),
            2 if wire == Wire::Responses => Reply::text("Done."),
            _ => after_thought([Part::call(call)].into_iter().collect()),
        })
    }
}

async fn check_a_restless_session(seed: u64, model: (Wire, &str)) {
    let (random, server) = (fastrand::Rng::with_seed(seed), TestServer::new([]).modern(true));
    let mcp = serving(server.config()).await;
    let (catalog, control, offered) = Default::default();
    let truth = Truth { random, server, catalog, is_configured: true, control, offered };
    let world = Restless { mcp, state: Arc::new(Mutex::new(truth)) };
    let script = (0..200).fold(ScriptedModel::new(), |script, _| {
        let (world, wire) = (world.clone(), model.0);
        script.then(move |_| world.reply(wire))
    });
    let (model, journal) = (Hosted::new(model, script), MemoryJournal::default());
    for _ in 0..3 {
        world.change().await;
        let session = started(banking(&model, &world.mcp, &journal)).await;
        for _ in 0..2 {
            let turn = session.prompt("Go on.");
            world.state.lock().control = Some(turn.control());
            turn.await.unwrap();
        }
    }

    let (bodies, recording) = (model.bodies(), journal.recording());
    for (place, body) in bodies.iter().enumerate() {
        let step = place as u64 + 1;
        assert!(place == 0 || body.extends(&bodies[place - 1]), "request {step} is a rewrite");
        let of_the_router = recording.world(step).unwrap();
        let of_the_router = of_the_router
            .tools()
            .iter()
            .map(|it| (it.name.to_string(), it.description.to_string()));
        assert_eq!(body.tools(), of_the_router.collect(), "request {step}");
        assert_eq!(body.bank_tools(), world.state.lock().offered[place], "request {step}");
        assert_eq!(recording.request(step).unwrap(), body.0.as_bytes());
    }
    assert_eq!(misses(&recording), vec![None; bodies.len()]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn promise_8_each_request_extends_the_last_and_defines_the_tools_of_the_router(seed: u64) {
        for model in APPENDING {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().start_paused(true).build()?.block_on(check_a_restless_session(seed, model));
        }
    }
}

/// The bank moves to cents and drops its `balance` during the first reply.
fn switching(bank: &TestServer) -> ScriptedModel {
    let bank = bank.clone();
    let switch = async move {
        bank.set(transfer("cents")).await;
        bank.remove("balance").await;
    };
    ScriptedModel::new().then(thinking(switch, Ok(after_thought(calling([TRANSFER])))))
}

#[tokio::test(start_paused = true)]
async fn a_change_is_appended_and_a_call_to_the_older_definition_is_refused() {
    for model in APPENDING {
        let bank = bank("dollars");
        let script = switching(&bank).reply(calling([BALANCE])).say("Done.");
        let (hosted, mcp) = (Hosted::new(model, script), serving(bank.config()).await);
        let session =
            started(Session::builder(hosted.clone()).id("test").system("Be brief.").mcp(mcp));
        session.await.prompt("Pay.").await.unwrap();

        assert_eq!(bank.log().calls.len(), 0);
        let second = &hosted.bodies()[1];
        let text = format!("{:#}", second.json()).replace(second.marker(), "MARKER");
        insta::assert_snapshot!(format!("appended_{}", model.0), text);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_a_search_loads_is_appended() {
    for model in APPENDING {
        let tools =
            (0..200).map(|n| TestTool::new(&format!("lookup_{n}"), &"Looks it up. ".repeat(30)));
        let store = TestServer::new(tools).modern(true);
        let script = ScriptedModel::new().call("tool_search", json!({ "query": "lookup_77" }));
        let model = Hosted::new(model, script.call("mcp__bank__lookup_77", json!({})).say("Done."));
        let mcp = serving(store.config()).await;
        started(Session::builder(model.clone()).mcp(mcp)).await.prompt("Go.").await.unwrap();

        let bodies = model.bodies();
        let has_it = bodies.iter().map(|it| it.tools().contains_key("mcp__bank__lookup_77"));
        assert_eq!(
            (has_it.collect::<Vec<_>>(), store.log().calls.len()),
            (vec![false, true, true], 1)
        );
        assert!(bodies[1].extends(&bodies[0]) && bodies[2].extends(&bodies[1]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_got_no_reply_or_a_silent_one_moves_behind_what_follows() {
    let spent = ModelError::new(ModelErrorKind::QuotaSpent, "no");
    for outcome in [Err(spent), Ok(Reply::default())] {
        let bank = bank("dollars");
        let script = switching(&bank).then(|_| async { outcome }).say("Done.").say("Done.");
        let (model, mcp) = (Hosted::new(APPENDING[1], script), serving(bank.config()).await);
        let journal = MemoryJournal::default();
        for _ in 0..3 {
            let _ = started(banking(&model, &mcp, &journal)).await.prompt("Pay.").await;
        }
        let bodies = model.bodies();
        assert!(
            bodies[1..]
                .iter()
                .all(|it| it.bank_tools() == [(TRANSFER.into(), "cents".into())].into())
        );
        assert!(bodies[2].extends(&bodies[0]) && bodies[3].extends(&bodies[2]));
        assert!(bodies[3].0.contains("SEALED"));
    }
}

fn rejected(is_about_content: bool) -> ModelError {
    let mut error = ModelError::new(ModelErrorKind::Rejected, "no");
    error.may_be_about_content = is_about_content;
    error
}

fn appends(body: &Body) -> bool {
    body.0.contains("additional_tools") || body.0.contains("tool_addition")
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_refuses_the_form_does_so_once_in_a_session() {
    // The form is tried once more after the repair. If the error is vague, it is also tried before.
    let objections: [(fn(&Body) -> _, _); 2] = [
        (|it| appends(it).then(|| rejected(true)), 3),
        (|it| appends(it).then(|| rejected(false)), 2),
    ];
    let cases = APPENDING.into_iter().flat_map(|it| objections.map(|why| (it, why)));
    for (model, (objection, refusals)) in cases {
        let bank = bank("dollars");
        let model =
            Hosted::new(model, switching(&bank).say("Done.").say("Done.")).refusing(objection);
        let (mcp, journal) = (serving(bank.config()).await, MemoryJournal::default());
        let (events, _) =
            follow(started(banking(&model, &mcp, &journal)).await.prompt("Pay.")).await;
        bank.set(transfer("euros")).await;
        started(banking(&model, &mcp, &journal)).await.prompt("Again.").await.unwrap();

        let (refused, accepted): (Vec<_>, Vec<_>) = model.bodies().into_iter().partition(appends);
        assert_eq!((refused.len(), accepted.len()), (refusals, 3));
        assert_eq!(accepted[2].bank_tools(), [(TRANSFER.into(), "euros".into())].into());
        assert!(!accepted[1].0.contains("SEALED") && !accepted[1].0.contains("defer_loading"));
        let lost =
            "from now on, each change to the tools rewrites the prompt and loses its cache: no";
        assert_eq!(warnings(&events), [lost]);

        let other = Hosted::new((Wire::Responses, "gpt-6-luna"), ScriptedModel::new().say("Done."));
        started(banking(&other, &mcp, &journal)).await.prompt("Again.").await.unwrap();
        assert!(appends(&other.bodies()[0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_something_else_costs_neither_the_form_nor_the_thinking() {
    let flagged: fn(&Body) -> _ = |it| it.0.contains("after you saw it").then(|| rejected(true));
    let bank = bank("dollars");
    let model = Hosted::new(APPENDING[1], switching(&bank).say("Done.")).refusing(flagged);
    let (mcp, journal) = (serving(bank.config()).await, MemoryJournal::default());
    started(banking(&model, &mcp, &journal)).await.prompt("Pay.").await.unwrap();
    let bodies = model.bodies();
    let accepted = bodies.iter().rfind(|it| flagged(it).is_none()).unwrap();
    assert!(appends(accepted) && accepted.extends(&bodies[0]) && accepted.0.contains("SEALED"));
    assert_eq!(misses(&journal.recording()).pop(), Some(None));
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_refuses_both_the_form_and_a_result_leaves_a_way_on() {
    fn both<const BLAMES_CONTENT: bool>(body: &Body) -> Option<ModelError> {
        let form = appends(body).then(|| rejected(BLAMES_CONTENT));
        form.or(body.0.contains("after you saw it").then(|| rejected(true)))
    }
    let content_first: fn(&Body) -> _ =
        |it| it.0.contains("after you saw it").then(|| rejected(true)).or(both::<false>(it));
    for objection in [content_first, both::<true>, both::<false>] {
        let bank = bank("dollars");
        let script = switching(&bank).say("Done.");
        let model = Hosted::new(APPENDING[1], script).refusing(objection);
        let session = Session::builder(model.clone()).mcp(serving(bank.config()).await);
        assert_eq!(started(session).await.prompt("Pay.").await.unwrap().text, "Done.");
        assert!(model.bodies().last().unwrap().0.contains("500"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_passes_is_not_taken_for_a_form_that_has_had_a_reply() {
    let (bank, journal) = (bank("dollars"), MemoryJournal::default());
    let script = switching(&bank).say("Done.").fail(rejected(true)).say("Done.").say("A summary.");
    let (model, mcp) = (
        Hosted::new(APPENDING[0], script.fail(rejected(true)).say("Done.")),
        serving(bank.config()).await,
    );
    let session = started(banking(&model, &mcp, &journal)).await;
    session.prompt("Pay.").await.unwrap();
    bank.set(transfer("euros")).await;
    session.prompt("Again.").await.unwrap();
    session.compact().await.unwrap();
    session.prompt("Again.").await.unwrap();
    assert!(model.bodies().iter().all(appends));
}

#[tokio::test(start_paused = true)]
async fn a_resume_after_a_refused_try_keeps_the_thinking_and_the_cache() {
    let (bank, journal) = (bank("dollars"), MemoryJournal::default());
    let script = switching(&bank).say("Done.").fail(rejected(false)).fail(rejected(false));
    let (model, mcp) =
        (Hosted::new(APPENDING[1], script.say("Done.")), serving(bank.config()).await);
    for is_answered in [true, false, true] {
        let session = started(banking(&model, &mcp, &journal)).await;
        assert_eq!(session.prompt("Pay.").await.is_ok(), is_answered);
    }
    let bodies = model.bodies();
    assert!(
        !appends(&bodies[3]) && bodies[4].extends(&bodies[1]) && bodies[4].0.contains("SEALED")
    );
    assert_eq!(misses(&journal.recording()), [None, None, None, Some(CacheMiss::Repair), None]);
}

#[tokio::test(start_paused = true)]
async fn with_no_tools_a_request_for_a_summary_has_no_choice_of_them() {
    let model = Hosted::new(APPENDING[0], ScriptedModel::new().say("Hello.").say("A summary."));
    let session = started(Session::builder(model.clone())).await;
    session.prompt("Hi.").await.unwrap();
    session.compact().await.unwrap();
    assert_eq!(model.bodies()[1].json().get("tool_choice"), None);
}

#[tokio::test(start_paused = true)]
async fn a_history_that_has_left_the_cache_is_not_written_to_it_for_its_summary() {
    let (model, journal) =
        (ScriptedModel::new().say("Hello.").say("A summary."), MemoryJournal::default());
    started(agent(&model).journal(journal.clone())).await.prompt("Hi.").await.unwrap();
    let long_ago = journal_of(with_the_last_step_at(&journal, |at| at - 3_601_000).records()).await;
    started(agent(&model).journal(long_ago)).await.compact().await.unwrap();
    assert_eq!(model.requests()[1].items.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_for_a_summary_extends_the_last_on_every_wire_and_after_a_resume() {
    for model in APPENDING.into_iter().chain([
        (Wire::Chat, "m"),
        (Wire::Responses, "m"),
        (Wire::Messages, "m"),
    ]) {
        let bank = bank("dollars");
        let script = switching(&bank).say("Done.").say("A summary.").say("Again.");
        let (model, mcp) = (Hosted::new(model, script), serving(bank.config()).await);
        let journal = MemoryJournal::default();
        started(banking(&model, &mcp, &journal)).await.prompt("Pay.").await.unwrap();
        let session = started(banking(&model, &mcp, &journal)).await;
        session.compact().await.unwrap();
        session.prompt("Go on.").await.unwrap();

        let bodies = model.bodies();
        assert!(bodies[2].extends(&bodies[1]) && bodies[2].0.contains("your summary"));
        // The new history starts from the present tools, and has no trace of the old.
        assert!(!bodies[3].0.contains("dollars") && !bodies[3].0.contains("tool_choice"));
        assert_eq!(misses(&journal.recording())[2..], [None, Some(CacheMiss::Compaction)]);
        assert_eq!(journal.recording().verify().unwrap(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn each_rewrite_is_put_down_to_its_cause() {
    use CacheMiss::*;
    let (bank, journal) = (bank("dollars"), MemoryJournal::default());
    let too_large = ModelError::new(ModelErrorKind::TooLarge, "no");
    let script = switching(&bank).say("1").say("2").say("3").say("4").say("5");
    let script = script.fail(too_large).say("A summary.").say("6");
    let mcp = serving(bank.config()).await;
    let on = |name| Hosted::new((Wire::Chat, name), script.clone());
    for (model, system) in
        [(on("a"), "One."), (on("a"), "One."), (on("a"), "Two."), (on("b"), "Two.")]
    {
        let session = started(banking(&model, &mcp, &journal).system(system)).await;
        session.prompt("Hi.").await.unwrap();
    }
    let on_messages = Hosted::new((Wire::Messages, "b"), script.clone());
    let session = started(banking(&on_messages, &mcp, &journal).system("Two.")).await;
    session.prompt("Go on.").await.unwrap();
    session.compact().await.unwrap();
    session.prompt("Go on.").await.unwrap();
    let expected = [
        None,
        Some(Tools),
        None,
        Some(SystemPrompt),
        Some(Model),
        Some(Encoding),
        None,
        Some(Summary),
        Some(Compaction),
    ];
    assert_eq!(misses(&journal.recording()), expected);
}

#[tokio::test(start_paused = true)]
async fn a_miss_with_no_rewrite_is_the_providers_or_came_too_late() {
    let counted = |cached_tokens, cache_write_tokens| {
        let usage =
            Usage { input_tokens: 2_000, cached_tokens, cache_write_tokens, ..Usage::default() };
        Reply::text("Yes.").with_usage(usage)
    };
    let replies = [
        counted(0, 0),
        counted(0, 2_000),
        counted(1_900, 100),
        counted(0, 2_000),
        counted(0, 2_000),
    ];
    let (model, journal) = (
        replies.into_iter().fold(ScriptedModel::new(), ScriptedModel::reply),
        MemoryJournal::default(),
    );
    let session = started(agent(&model).journal(journal.clone())).await;
    for _ in 0..5 {
        session.prompt("Go.").await.unwrap();
    }
    let recording = with_the_last_step_at(&journal, |at| at + 301_000);
    assert_eq!(
        misses(&recording),
        [None, None, None, Some(CacheMiss::Provider), Some(CacheMiss::Expired)]
    );
}

#[tokio::test(start_paused = true)]
async fn new_bytes_that_the_provider_still_finds_in_its_cache_are_no_miss() {
    let journal = MemoryJournal::default();
    for (wire, cached_tokens) in [(Wire::Chat, 0), (Wire::Messages, 1_900), (Wire::Chat, 0)] {
        let usage = Usage { input_tokens: 2_000, cached_tokens, ..Usage::default() };
        let model = Hosted::new(
            (wire, "m"),
            ScriptedModel::new().reply(Reply::text("Yes.").with_usage(usage)),
        );
        started(Session::builder(model).journal(journal.clone()))
            .await
            .prompt("Go.")
            .await
            .unwrap();
    }
    assert_eq!(misses(&journal.recording()), [None, None, Some(CacheMiss::Encoding)]);
}
