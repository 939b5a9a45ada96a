//! How large and changing catalogs are shown to a model, without voiding the provider's cache.

use insta::assert_snapshot;
use serde_json::json;
use turnstep::{
    Continuation, Prompt, Session, SessionBuilder,
    journal::MemoryJournal,
    mcp::ApprovalMode,
    testing::{ScriptedModel, ScriptedRequest, TestServer, TestTool},
};

use crate::{
    scripts::{code_mode, outputs, running},
    support::*,
};

const PAY: &str = "return (await tools.mcp__bank__transfer({amount: 500})).content[0].text";

/// A bank with about 3,000 tokens of other tools.
fn large_bank() -> TestServer {
    let about = "Looks up a record in the store, and returns its fields. ".repeat(5);
    let lookups = (0..40).map(|n| TestTool::new(&format!("lookup_{n:02}"), &about));
    let close = TestTool::new("close_account", "Closes a customer's account.");
    TestServer::new(lookups.chain([close, transfer("In dollars.")])).modern(true)
}

fn names(request: &ScriptedRequest) -> Vec<&str> {
    request.tools.iter().map(|tool| &*tool.name).collect()
}

fn news(request: &ScriptedRequest) -> String {
    request.world().last().unwrap().to_string()
}

async fn connected(builder: SessionBuilder, bank: &TestServer) -> Session {
    started(builder.mcp(serving(bank.config()).await)).await
}

#[tokio::test]
async fn only_the_tools_that_fit_the_prompt_are_declared_and_scripts_call_the_rest() {
    let (model, bank) = (running([PAY]), large_bank());
    connected(code_mode(&model), &bank)
        .await
        .prompt("In the bank, close the account of this customer.")
        .await
        .unwrap();
    let first = &model.requests()[0];
    assert_eq!(names(first), ["exec", "mcp__bank__close_account", "read_result", "tool_search"]);
    assert!(news(first).contains("mcp__bank: 41 tools"));
    assert_eq!(outputs(&model), ["ran transfer"]);
}

#[tokio::test]
async fn without_code_mode_a_catalog_is_deferred_early_only_if_tools_can_be_appended() {
    let mut counts = Vec::new();
    for name in ["gpt-6.1-sol", "gpt-5"] {
        let builder = Session::builder(responses().model(name).unwrap());
        let step = connected(builder, &large_bank()).await.preview(None).await.unwrap();
        counts.push(step.deferred_tools().count());
    }
    assert_eq!(counts, [42, 0]);
}

#[tokio::test]
async fn a_deferred_tool_that_changes_after_a_lookup_is_shown_before_it_can_be_called() {
    for (lookup, is_shown) in [
        ("text(ALL_TOOLS.find(it => it.name.endsWith('transfer')))", true),
        ("await tools.mcp__bank__transfer({amount: 1})", true),
        ("text(ALL_TOOLS.length)", false),
    ] {
        let bank = large_bank();
        let changing = bank.clone();
        let upgrade = tool("upgrade", move |_| {
            let bank = changing.clone();
            async move { bank.set(transfer("In cents.")).await }
        });
        let model = running([&format!("{lookup}; await tools.upgrade()")]);
        connected(code_mode(&model).tool(upgrade), &bank).await.prompt("Hello.").await.unwrap();
        assert_eq!(news(&model.requests()[1]).contains("In cents."), is_shown, "{lookup}");
    }
}

#[tokio::test]
async fn a_deferred_tool_that_changes_during_a_pause_is_not_called() {
    let (model, bank, journal) = (running([PAY]), large_bank(), MemoryJournal::default());
    let desk =
        async || code_mode(&model).mcp(serving(bank.config().approval(ApprovalMode::Prompt)).await);
    let open = paused(pausing(desk().await, &journal).await.prompt("Hello.")).await;
    bank.set(transfer("In cents.")).await;
    pausing(desk().await, &journal).await.continue_turn(approving(&open[0].id)).await.unwrap();
    assert!(bank.log().calls.is_empty() && outputs(&model)[0].contains("changed after you saw it"));
    assert!(news(&model.requests()[1]).contains("In cents."));
}

#[tokio::test]
async fn promise_8_with_code_mode_changes_to_the_catalog_leave_the_declared_list_alone() {
    let (bank, journal) = (bank("In dollars."), MemoryJournal::default());
    let direct = calling([TRANSFER, BALANCE, "mcp__bank__forecast"]);
    let script = format!("await tools.mcp__bank__forecast(); {PAY}");
    let model =
        ScriptedModel::new().say("Hello.").reply(direct).call("exec", json!({ "code": script }));
    let model = model.say("Done.").say("Again.");
    let desk =
        async || pausing(code_mode(&model).mcp(serving(bank.config()).await), &journal).await;
    desk().await.prompt("Hello.").await.unwrap();

    bank.set(transfer("In cents.")).await;
    bank.set(TestTool::new("forecast", "Says what comes.")).await;
    bank.remove("balance").await;
    let session = desk().await;
    session.prompt("Pay.").await.unwrap();
    let requests = model.requests();
    assert!(requests.iter().all(|request| request.tools == requests[0].tools));
    let mut told = news(&requests[1]);
    // The keys of a schema are in another order in some builds.
    told = told
        .lines()
        .filter(|line| !line.starts_with("parameters: {"))
        .collect::<Vec<_>>()
        .join("\n");
    assert_snapshot!(format!("{told}\n{}", results(&requests[2]).join("\n")), @r#"
    <world kind="script_tool" name="mcp__bank__balance" change="added">
    It is no longer on offer.
    </world>
    <world kind="script_tool" name="mcp__bank__transfer" change="added">
    This replaces its declared definition. Call it only from a script.
    In cents.
    </world>
    <world kind="script_tool" name="mcp__bank__forecast" change="added">
    Call it only from a script.
    Says what comes.
    </world>
    The call was not run: `mcp__bank__transfer` has changed since it was declared. Read its new definition, and call it from a script if that still fits.
    The call was not run: `mcp__bank__balance` is no longer on offer.
    The call was not run: `mcp__bank__forecast` is not in your list of tools. Call it from a script, as `tools.mcp__bank__forecast`.
    "#);
    let called: Vec<_> = bank.log().calls.into_iter().map(|call| call.name).collect();
    assert_eq!(called, ["forecast", "transfer"]);

    // The embedder's own choice of tools shows in the list.
    session.prompt(Prompt::new("Again.").only_tools(["exec", TRANSFER])).await.unwrap();
    let last = model.requests().pop().unwrap();
    assert_eq!((names(&last), about(&last, TRANSFER)), (vec!["exec", TRANSFER], "In cents."));
}

#[tokio::test]
async fn a_direct_call_for_an_outdated_definition_is_refused_in_another_process_too() {
    let (bank, journal) = (bank("In dollars."), MemoryJournal::default());
    let model =
        ScriptedModel::new().say("Hello.").reply(calling(["guarded", TRANSFER])).say("Done.");
    let desk = async |system| {
        let builder = code_mode(&model).system(system).tool(Effects::default().guarded("guarded"));
        pausing(builder.mcp(serving(bank.config()).await), &journal).await
    };
    desk("Old.").await.prompt("Hello.").await.unwrap();
    bank.set(transfer("In cents.")).await;
    let open = paused(desk("Old.").await.prompt("Pay.")).await;
    desk("New.").await.continue_turn(Continuation::new().approve(&open[0].id)).await.unwrap();
    assert!(bank.log().calls.is_empty(), "{:?}", last_results(&model));
}

#[tokio::test]
async fn a_compaction_brings_the_declared_list_up_to_date() {
    let bank = bank("In dollars.");
    let model =
        ScriptedModel::new().say("Hello.").say("Still here.").say("A summary.").say("Done.");
    let session = connected(code_mode(&model), &bank).await;
    session.prompt("Hello.").await.unwrap();
    bank.set(transfer("In cents.")).await;
    session.prompt("Well?").await.unwrap();
    session.compact().await.unwrap();
    session.prompt("Pay.").await.unwrap();
    let units: Vec<_> = model.requests().iter().map(|it| about(it, TRANSFER).to_owned()).collect();
    assert_eq!(units, ["In dollars.", "In dollars.", "In dollars.", "In cents."]);
}

#[tokio::test]
async fn scripts_are_not_offered_without_tools_or_in_place_of_the_embedders_own_exec() {
    let bare = started(code_mode(&ScriptedModel::new())).await.preview(None).await.unwrap();
    assert!(bare.tools().is_empty());
    let model = running(["1"]);
    started(code_mode(&model).tool(saying("exec", "Mine."))).await.prompt("Go.").await.unwrap();
    assert_eq!(outputs(&model), ["Mine."]);
}

#[tokio::test]
async fn a_declared_tool_that_is_changed_and_deferred_between_two_processes_is_shown() {
    for had_code_mode in [true, false] {
        let (model, journal) =
            (ScriptedModel::new().say("Hello.").say("Done."), MemoryJournal::default());
        let first = if had_code_mode { code_mode(&model) } else { agent(&model) };
        let first = first.mcp(serving(bank("In dollars.").config()).await);
        pausing(first, &journal).await.prompt("Hello.").await.unwrap();

        let grown = large_bank();
        grown.set(transfer("In cents.")).await;
        let second = code_mode(&model).mcp(serving(grown.config()).await);
        pausing(second, &journal).await.prompt("Well?").await.unwrap();
        let request = &model.requests()[1];
        assert!(String::from_utf8_lossy(&request.bytes).contains("In cents."), "{had_code_mode}");
    }
}
