//! A provider's safety stop is final. Nothing is retried, repaired, sent elsewhere or run after it.

use serde_json::json;
use turnstep::{
    Continuation, Item, ModelError,
    ModelErrorKind::{ContextOverflow, Rejected, SafetyStop},
    Part, Reply, Session, TurnError,
    journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::support::*;

fn stop() -> ModelError {
    ModelError::new(SafetyStop, "stopped for review")
}

fn is_stopped<T>(outcome: &Result<T, TurnError>) -> bool {
    matches!(outcome, Err(TurnError::Model { error, .. } | TurnError::Compaction(error)) if error.kind == SafetyStop)
}

fn thinking_and_calling() -> Reply {
    let thought = Part::Reasoning { text: "Hm.".into(), native: None };
    [thought].into_iter().chain(calling(["look"]).parts).collect()
}

#[tokio::test(start_paused = true)]
async fn promise_11_a_safety_stop_is_never_worked_around() {
    let model = ScriptedModel::new().reply(thinking_and_calling()).fail(stop());
    let model = model.reply(calling(["pay"])).say("Paid.");
    let (spare, effects) =
        (ScriptedModel::new().with_name("spare").say("Paid."), Effects::default());
    let builder = agent(&model).fallback(spare.clone()).tool(saying("look", "Seen."));
    let outcome = started(builder.tool(effects.tool("pay"))).await.prompt("Go.").await;

    assert!(is_stopped(&outcome), "{outcome:?}");
    assert_eq!((model.requests().len(), spare.requests().len(), effects.all().len()), (2, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_later_prompt_sends_the_history_unchanged_whatever_the_provider_says_then() {
    let errors = [stop(), ModelError::new(Rejected, "no"), ModelError::new(ContextOverflow, "no")];
    for later_error in errors {
        // The history is full, which would otherwise lead to a compaction.
        let model = ScriptedModel::new().reply(counting(115_000, thinking_and_calling()));
        let (model, journal) = (model.fail(stop()).fail(later_error), MemoryJournal::default());
        let open = || started(agent(&model).tool(saying("look", "Seen.")).journal(journal.clone()));
        open().await.prompt("Go.").await.unwrap_err();

        let (session, prompt) = (open().await, "Go on. ".repeat(500));
        assert!(is_stopped(&session.compact().await));
        let outcome = session.prompt(&prompt).await;
        assert_eq!(format!("{outcome:?}").contains("Fork the session"), !is_stopped(&outcome));
        let requests = model.requests();
        assert_eq!(requests.len(), 3);
        assert_eq!(requests[2].items, [&requests[1].items[..], &[Item::User(prompt)]].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_the_tools_does_not_take_the_reasoning_out_either() {
    let mut capabilities = window(128_000);
    capabilities.binds_reasoning = true;
    let model = ScriptedModel::new().with_capabilities(capabilities).reply(thinking_and_calling());
    let (model, journal) = (model.fail(stop()).fail(stop()), MemoryJournal::default());
    for revision in ["look", "see"] {
        let builder = agent(&model).tool(saying(revision, "Seen.")).journal(journal.clone());
        assert!(is_stopped(&started(builder).await.prompt("Go.").await));
    }
    assert!(model.requests()[2].items.starts_with(&model.requests()[1].items));
}

#[tokio::test(start_paused = true)]
async fn it_ends_a_repair_and_a_compaction_that_are_under_way() {
    let refused = || ModelError::new(Rejected, "no");
    let repairing =
        ScriptedModel::new().reply(thinking_and_calling()).fail(refused()).fail(refused());
    let compacting = ScriptedModel::new().reply(counting(127_000, thinking_and_calling()));
    for (model, requests) in [(repairing, 4), (compacting, 2)] {
        let model = model.fail(stop()).say("Done.").say("Done.");
        let session = started(agent(&model).tool(saying("look", "Seen."))).await;
        assert!(is_stopped(&session.prompt("Go.").await));
        assert_eq!(model.requests().len(), requests);
        assert_eq!(session.history().await.unwrap()[1], Item::Reply(model_reply(&model)));
    }
}

/// The first reply, as the second request shows it.
fn model_reply(model: &ScriptedModel) -> Reply {
    let Item::Reply(reply) = model.requests().remove(1).items.remove(1) else { panic!() };
    reply
}

#[tokio::test(start_paused = true)]
async fn a_process_that_continues_the_turn_does_not_try_again() {
    let (model, journal) =
        (ScriptedModel::new().fail(stop()).say("Done."), MemoryJournal::default());
    started(agent(&model).journal(journal.clone())).await.prompt("Go.").await.unwrap_err();
    let session = started(agent(&model).journal(killed_after("failed", &journal).await)).await;
    assert!(is_stopped(&session.continue_turn(Continuation::new()).await));
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stop_in_an_agent_that_runs_as_a_tool_stops_its_caller() {
    let helper = Session::builder(ScriptedModel::new().fail(stop())).into_tool("helper", "Helps.");
    let reply = calls([("a", "helper", json!({ "task": "Pay it." })), ("b", "pay", amount())]);
    let (model, effects) = (ScriptedModel::new().reply(reply).say("Done."), Effects::default());
    let session = started(agent(&model).tool(helper.unwrap()).tool(effects.tool("pay"))).await;

    assert!(is_stopped(&session.prompt("Go.").await));
    assert_eq!((model.requests().len(), effects.all().len()), (1, 0));
    assert_well_formed(&session.history().await.unwrap());
}
