//! Turns that move from one worker to another, and engines that go away.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use rustix::process::Signal;
use serde_json::json;
use turnstep::{
    Delta, Event, Model, ModelError, Piece, Reply, Request, Session, Tool, ToolSpec, async_trait,
    testing::ScriptedModel, tools::Approval,
};
use turnstep_fleet::{Assignment, Decisions, Fleet, Worker};

use crate::{engines::Engines, support::*};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_worker_that_stops_ends_its_call_and_hands_the_rest_over_with_the_users_yes() {
    let (_engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["pay", "slow", "pay"])).say("Paid.");
    let (first, second, session) = (Desk::new(model.clone()), Desk::new(model), fleet.session("s"));
    let worker = first.serve(&fleet);
    assert_eq!(ending(session.prompt("Pay.")).await, "paused: pay");
    let open = session.approvals().await.unwrap();
    let decisions = open.iter().fold(Decisions::new(), |it, call| it.approve(&call.id));
    let turn = session.continue_turn(decisions).await.unwrap();
    first.is_in_slow().await;
    worker.stop.cancel();
    let _next = second.serve(&fleet);
    // By the time that this has been served, the first worker has heard of its stop.
    assert!(ending(fleet.session("other").prompt(bad_prompt())).await.starts_with("failed"));
    first.let_go();
    worker.stopped().await;

    let call = "call_started call_finished";
    let expected = format!(
        "turn_started {call} {call} turn_started {call} step_started text replied completed: Paid."
    );
    assert_eq!(outline(&all(turn).await), expected);
    assert_eq!([first.effects(), second.effects()], ["pay slow", "pay"]);
    assert!(second.model.requests()[1].last_results().iter().all(|it| !it.output.is_error));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_script_moves_from_worker_to_worker_and_repeats_no_call() {
    let (_engines, fleet) = Engines::start().await;
    let code = "const [rows] = await Promise.all([tools.list(), tools.look()]);
        for (const n of [1, 2]) await tools.pay({n, at: Date.now(), salt: Math.random()});
        await tools.slow(); await tools.look(); return rows.length";
    let model = ScriptedModel::new().call("exec", json!({ "code": code })).say("Paid.");
    let ([first, second, third], session) =
        ([(); 3].map(|()| Desk::new(model.clone())), fleet.session("s"));
    let worker = first.serve(&fleet);
    assert_eq!(ending(session.prompt("Pay.")).await, "paused: call_1/3");
    worker.stopped().await;

    let worker = second.serve(&fleet);
    let turn =
        session.continue_turn(Decisions::new().approve_for_script("call_1/3")).await.unwrap();
    second.is_in_slow().await;
    worker.stop.cancel();
    let _next = third.serve(&fleet);
    // By the time that this has been served, the second worker has heard of its stop.
    assert!(ending(fleet.session("other").prompt(bad_prompt())).await.starts_with("failed"));
    second.let_go();
    worker.stopped().await;

    assert_eq!(ending_of(turn).await, "completed: Paid.");
    assert_eq!(
        [first.effects(), second.effects(), third.effects()],
        ["look", "pay pay slow", "look"]
    );
    assert_eq!(model.requests()[1].last_results()[0].output.to_text(), "79890");
}

fn bad_prompt() -> turnstep_fleet::Message {
    turnstep_fleet::Message::new("Look.").attach("a.txt", "words")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_call_is_refused_on_a_worker_whose_tool_has_changed() {
    let (_engines, fleet) = Engines::start().await;
    let (desk, session) =
        (Desk::new(ScriptedModel::new().reply(calling(["pay"])).say("No.")), fleet.session("s"));
    let old = desk.serve(&fleet);
    assert_eq!(ending(session.prompt("Pay.")).await, "paused: pay");
    old.stopped().await;

    let (model, has_run) = (desk.model.clone(), Arc::new(AtomicBool::new(false)));
    let flag = has_run.clone();
    let in_cents = Tool::dynamic(ToolSpec::new("pay", "In cents.", json!({})), move |_, _| {
        ready(flag.swap(true, SeqCst).to_string())
    });
    let _new = Serving::new(Worker::new(fleet.clone(), move |Assignment { terms, .. }| {
        let tool = in_cents.clone().needs_approval(Approval::new());
        ready(
            terms
                .map(|_| Session::builder(model.clone()).tool(tool))
                .ok_or("it was given no terms"),
        )
    }));
    assert_eq!(
        ending(session.continue_turn(Decisions::new().approve("pay"))).await,
        "completed: No."
    );
    assert!(!has_run.load(SeqCst) && desk.model.requests()[1].last_results()[0].output.is_error);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_request_that_no_worker_can_serve_fails_and_its_turn_stays_open() {
    let (_engines, fleet) = Engines::start().await;
    let (desk, session) =
        (Desk::new(ScriptedModel::new().reply(calling(["pay"])).say("Paid.")), fleet.session("s"));
    let (builds, for_worker) = (Arc::new(AtomicUsize::new(0)), desk.clone());
    let _worker = Serving::new(Worker::new(fleet.clone(), move |_| {
        ready(match builds.fetch_add(1, SeqCst) {
            0 => panic!("a bug"),
            1..=4 => Err("the vault is down"),
            6..=10 => Ok(Session::builder(ScriptedModel::new().with_name("other"))),
            _ => Ok(for_worker.agent()),
        })
    }));
    let failed = "failed: no worker could serve the request:";
    assert_eq!(ending(session.prompt("Pay.")).await, format!("{failed} the vault is down"));
    assert_eq!(ending(session.prompt("Pay.")).await, "paused: pay");
    let approved = || ending(session.continue_turn(Decisions::new().approve("pay")));
    let why = "the turn cannot be continued: it runs on `scripted`, and there is no such model";
    assert_eq!(approved().await, format!("{failed} {why}"));
    assert_eq!(approved().await, "completed: Paid.");
}

/// Never gets to the end of its first reply.
#[derive(Clone)]
struct Halting(ScriptedModel, Arc<AtomicBool>);

#[async_trait]
impl Model for Halting {
    fn name(&self) -> &str {
        "halting"
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        self.0.encode(piece, out);
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        if self.1.swap(true, SeqCst) {
            return self.0.send(request, on_delta).await;
        }
        loop {
            on_delta(Delta::Text("Well".into()));
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn text_is_followed_as_it_streams_and_withdrawn_if_its_worker_is_taken_over() {
    let (_engines, fleet) = Engines::start().await;
    let model = Halting(ScriptedModel::new().say("Hi."), Arc::default());
    let _worker = Serving::new(Worker::new(fleet.clone(), move |_| {
        ready(Ok::<_, String>(Session::builder(model.clone())))
    }));
    let mut turn = fleet.session("s").prompt("Hello.").await.unwrap();
    until(&mut turn, |it| matches!(it, Event::Text { text } if text.starts_with("WellWell"))).await;
    fleet.store().open("s").await.unwrap();
    until(&mut turn, |it| *it == Event::Withdrawn).await;
    assert_eq!(outline(&all(turn).await), "turn_started text replied completed: Hi.");
}

/// Makes the next statement that would store such a note fail, as if its worker had died there.
async fn die_before(fleet: &Fleet, event: &str) {
    let check = format!(
        "ALTER TABLE turnstep_appends ADD CONSTRAINT dies
         CHECK (position('\"type\":\"{event}\"' IN coalesce(notes[cardinality(notes)], '')) = 0 OR nextval('deaths') > 1) NOT VALID"
    );
    let setup = ["DROP SEQUENCE IF EXISTS deaths CASCADE", "CREATE SEQUENCE deaths", &check];
    for statement in setup {
        fleet.store().query(statement, &[]).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn an_ending_that_its_worker_did_not_tell_is_told_by_the_next() {
    let (engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().say("Hi.").reply(calling(["pay"])).reply(calling(["slow"]));
    let (desk, session) = (Desk::new(model), fleet.session("s"));
    let _worker = desk.serve(&fleet);
    let has_died = || assert_eq!(engines.postgres.sql("SELECT last_value FROM deaths"), "2");
    die_before(&fleet, "turn_completed").await;
    assert_eq!(ending(session.prompt("Hello.")).await, "completed: Hi.");
    has_died();
    die_before(&fleet, "turn_paused").await;
    assert_eq!(ending(session.prompt("Pay.")).await, "paused: pay");
    has_died();
    die_before(&fleet, "turn_cancelled").await;
    let turn = session.continue_turn(Decisions::new().approve("pay")).await.unwrap();
    desk.is_in_slow().await;
    assert_eq!([ending(session.cancel()).await, ending_of(turn).await], ["turn_cancelled"; 2]);
    has_died();
    assert_eq!((&*desk.effects(), desk.model.requests().len()), ("pay slow", 3));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn the_text_of_a_cancelled_answer_is_not_withdrawn_by_the_next_worker() {
    let (engines, fleet) = Engines::start().await;
    let model = Halting(ScriptedModel::new(), Arc::default());
    let _worker = Serving::new(Worker::new(fleet.clone(), move |_| {
        ready(Ok::<_, String>(Session::builder(model.clone())))
    }));
    let session = fleet.session("s");
    die_before(&fleet, "turn_cancelled").await;
    let mut turn = session.prompt("Hello.").await.unwrap();
    until(&mut turn, |it| matches!(it, Event::Text { .. })).await;
    assert_eq!(ending(session.cancel()).await, "turn_cancelled");
    assert_eq!(engines.postgres.sql("SELECT last_value FROM deaths"), "2");

    let timeline = fleet.store().recording("s").await.unwrap().timeline();
    assert!(timeline[0].steps[0].text.starts_with("Well"));
    let rest = outline(&all(turn).await);
    assert!(!rest.contains("withdrawn"), "{rest}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_yes_that_is_given_again_after_a_takeover_approves_no_later_call() {
    let (_engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["pay"])).reply(calling(["pay"]));
    let (desk, session) = (Desk::new(model), fleet.session("s"));
    let _worker = desk.serve(&fleet);
    assert_eq!(ending(session.prompt("Pay.")).await, "paused: pay");
    die_before(&fleet, "turn_paused").await;
    assert_eq!(
        ending(session.continue_turn(Decisions::new().approve("pay"))).await,
        "paused: call00001"
    );
    assert_eq!(desk.effects(), "pay");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn steps_need_no_temporal_and_a_turn_outlasts_a_crash_of_both_engines() {
    let (mut engines, fleet) = Engines::start().await;
    let looks = (0..20)
        .fold(ScriptedModel::new().reply(calling(["slow"])), |it, _| it.reply(calling(["look"])));
    let model = looks.say("Seen.").reply(calling(["slow"])).say("Done.");
    let (desk, session) = (
        Desk::new(model),
        fleet.clone().takeover_within(std::time::Duration::from_secs(90)).session("s"),
    );
    let worker = desk.serve(&fleet);
    let turn = session.prompt("Look.").await.unwrap();
    desk.is_in_slow().await;
    engines.temporal.signal(Signal::STOP);
    desk.let_go();
    assert_eq!(ending_of(turn).await, "completed: Seen.");
    engines.temporal.signal(Signal::CONT);

    let turn = session.prompt("Wait.").await.unwrap();
    desk.is_in_slow().await;
    engines.postgres.crash();
    engines.restart_temporal();
    desk.let_go();
    engines.postgres.start();
    assert_eq!(ending_of(turn).await, "completed: Done.");
    assert!(!desk.model.requests().pop().unwrap().last_results()[0].output.is_error);
    worker.stopped().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_turn_that_loses_every_worker_before_a_reply_stops_being_paid_for() {
    let (_engines, fleet) = Engines::start().await;
    let model = (0..12).fold(ScriptedModel::new(), |model, _| {
        let store = fleet.store().clone();
        model.then(async move |_| Ok(store.open("s").await.map(|_| Reply::text("Lost.")).unwrap()))
    });
    let desk = Desk::new(model);
    let _worker = desk.serve(&fleet);
    let failed =
        "failed: no worker could serve the request: 10 workers in a row got nowhere with it";
    assert_eq!(ending(fleet.session("s").prompt("Hello.")).await, failed);
    assert_eq!(desk.model.requests().len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn an_attempt_that_is_older_than_the_last_takes_no_epoch() {
    let (engines, fleet) = Engines::start().await;
    let desk = Desk::new(ScriptedModel::new().say("Hi."));
    let turn = fleet.session("s").prompt("Hello.").await.unwrap();
    let later = "UPDATE turnstep_requests SET attempt_at = now() + interval '4 seconds' RETURNING attempt_at";
    let later = engines.postgres.sql(later);
    let _worker = desk.serve(&fleet);
    assert_eq!(ending_of(turn).await, "completed: Hi.");
    let opened = format!("SELECT epoch, updated_at > '{later}' FROM turnstep_sessions");
    assert_eq!(engines.postgres.sql(&opened), "1|t");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_request_whose_workflow_is_lost_goes_on_if_it_is_sent_again_and_never_gets_anothers_answer()
 {
    let (engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["slow"])).say("First.");
    let (desk, session) =
        (Desk::new(model.reply(calling(["slow"])).say("Third.")), fleet.session("s"));
    let _worker = desk.serve(&fleet);
    let lose = async |key: &str| {
        let turn = session.prompt("Wait.").key(key).await.unwrap();
        desk.is_in_slow().await;
        engines.ask(&["workflow", "terminate", "-w", &engines.workflow_of("s")]);
        turn
    };
    lose("1").await;
    assert_eq!(ending(session.prompt("Wait.").key("1")).await, "completed: First.");
    let second = lose("2").await;
    assert_eq!(ending(session.prompt("Hello.")).await, "completed: Third.");
    assert_eq!(ending_of(second).await, "failed: the request was dropped from Temporal");
    (0..2).for_each(|_| desk.let_go());
}
