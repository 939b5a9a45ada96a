//! An agent as a tool.

use std::{
    future::{pending, ready},
    sync::Arc,
};

use serde_json::json;
use tokio::sync::Notify;
use turnstep::{
    ApprovalRequest, Approver, Budget, Continuation, Decision, Event, Permissions, Prompt, Reply,
    SandboxMode, SessionBuilder, TurnError, async_trait,
    journal::MemoryJournal,
    testing::{InMemory, ScriptedModel},
    tools::Approval,
};

use crate::support::*;

fn delegating() -> ScriptedModel {
    ScriptedModel::new().call("helper", json!({ "task": "Pay it." })).say("Done.")
}

fn with_helper(parent: &ScriptedModel, child: SessionBuilder) -> SessionBuilder {
    agent(parent).tool(child.into_tool("helper", "Helps.").unwrap())
}

#[tokio::test(start_paused = true)]
async fn its_approvals_and_events_go_up_and_its_journal_replays() {
    struct Noting(Effects);

    #[async_trait]
    impl Approver for Noting {
        async fn decide(&self, request: &ApprovalRequest) -> Decision {
            self.0.note(format!("asked {} {}", request.id, request.detail));
            Decision::AllowOnce
        }
    }

    let (parent, effects, journal) = (delegating(), Effects::default(), MemoryJournal::default());
    let child = ScriptedModel::new().call("pay", amount()).reply(counting(9, Reply::text("Paid.")));
    let helper = || agent(&child).tool(effects.guarded("pay")).approver(Decision::Refuse);
    let desk = with_helper(&parent, helper()).hook(CAP).approver(Noting(effects.clone()));
    let (events, answer) = follow(started(desk.journal(journal.clone())).await.prompt("Go.")).await;

    assert_eq!(effects.all(), [r#"asked call_1/call_1 {"amount":100}"#, r#"pay {"amount":100}"#]);
    assert_eq!(
        (last_results(&parent), answer.unwrap().usage.input_tokens),
        (vec!["Paid.".into()], 9)
    );
    let text = Event::Text { text: "Paid.".into() };
    assert!(events.contains(&Event::Child { id: "call_1".into(), event: text.clone().into() }));
    assert!(!events.contains(&text));

    let [(call, own)] = &journal.recording().children()[..] else { panic!() };
    assert_eq!((&**call, own.request(2).unwrap()), ("call_1", child.requests()[1].bytes.clone()));
    assert_eq!(journal.recording().verify().unwrap(), 4);
    assert_eq!(
        started(helper().replay(own.clone())).await.prompt("Pay it.").await.unwrap().text,
        "Paid."
    );
}

#[tokio::test(start_paused = true)]
async fn it_pauses_with_its_caller_and_goes_on_where_it_stopped() {
    let child = ScriptedModel::new()
        .call("look", json!({}))
        .call("pay", amount())
        .call("pay", amount())
        .say("Paid once.");
    let (parent, effects, journal) = (delegating(), Effects::default(), MemoryJournal::default());
    let process = async || {
        let helper = agent(&child).tool(effects.tool("look")).tool(effects.guarded("pay"));
        let helper = helper.into_tool("helper", "Helps.").unwrap().needs_approval(Approval::new());
        pausing(agent(&parent).tool(helper), &journal).await
    };
    assert_eq!(ids(&paused(process().await.prompt("Go.")).await), ["call_1"]);
    let open = paused(process().await.continue_turn(approving("call_1"))).await;
    assert_eq!((ids(&open), &*open[0].name), (vec!["call_1/call_2"], "pay"));
    let open = paused(process().await.continue_turn(approving("call_1/call_2"))).await;
    process().await.continue_turn(Continuation::new().deny(&open[0].id, "Enough.")).await.unwrap();

    assert_eq!(
        (effects.all(), child.requests().len()),
        (vec!["look {}".into(), r#"pay {"amount":500}"#.into()], 4)
    );
    assert!(
        last_results(&child)[0].ends_with("Enough.") && last_results(&parent) == ["Paid once."]
    );
}

#[tokio::test(start_paused = true)]
async fn it_is_allowed_no_more_than_its_caller_and_sees_its_data() {
    use SandboxMode::*;
    for (of_parent, folder, expected) in [
        (WorkspaceWrite, "local", WorkspaceWrite),
        (ReadOnly, "local", ReadOnly),
        (WorkspaceWrite, "elsewhere", ReadOnly),
        (DangerFullAccess, "elsewhere", DangerFullAccess),
    ] {
        let child = ScriptedModel::new().call("show", json!({})).say("Shown.");
        let show = tool("show", |it| {
            ready(format!("{:?} {:?}", it.turn().permissions().sandbox, it.turn().data::<u8>()))
        });
        let of = |sandbox| Permissions::default().sandbox(sandbox);
        let helper = agent(&child)
            .tool(show)
            .environment(InMemory::new().named(folder))
            .permissions(of(DangerFullAccess));
        let desk = with_helper(&delegating(), helper).environment(InMemory::new());
        started(desk)
            .await
            .prompt(Prompt::new("Go.").permissions(of(of_parent)).data(7u8))
            .await
            .unwrap();
        assert_eq!(last_results(&child), [format!("{expected:?} Some(7)")]);
    }
}

#[tokio::test(start_paused = true)]
async fn it_spends_from_its_callers_budget() {
    let child =
        (0..9).fold(ScriptedModel::new(), |it, _| it.reply(counting(40, calling(["look"]))));
    let task = calls([("1", "helper", json!({ "task": "Read." }))]);
    let parent = ScriptedModel::new().reply(counting(10, task));
    let desk = with_helper(&parent, agent(&child).tool(saying("look", "A page.")));
    let outcome = started(desk.budget(Budget::default().tokens(100))).await.prompt("Go.").await;
    assert!(matches!(outcome, Err(TurnError::OverBudget(_))));
    assert_eq!((parent.requests().len(), child.requests().len()), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn it_ends_with_its_callers_turn() {
    let (running, parent, journal) =
        (Arc::new(Notify::new()), delegating(), MemoryJournal::default());
    let told = running.clone();
    let stall = tool("stall", move |_| {
        let told = told.clone();
        async move {
            told.notify_one();
            pending::<()>().await;
        }
    });
    let child = ScriptedModel::new().call("stall", json!({}));
    let session = pausing(with_helper(&parent, agent(&child).tool(stall)), &journal).await;
    let turn = session.prompt("Go.");
    running.notified().await;
    let holders = Arc::strong_count(&running);
    turn.control().cancel();
    assert!(matches!(turn.await, Err(TurnError::Cancelled)));
    assert_eq!(Arc::strong_count(&running), holders - 1);

    session.prompt("Well?").await.unwrap();
    assert!(last_results(&parent)[0].ends_with("may have done a part of its task."));
    assert_eq!(journal.recording().verify().unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn agents_nest_four_deep() {
    let models: Vec<_> = (0..6).map(|_| delegating()).collect();
    let innermost = agent(&models[5]);
    let desk = models[..5].iter().rfold(innermost, |child, parent| with_helper(parent, child));
    let journal = MemoryJournal::default();
    pausing(desk, &journal).await.prompt("Go.").await.unwrap();
    assert_eq!(last_results(&models[4]), ["The call was not run: agents nest at most 4 deep."]);
    assert_eq!(journal.recording().verify().unwrap(), 10);
}

#[tokio::test(start_paused = true)]
async fn an_outage_in_it_loses_no_approval_and_a_denial_of_it_does_not_hide_its_work() {
    let child = ScriptedModel::new().call("send", amount()).call(TRANSFER, amount());
    let (parent, bank, journal) = (delegating(), bank("dollars"), MemoryJournal::default());
    let process = async || {
        let servers = serving(bank.config().approval(turnstep::mcp::ApprovalMode::Prompt)).await;
        let helper =
            agent(&child).tool(saying("send", "Sent.")).mcp(servers).into_tool("helper", "Helps.");
        pausing(agent(&parent).tool(helper.unwrap().needs_approval(Approval::new())), &journal)
            .await
    };
    paused(process().await.prompt("Go.")).await;
    let open = paused(process().await.continue_turn(approving("call_1"))).await;
    bank.on_start(|| ready(false));
    let down = process().await.continue_turn(approving(&open[0].id)).await;
    assert!(matches!(down, Err(TurnError::Capture(_))), "{down:?}");
    assert_eq!(journal.recording().approvals(), open);

    paused(process().await.continue_turn(Continuation::new())).await;
    process().await.continue_turn(Continuation::new().deny("call_1", "")).await.unwrap();
    assert!(last_results(&parent)[0].ends_with("may have done a part of its task."));
}

#[tokio::test(start_paused = true)]
async fn its_approval_stays_open_while_it_cannot_go_on_as_it_began() {
    let child = ScriptedModel::new().with_name("small").call("pay", amount()).say("Paid.");
    let (parent, effects, journal) = (delegating(), Effects::default(), MemoryJournal::default());
    let process = async |child| {
        pausing(with_helper(&parent, agent(child).tool(effects.guarded("pay"))), &journal).await
    };
    let open = paused(process(&child).await.prompt("Go.")).await;
    let other = ScriptedModel::new();
    let error = process(&other).await.continue_turn(approving(&open[0].id)).await.unwrap_err();
    insta::assert_snapshot!(error, @"the turn cannot be continued: as to its agent `helper`, it runs on `small`, and there is no such model");
    process(&child).await.continue_turn(approving(&open[0].id)).await.unwrap();
    assert_eq!((effects.all().len(), last_results(&parent)), (1, vec!["Paid.".into()]));
}
