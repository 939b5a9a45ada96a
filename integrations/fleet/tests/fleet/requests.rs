//! What a client can ask, and what it sees.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use serde_json::json;
use turnstep::{Event, Item, Session, Tool, testing::ScriptedModel};
use turnstep_fleet::{
    Decisions, FleetError, FleetSession, Message, Sending, Worker, postgres::StoreError,
};

use crate::{engines::Engines, support::*};

const DOT: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_prompt_sent_twice_with_one_key_is_one_turn_with_the_same_events() {
    let (engines, fleet) = Engines::start().await;
    let (desk, session) =
        (Desk::new(ScriptedModel::new().reply(calling(["look"])).say("Hi.")), fleet.session("s"));
    let send = async || all(session.prompt("Hello.").key("k").await.unwrap()).await;
    let _worker = desk.serve(&fleet);
    let (first, second) = tokio::join!(send(), send());
    until_there_is(&fleet, "SELECT FROM turnstep_requests WHERE body IS NULL").await;

    let expected = "turn_started step_started call_arguments replied call_started call_finished step_started text replied completed: Hi.";
    assert_eq!(outline(&first), expected);
    assert_eq!((&second, &send().await), (&first, &first));
    assert_eq!(fleet.store().recording("s").await.unwrap().timeline().len(), 1);
    assert!(matches!(session.prompt("Other.").key("k").await, Err(FleetError::KeyReused(_))));

    // From any event, another client gets just the rest.
    let other = engines.fleet().await.session("s");
    for (place, followed) in first.iter().enumerate().rev().skip(1) {
        assert_eq!(
            other.follow(followed.cursor).next().await.unwrap().as_ref(),
            first.get(place + 1)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn prompts_keep_their_order_and_a_long_history_continues_as_new_without_their_words() {
    let (engines, fleet) = Engines::start().await;
    let prompts: Vec<_> = (0..80).map(|number| format!("private {number}")).collect();
    let model =
        prompts.iter().fold(ScriptedModel::new().reply(calling(["slow"])), ScriptedModel::say);
    let (desk, session, mut sent) = (Desk::new(model), fleet.session("s"), Vec::new());
    let _worker = desk.serve(&fleet);
    for (number, prompt) in prompts.iter().enumerate() {
        sent.push(session.prompt(prompt).await.unwrap());
        (number == 60).then(|| desk.let_go());
    }
    let endings = join_all(sent.into_iter().map(ending_of)).await;
    assert_eq!(endings, prompts.iter().map(|it| format!("completed: {it}")).collect::<Vec<_>>());
    assert_eq!(desk.heard(), prompts);

    let runs = engines.ask(&["workflow", "list"]).unwrap();
    assert!(runs.to_string().contains("CONTINUED_AS_NEW"), "{runs}");
    for run in runs.as_array().unwrap().iter().map(|it| &it["execution"]) {
        let [id, run] = ["workflowId", "runId"].map(|it| run[it].as_str().unwrap());
        let history = engines.ask(&["workflow", "show", "-w", id, "-r", run]).unwrap();
        let text = history.to_string();
        let payloads = text.split(r#""data":""#).skip(1).map(|it| it.split('"').next().unwrap());
        let payloads: Vec<_> =
            payloads.flat_map(|it| BASE64_STANDARD.decode(it).unwrap()).collect();
        let payloads = String::from_utf8_lossy(&payloads);
        assert!(payloads.contains(r#""session":"s""#) && !payloads.contains("private"));
        assert!(history["events"].as_array().unwrap().len() < 400);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_steer_goes_to_the_running_turn_or_the_paused_one_or_else_is_a_prompt() {
    let (_engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["slow"])).reply(calling(["pay"]));
    let (desk, session) = (Desk::new(model.say("Paid.").say("Hi.")), fleet.session("s"));
    let _worker = desk.serve(&fleet);
    let turn = session.prompt("Pay.").await.unwrap();
    desk.is_in_slow().await;
    let (steered, _) = (session.steer("One.").await.unwrap(), session.steer("Two.").key("2").await);
    until_there_is(&fleet, "SELECT FROM turnstep_labels WHERE label = '2'").await;
    desk.let_go();
    assert_eq!([ending_of(turn).await, ending_of(steered).await], ["paused: pay"; 2]);
    assert_eq!(desk.heard(), ["Pay.", "One.", "Two."]);

    assert_eq!(ending(session.steer("Three.")).await, "paused: pay");
    assert_eq!(
        ending(session.continue_turn(Decisions::new().approve("pay"))).await,
        "completed: Paid."
    );
    assert_eq!(ending(session.steer("Four.")).await, "completed: Hi.");
    assert_eq!(desk.heard(), ["Pay.", "One.", "Two.", "Three.", "Four."]);
    assert_eq!(fleet.store().recording("s").await.unwrap().timeline().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_cancel_ends_one_turn_even_when_every_worker_is_full() {
    let (_engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["slow"])).say("Hi.").reply(calling(["pay"]));
    let (desk, session) = (Desk::new(model), fleet.session("s"));
    let _worker = Serving::new(desk.worker(&fleet).turns_at_once(1));
    let (running, waiting) = (session.prompt("Wait.").await, session.prompt("Hello.").await);
    desk.is_in_slow().await;
    assert_eq!(ending(session.cancel()).await, "turn_cancelled");
    assert_eq!(ending_of(running.unwrap()).await, "turn_cancelled");
    assert_eq!(ending_of(waiting.unwrap()).await, "completed: Hi.");

    assert_eq!(ending(session.prompt("Pay.")).await, "paused: pay");
    assert_eq!(ending(session.cancel()).await, "turn_cancelled");
    assert_eq!(ending(session.cancel()).await, "failed: the session has no turn to cancel");
    let approved = session.continue_turn(Decisions::new().approve("pay"));
    assert_eq!(ending(approved).await, "failed: the session has no turn to continue");
    assert_eq!(desk.effects(), "slow");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_prompt_that_is_cancelled_before_any_worker_has_it_costs_nothing() {
    let (_engines, fleet) = Engines::start().await;
    let (desk, session) = (Desk::new(ScriptedModel::new().say("Hi.")), fleet.session("s"));
    let (turn, _) = (session.prompt("Hello.").await.unwrap(), session.cancel().await.unwrap());
    let _worker = desk.serve(&fleet);
    assert_eq!(outline(&all(turn).await), "turn_started handed_back turn_cancelled");
    assert!(desk.model.requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn an_approval_waits_with_no_worker_and_a_wrong_decision_leaves_no_trace() {
    let (engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["pay"])).say("Not paid.");
    let (desk, session) = (Desk::new(model), fleet.session("s"));
    let worker = desk.serve(&fleet);
    let paused = all(session.prompt("Pay.").await.unwrap()).await.pop().unwrap();
    let id = &engines.workflow_of("s");
    assert_eq!(engines.ask(&["workflow", "result", "-w", id]).unwrap()["status"], "COMPLETED");
    worker.stopped().await;
    assert_eq!(session.approvals().await.unwrap()[0].name, "pay");

    let _worker = desk.serve(&fleet);
    let wrong = session.continue_turn(Decisions::new().approve("other"));
    assert_eq!(ending(wrong).await, "failed: no approval with the id `other` is open");
    let denied = session.continue_turn(Decisions::new().approve("pay").deny("pay", "Too much."));
    assert_eq!(ending(denied).await, "completed: Not paid.");
    assert!(desk.model.requests()[1].last_results()[0].output.to_text().contains("Too much."));
    assert!(matches!(
        session.follow(paused.cursor).ending().await,
        Ok(Event::TurnCompleted { .. })
    ));
    assert_eq!(desk.effects(), "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_prompt_can_have_files_and_a_schema_and_a_bad_one_is_refused() {
    let (_engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().with_structured_output().say(r#"{"n":1}"#);
    let (desk, session) = (Desk::new(model), fleet.session("s"));
    let _worker = desk.serve(&fleet);
    let bad_file = ending(session.prompt(Message::new("Look.").attach("a.txt", "words"))).await;
    assert!(bad_file.starts_with("failed:") && bad_file.contains("a.txt"), "{bad_file}");
    let bad_schema = Message::new("Count.").answer_schema(json!({ "type": 7 }));
    assert!(ending(session.prompt(bad_schema)).await.starts_with("failed:"));

    let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } } });
    let message = Message::new("Count \0.").attach("dot", BASE64_STANDARD.decode(DOT).unwrap());
    assert_eq!(
        ending(session.prompt(message.answer_schema(schema))).await,
        r#"completed: {"n":1}"#
    );
    let [request] = &desk.model.requests()[..] else { panic!() };
    assert!(
        request.items.iter().any(|it| matches!(it, Item::Attachments(it) if &*it[0].data == DOT))
    );
    assert_eq!(
        (desk.heard(), request.answer_schema.is_some()),
        (vec!["Count \0.".to_owned()], true)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_request_past_a_limit_or_for_no_session_is_not_sent() {
    let (_engines, fleet) = Engines::start().await;
    let session = fleet.session("s");
    for request in [session.cancel(), session.steer("Hi."), session.continue_turn(Decisions::new())]
    {
        assert!(matches!(request.await, Err(FleetError::Store(StoreError::NoSuchSession(_)))));
    }
    for request in [
        session.prompt("Hi.").key(""),
        session.prompt("Hi.").key("\0"),
        session.prompt("a".repeat(64 << 20)),
    ] {
        assert!(matches!(request.await, Err(FleetError::OverLimit(_))));
    }
    for number in 0..256 {
        session.prompt("Hi.").key(number.to_string()).await.unwrap();
    }
    assert!(matches!(session.prompt("Hi.").await, Err(FleetError::OverLimit(_))));
    session.prompt("Hi.").key("7").await.unwrap();
    session.cancel().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_session_that_is_deleted_while_it_runs_starts_no_further_call_and_stays_deleted() {
    let (engines, fleet) = Engines::start().await;
    let desk = Desk::new(ScriptedModel::new().reply(calling(["slow", "look"])));
    let _worker = desk.serve(&fleet);
    let turn = fleet.session("s").prompt("Go.").await.unwrap();
    desk.is_in_slow().await;
    let workflow = engines.workflow_of("s");
    fleet.store().delete("s").await.unwrap();
    desk.let_go();
    assert!(matches!(turn.ending().await, Err(FleetError::Store(StoreError::NoSuchSession(_)))));

    engines.ask(&["workflow", "result", "-w", &workflow]);
    assert_eq!((&*desk.effects(), fleet.store().list("", 1).await.unwrap()), ("slow", vec![]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_cancel_that_just_misses_its_turn_spares_the_next() {
    let (engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().reply(calling(["slow"])).reply(calling(["slow"]));
    let (desk, session) = (Desk::new(model.say("Second.")), fleet.session("s"));
    let worker = desk.serve(&fleet);
    let (first, second) = (session.prompt("Wait.").await, session.prompt("Wait.").await);
    desk.is_in_slow().await;
    // Both are passed on before the turn sees either.
    engines.temporal.signal(rustix::process::Signal::STOP);
    let cancels = ["1", "2"].map(|key| tokio::spawn(ending(session.cancel().key(key))));
    until_there_is(&fleet, "SELECT FROM turnstep_requests HAVING count(*) = 4").await;
    engines.temporal.signal(rustix::process::Signal::CONT);
    let mut endings: Vec<_> = join_all(cancels).await.into_iter().map(Result::unwrap).collect();
    endings.sort();
    assert_eq!(
        endings,
        ["failed: the turn had ended before it could be cancelled", "turn_cancelled"]
    );
    desk.let_go();
    assert_eq!(ending_of(first.unwrap()).await, "turn_cancelled");
    assert_eq!(ending_of(second.unwrap()).await, "completed: Second.");
    worker.stopped().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_session_keeps_its_queue_until_it_is_deleted() {
    let (_engines, fleet) = Engines::start().await;
    let [ours, others] = ["ours", "others"].map(|name| fleet.clone().queue(name));
    let _worker = Desk::new(ScriptedModel::new().say("Ours.").say("Still ours.")).serve(&ours);
    let _other = Desk::new(ScriptedModel::new().say("Theirs.")).serve(&others);
    fleet.queue("mistyped").session("s").prompt("Hello.").await.unwrap();
    ours.store().delete("s").await.unwrap();
    assert_eq!(ending(ours.session("s").prompt("Hello.")).await, "completed: Ours.");
    assert_eq!(ending(others.session("s").prompt("Hello.")).await, "completed: Still ours.");
    assert_eq!(others.session("s").queue().await.unwrap(), "ours");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn an_agent_that_runs_as_a_tool_is_followed_and_paused_with_its_caller() {
    let (_engines, fleet) = Engines::start().await;
    let inner = Desk::new(
        ScriptedModel::new().reply(calling(["slow"])).reply(calling(["pay"])).say("Paid."),
    );
    let outer = ScriptedModel::new().call("helper", json!({ "task": "Pay." })).say("Done.");
    let helper = inner.agent().into_tool("helper", "Helps.").unwrap();
    let build = move |_| {
        std::future::ready(Ok::<_, String>(Session::builder(outer.clone()).tool(helper.clone())))
    };
    let (_worker, session) = (Serving::new(Worker::new(fleet.clone(), build)), fleet.session("s"));
    let mut turn = session.prompt("Pay.").await.unwrap();
    until(&mut turn, |it| matches!(it, Event::Child { event, .. } if matches!(**event, Event::CallStarted { .. }))).await;
    inner.let_go();
    assert_eq!(ending_of(turn).await, "paused: call_1/pay");
    let approved = session.continue_turn(Decisions::new().approve("call_1/pay"));
    assert_eq!((&*ending(approved).await, &*inner.effects()), ("completed: Done.", "slow pay"));
}

/// Those that wait in the fixture.
fn later_requests(session: &FleetSession) -> [Sending; 4] {
    let message = Message::new("Look.").attach("dot", BASE64_STANDARD.decode(DOT).unwrap());
    [
        session.continue_turn(Decisions::new().approve("pay")).key("continue"),
        session.prompt(message).key("look"),
        session.steer("More.").key("more"),
        session.cancel().key("cancel"),
    ]
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn tables_of_version_1_give_their_events_and_serve_their_requests() {
    let engines = Engines::start().await.0;
    let fixture = include_str!("../fixtures/tables-v1.sql");
    engines.postgres.sql(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public;\n{fixture}"));
    let fleet = engines.fleet().await;
    let (desk, session) =
        (Desk::new(ScriptedModel::new().say("Paid.").say("Seen.").say("Hi.")), fleet.session("s"));
    let _worker = desk.serve(&fleet);
    let mut endings = vec![ending(session.prompt("Pay.").key("prompt")).await];
    for request in later_requests(&session) {
        endings.push(ending(request).await);
    }
    let no_turn = "failed: the session has no turn to cancel";
    assert_eq!(
        endings,
        ["paused: pay", "completed: Paid.", "completed: Seen.", "completed: Hi.", no_turn]
    );
    assert_eq!(desk.heard(), ["Pay.", "Now.", "Look.", "More."]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_long_result_can_be_read_in_its_own_turn_and_on_another_worker() {
    let (_engines, fleet) = Engines::start().await;
    let find = json!({ "call_id": "list", "pattern": "^row 4500$" });
    let model = ScriptedModel::new().reply(calling(["list"])).call("read_result", find.clone());
    let desk = Desk::new(model.say("One.").call("read_result", find).say("Two."));
    for _ in 0..2 {
        let worker = desk.serve(&fleet);
        ending_of(fleet.session("s").prompt("Go.").await.unwrap()).await;
        let found = desk.model.requests().pop().unwrap().last_results()[0].output.to_text();
        assert!(found.contains(": row 4500\n"), "{found}");
        worker.stopped().await;
    }
    assert_eq!(desk.model.requests().len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and Temporal"]
async fn a_client_supplies_the_result_of_a_call_that_runs_elsewhere() {
    let (_engines, fleet) = Engines::start().await;
    let model = ScriptedModel::new().call("locate", json!({})).say("Done.");
    let (shared, locate) = (model.clone(), Tool::external::<()>("locate", "Finds the user."));
    let build = move |_| {
        std::future::ready(Ok::<_, String>(Session::builder(shared.clone()).tool(locate.clone())))
    };
    let (_worker, session) = (Serving::new(Worker::new(fleet.clone(), build)), fleet.session("s"));
    assert_eq!(ending(session.prompt("Where am I?")).await, "paused: call_1");
    let supplied = session.continue_turn(Decisions::new().result("call_1", "Oslo"));
    assert_eq!(ending(supplied).await, "completed: Done.");
    assert_eq!(model.requests()[1].last_results()[0].output.to_text(), "Oslo");
}
