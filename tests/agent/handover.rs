//! What a fleet needs of a turn: it can be suspended between records, and its calls have keys.

use std::{future::ready, sync::Arc, time::Duration};

use serde_json::json;
use tokio::sync::{Notify, mpsc};
use turnstep::{
    Continuation, Event, Reply, SessionBuilder, Tool, TurnControl, TurnError,
    journal::{MemoryJournal, Record, Recording},
    testing::ScriptedModel,
    tools::Approval,
};

use crate::support::*;

/// Tells when something has been reached, and holds it there.
#[derive(Clone, Default)]
struct Gate(Arc<(Notify, Notify)>);

impl Gate {
    async fn pass(self) {
        self.0.0.notify_one();
        self.0.1.notified().await;
    }

    fn tool(&self) -> Tool {
        let gate = self.clone();
        tool("slow", move |_| gate.clone().pass())
    }

    async fn suspend_there(&self, turn: TurnControl) {
        self.0.0.notified().await;
        turn.suspend();
        self.0.1.notify_one();
    }
}

async fn suspended_at(gate: &Gate, builder: SessionBuilder, journal: &MemoryJournal) {
    let turn = pausing(builder, journal).await.prompt("Pay.");
    gate.suspend_there(turn.control()).await;
    let (events, outcome) = follow(turn).await;
    assert!(matches!(outcome, Err(TurnError::Suspended)), "{outcome:?}");
    assert!(matches!(events.last(), Some(Event::TurnPaused { calls, .. }) if calls.is_empty()));
}

async fn continued(builder: SessionBuilder, journal: &MemoryJournal) -> String {
    pausing(builder, journal).await.continue_turn(Continuation::new()).await.unwrap().text
}

#[tokio::test]
async fn a_suspended_turn_ends_its_running_call_and_leaves_the_next() {
    let (gate, effects, journal) = (Gate::default(), Effects::default(), MemoryJournal::default());
    let model = ScriptedModel::new().reply(calling(["slow", "pay"])).say("Paid.");
    let builder = || agent(&model).tool(gate.tool()).tool(effects.tool("pay"));
    suspended_at(&gate, builder(), &journal).await;
    assert!(effects.all().is_empty());

    assert_eq!(continued(builder(), &journal).await, "Paid.");
    assert_eq!(effects.all().len(), 1);
    assert!(!last_results(&model).concat().contains("unknown"));
}

#[tokio::test]
async fn a_call_that_is_dropped_by_suspend_now_has_an_unknown_outcome_and_the_next_still_runs() {
    let (gate, effects, journal) = (Gate::default(), Effects::default(), MemoryJournal::default());
    let model = ScriptedModel::new().reply(calling(["slow", "pay"])).say("Paid.");
    let desk = || agent(&model).tool(gate.tool()).tool(effects.tool("pay"));
    let turn = pausing(desk(), &journal).await.prompt("Pay.");
    gate.0.0.notified().await;
    turn.control().suspend_now();
    assert!(matches!(turn.await, Err(TurnError::Suspended)) && effects.all().is_empty());

    assert_eq!(continued(desk(), &journal).await, "Paid.");
    let results = last_results(&model);
    assert!(results[0].contains("Its outcome is unknown") && results[1] == "Done.", "{results:?}");
}

#[tokio::test]
async fn a_suspended_turn_waits_for_the_reply_that_it_has_asked_for() {
    let (gate, effects, journal) = (Gate::default(), Effects::default(), MemoryJournal::default());
    let model = ScriptedModel::new().then(thinking(gate.clone().pass(), Ok(calling(["pay"]))));
    let model = model.say("Paid.");
    suspended_at(&gate, agent(&model).tool(effects.tool("pay")), &journal).await;
    assert!(effects.all().is_empty());

    continued(agent(&model).tool(effects.tool("pay")), &journal).await;
    assert_eq!((effects.all().len(), model.requests().len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_suspension_does_not_wait_for_a_retry() {
    let (gate, journal, mut busy) = (Gate::default(), MemoryJournal::default(), outage());
    busy.retry_after = Some(Duration::from_secs(200));
    let model = ScriptedModel::new().then(thinking(gate.clone().pass(), Err(busy))).say("Paid.");
    suspended_at(&gate, agent(&model), &journal).await;

    assert_eq!(continued(agent(&model), &journal).await, "Paid.");
    let requests = model.requests();
    assert_eq!(requests[0].bytes, requests[1].bytes);
}

#[tokio::test]
async fn an_agent_that_runs_as_a_tool_is_suspended_with_its_caller() {
    let (gate, journal) = (Gate::default(), MemoryJournal::default());
    let inner = ScriptedModel::new().call("slow", json!({})).say("Found.");
    let outer = ScriptedModel::new().call("helper", json!({ "task": "Look." })).say("Paid.");
    let helper = || agent(&inner).tool(gate.tool()).into_tool("helper", "Helps.").unwrap();
    suspended_at(&gate, agent(&outer).tool(helper()), &journal).await;
    assert_eq!(inner.requests().len(), 1);

    continued(agent(&outer).tool(helper()), &journal).await;
    assert_eq!(last_results(&outer), ["Found."]);
}

#[tokio::test]
async fn a_turn_whose_last_reply_is_its_answer_ends_though_it_was_suspended() {
    let gate = Gate::default();
    let model = ScriptedModel::new().then(thinking(gate.clone().pass(), Ok(Reply::text("Hi."))));
    let turn = started(agent(&model)).await.prompt("Hello.");
    gate.suspend_there(turn.control()).await;
    assert_eq!(turn.await.unwrap().text, "Hi.");
}

/// A tool that tells each of its keys.
fn keyed() -> (Tool, mpsc::UnboundedReceiver<String>) {
    let (tell, keys) = mpsc::unbounded_channel();
    let tool = tool("pay", move |context| {
        tell.send(context.key().to_owned()).unwrap();
        ready("Done.")
    });
    (tool, keys)
}

fn told(keys: &mut mpsc::UnboundedReceiver<String>) -> Vec<String> {
    std::iter::from_fn(|| keys.try_recv().ok()).collect()
}

fn paying(amount: u32) -> Reply {
    calls([("call_1", "pay", json!({ "amount": amount }))])
}

/// The journal as a kill just after its last such record leaves it.
async fn killed(recording: Recording, after: fn(&Record) -> bool) -> MemoryJournal {
    journal_of(&recording.records()[..=recording.records().iter().rposition(after).unwrap()]).await
}

#[tokio::test]
async fn no_two_calls_have_one_key_even_with_one_id() {
    let (pay, mut keys) = keyed();
    let inner = ScriptedModel::new().reply(paying(1)).say("Paid.").reply(paying(1)).say("Paid.");
    let helper = agent(&inner).tool(pay.clone()).into_tool("helper", "Helps.").unwrap();
    let task = || json!({ "task": "Pay." });
    let helping = calls([("a", "helper", task()), ("b", "helper", task())]);
    let model = ScriptedModel::new().reply(paying(1)).reply(helping).say("Paid.");
    started(agent(&model).tool(pay.clone()).tool(helper)).await.prompt("Pay.").await.unwrap();
    let other = ScriptedModel::new().reply(paying(1)).say("Paid.");
    started(agent(&other).id("other").tool(pay)).await.prompt("Pay.").await.unwrap();

    let keys: std::collections::BTreeSet<_> = told(&mut keys).into_iter().collect();
    assert_eq!(keys.len(), 4);
    assert!(keys.iter().all(|key| key.len() == 32 && key.chars().all(|it| it.is_ascii_hexdigit())));
}

#[tokio::test]
async fn a_call_has_the_same_key_in_every_process() {
    let ((pay, mut keys), journal) = (keyed(), MemoryJournal::default());
    let model = ScriptedModel::new().reply(paying(1)).say("Paid.").say("Paid.");
    let builder = || agent(&model).tool(pay.clone().needs_approval(Approval::new()));
    paused(pausing(builder(), &journal).await.prompt("Pay.")).await;
    for _ in 0..2 {
        let copy = journal_of(journal.recording().records()).await;
        pausing(builder(), &copy).await.continue_turn(approving("call_1")).await.unwrap();
    }
    let keys = told(&mut keys);
    assert_eq!(keys[0], keys[1]);
}

#[tokio::test]
async fn the_repeat_of_a_call_of_unknown_outcome_has_its_key_until_one_succeeds() {
    let ((pay, mut keys), mut journal) = (keyed(), MemoryJournal::default());
    let model = ScriptedModel::new().reply(paying(5)).say("Paid.");
    pausing(agent(&model).tool(pay.clone()), &journal).await.prompt("Pay.").await.unwrap();
    for script in [vec![5], vec![7, 5, 5]] {
        journal = killed(journal.recording(), |it| kind(it) == "call").await;
        let model = script.into_iter().map(paying).fold(ScriptedModel::new(), ScriptedModel::reply);
        continued(agent(&model.say("Paid.")).tool(pay.clone()), &journal).await;
    }
    let keys = told(&mut keys);
    let as_the_first: Vec<_> = keys.iter().map(|key| *key == keys[0]).collect();
    assert_eq!(as_the_first, [true, true, false, true, false]);
}

#[tokio::test]
async fn a_server_is_given_each_calls_key() {
    let (server, model) = (bank("dollars"), ScriptedModel::new().reply(calling([BALANCE; 2])));
    let mcp = serving(server.config().required(true)).await;
    let builder = agent(&model.say("Rich.")).mcp(mcp).approver(turnstep::Decision::AllowOnce);
    started(builder).await.prompt("Look.").await.unwrap();
    let calls = server.log().calls;
    let [first, second] = [0, 1].map(|it| calls[it].meta["turnstep/idempotencyKey"].as_str());
    assert_eq!(first.map(str::len), Some(32));
    assert_ne!(first, second);
    assert!(calls[0].meta.get("progressToken").is_some());
}

#[tokio::test]
async fn a_recording_tells_how_its_last_turn_ended() {
    let (journal, effects) = (MemoryJournal::default(), Effects::default());
    let model = ScriptedModel::new().say("Hi.").reply(calling(["pay"]));
    let session = pausing(agent(&model).tool(effects.guarded("pay")), &journal).await;
    for (prompt, is_cancelled) in
        [("Answer.", false), ("Pause.", false), ("Fail.", false), ("", true)]
    {
        let turn = session.prompt(prompt);
        is_cancelled.then(|| turn.control().cancel());
        let last = follow(turn).await.0.pop().filter(|it| !matches!(it, Event::TurnPaused { .. }));
        assert_eq!(journal.recording().ending(), last, "{prompt}");
    }
}
