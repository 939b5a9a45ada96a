//! A call can run elsewhere, and its result can be supplied later by any process.

use serde_json::json;
use turnstep::{
    Continuation, Event, Ruling, Secrets, SessionBuilder, Tool, ToolOutput, ToolSpec, TurnError,
    journal::MemoryJournal, script, testing::ScriptedModel, tools::Approval,
};

use crate::support::*;

fn locate(description: &str) -> Tool {
    let schema = json!({ "properties": { "amount": { "type": "integer" } } });
    Tool::dynamic_external(ToolSpec::new("locate", description, schema))
}

fn locating(model: &ScriptedModel) -> SessionBuilder {
    agent(model).tool(locate("Finds the user."))
}

fn result(id: &str, text: &'static str) -> Continuation {
    Continuation::new().result(id, text)
}

#[tokio::test]
async fn the_turn_waits_until_a_later_process_supplies_the_result() {
    let model = ScriptedModel::new().call("locate", json!({ "amount": "5" })).say("Done.");
    let journal = MemoryJournal::default();
    // It needs no approver.
    let open = paused(started(locating(&model).journal(journal.clone())).await.prompt("Go.")).await;
    assert_eq!((ids(&open), open[0].needs_result), (vec!["call_1"], true));
    assert_eq!(open[0].arguments, r#"{"amount":5}"#);

    let session = pausing(locating(&model), &journal).await;
    assert_eq!(paused(session.continue_turn(Continuation::new())).await, open);
    let (events, answer) = follow(session.continue_turn(result("call_1", "Oslo"))).await;
    assert_eq!((&*answer.unwrap().text, last_results(&model)), ("Done.", vec!["Oslo".into()]));
    assert!(!events.iter().any(|event| matches!(event, Event::CallStarted { .. })));

    let replay = started(locating(&model).replay(journal.recording())).await;
    paused(replay.prompt("Go.")).await;
    paused(replay.continue_turn(Continuation::new())).await;
    assert_eq!(replay.continue_turn(result("call_1", "Oslo")).await.unwrap().text, "Done.");
}

#[tokio::test]
async fn a_result_is_kept_behind_another_open_call_and_whatever_becomes_of_its_tool() {
    let reply = calls([("a", "locate", json!({})), ("b", "locate", json!({}))]);
    let (model, journal) =
        (ScriptedModel::new().reply(reply).say("Done."), MemoryJournal::default());
    assert_eq!(
        ids(&paused(pausing(locating(&model), &journal).await.prompt("Go.")).await),
        ["a", "b"]
    );

    let reworded = pausing(agent(&model).tool(locate("Reworded.")), &journal).await;
    let (events, _) = follow(reworded.continue_turn(result("b", "Bergen"))).await;
    assert_eq!((ids(&journal.recording().approvals()), warnings(&events)), (vec!["a"], vec![]));
    pausing(agent(&model), &journal).await.continue_turn(result("a", "Oslo")).await.unwrap();
    assert_eq!(last_results(&model), ["Oslo", "Bergen"]);
}

#[tokio::test]
async fn a_result_survives_a_kill_right_after_it_was_given() {
    for wrap in [|builder: SessionBuilder, _: &ScriptedModel| builder, as_a_child] {
        let model = ScriptedModel::new().call("locate", json!({})).say("Done.").say("Done.");
        let outer =
            ScriptedModel::new().call("helper", json!({ "task": "Go." })).say("A.").say("B.");
        let (desk, journal) = (|| wrap(locating(&model), &outer), MemoryJournal::default());
        let open = paused(pausing(desk(), &journal).await.prompt("Go.")).await;
        pausing(desk(), &journal).await.continue_turn(result(&open[0].id, "Oslo")).await.unwrap();

        let killed = killed_after("continued", &journal).await;
        assert_eq!(killed.recording().approvals(), []);
        pausing(desk(), &killed).await.continue_turn(Continuation::new()).await.unwrap();
        assert_eq!((model.requests().len(), last_results(&model)), (3, vec!["Oslo".into()]));
    }
}

fn as_a_child(child: SessionBuilder, parent: &ScriptedModel) -> SessionBuilder {
    agent(parent).tool(child.into_tool("helper", "Helps.").unwrap())
}

#[tokio::test]
async fn a_result_cannot_stand_in_for_an_approval_nor_an_approval_for_a_result() {
    let reply = calls([("a", "locate", json!({})), ("b", "pay", json!({}))]);
    let (model, effects) = (ScriptedModel::new().reply(reply).say("Done."), Effects::default());
    let session = pausing(locating(&model).tool(effects.guarded("pay")), &Default::default()).await;
    assert_eq!(ids(&paused(session.prompt("Go.")).await), ["a", "b"]);

    let forged = session.continue_turn(result("b", "Paid.")).await;
    assert!(matches!(forged, Err(TurnError::NeedsApproval(id)) if id == "b"));
    let approved = session.continue_turn(approving("a")).await;
    assert!(matches!(approved, Err(TurnError::NeedsResult(id)) if id == "a"));
    // Calls keep their order, so the approved one waits for the result before it.
    assert_eq!(ids(&paused(session.continue_turn(approving("b"))).await), ["a", "b"]);
    assert_eq!(effects.all(), [""; 0]);

    session.continue_turn(approving("b").deny("a", "It is private.")).await.unwrap();
    assert_eq!(
        last_results(&model),
        ["The user declined to give a result. It is private.", "Done."]
    );
}

#[tokio::test]
async fn a_call_is_validated_and_approved_before_it_is_handed_out() {
    let model = ScriptedModel::new()
        .call("locate", json!({ "amount": "far" }))
        .call("locate", amount())
        .say("Done.");
    let desk = agent(&model).tool(locate("Finds.").needs_approval(Approval::new())).hook(CAP);
    let session = pausing(desk, &Default::default()).await;
    let open = paused(session.prompt("Go.")).await;
    assert!(last_results(&model)[0].starts_with("The call was not run"));
    assert_eq!((ids(&open), open[0].needs_result), (vec!["call_2"], false));
    let open = paused(session.continue_turn(approving("call_2"))).await;
    assert_eq!((open[0].needs_result, &*open[0].arguments), (true, r#"{"amount":100}"#));
    session.continue_turn(result("call_2", "Oslo")).await.unwrap();
    assert_eq!(last_results(&model), ["Oslo"]);
}

#[tokio::test]
async fn a_result_is_masked_shortened_and_shown_to_the_hooks() {
    let reply = calls(["a", "b", "c"].map(|id| (id, "locate", json!({}))));
    let model = ScriptedModel::new()
        .with_secrets(Secrets::from_iter(["sk-0123456789"]))
        .reply(reply)
        .say("Done.");
    let result = |output: &ToolOutput| match &*output.to_text() {
        "rude" => Ruling::Refuse("it is rude".into()),
        _ => Ruling::Allow,
    };
    let journal = MemoryJournal::default();
    let session = pausing(locating(&model).hook(Rules { result, ..ALLOW }), &journal).await;
    paused(session.prompt("Go.")).await;
    let results = Continuation::new().result("a", "rude").result("b", "key sk-0123456789");
    session.continue_turn(results.result("c", "line\n".repeat(100_000))).await.unwrap();

    let results = last_results(&model);
    assert_eq!(
        results[..2],
        ["The call ran, but its result is withheld: it is rude", "key [redacted]"]
    );
    assert!(results[2].len() < 50_000 && results[2].contains("read_result"));
    assert!(!json!(journal.recording().records()).to_string().contains("sk-0123456789"));
}

#[tokio::test]
async fn a_script_can_wait_for_a_result() {
    let code =
        "const [a, b] = await Promise.all([tools.locate({}), tools.locate({})]); text(a + b);";
    let model = ScriptedModel::new().call("exec", json!({ "code": code })).say("Done.");
    let (desk, journal) = (|| locating(&model).tool(script::exec()), MemoryJournal::default());
    let open = paused(pausing(desk(), &journal).await.prompt("Go.")).await;
    assert_eq!(ids(&open), ["call_1/1", "call_1/2"]);
    let open =
        paused(pausing(desk(), &journal).await.continue_turn(result("call_1/2", "lo"))).await;
    assert_eq!(ids(&open), ["call_1/1"]);
    pausing(desk(), &journal).await.continue_turn(result("call_1/1", "Os")).await.unwrap();
    assert!(last_results(&model)[0].contains("Oslo"), "{:?}", last_results(&model));
}

#[tokio::test]
async fn a_new_prompt_tells_the_model_which_results_came() {
    let reply = calls([("a", "locate", json!({})), ("b", "locate", json!({}))]);
    let model = ScriptedModel::new().reply(reply).say("Done.");
    let session = started(locating(&model)).await;
    paused(session.prompt("Go.")).await;
    paused(session.continue_turn(result("b", "Bergen"))).await;
    session.prompt("Never mind.").await.unwrap();
    let expected = [
        "The call was handed to the user's side, and no result came back. It may have run.",
        "Bergen",
    ];
    assert_eq!(last_results(&model), expected);
}

#[tokio::test]
async fn a_hook_can_ask_about_a_result_that_an_inner_agent_was_given() {
    let inner = ScriptedModel::new().call("locate", json!({})).say("Found.");
    let child = locating(&inner).hook(Rules { result: |_| Ruling::Ask("Share?".into()), ..ALLOW });
    let parent = ScriptedModel::new().call("helper", json!({ "task": "Go." })).say("Done.");
    let session = pausing(as_a_child(child, &parent), &MemoryJournal::default()).await;
    let asked = paused(session.prompt("Go.")).await;
    let held = paused(session.continue_turn(result(&asked[0].id, "Oslo"))).await;
    assert_eq!(Vec::from_iter(held.iter().map(|it| it.needs_result)), [false]);
    session.continue_turn(approving(&held[0].id)).await.unwrap();
    assert_eq!(last_results(&inner), ["Oslo"]);
}

#[tokio::test]
async fn a_result_that_no_journal_could_read_back_is_refused() {
    let model = ScriptedModel::new().call("locate", json!({})).say("Done.");
    let session = started(locating(&model)).await;
    paused(session.prompt("Go.")).await;
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    let output = ToolOutput::text("Oslo").with_ui_data("map", deep);
    let refused = session.continue_turn(Continuation::new().result("call_1", output)).await;
    assert_eq!(refused.unwrap_err().to_string(), "the result for `call_1` is nested too deeply");
    session.continue_turn(result("call_1", "Oslo")).await.unwrap();
}
