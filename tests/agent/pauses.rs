//! A turn that waits for approval with no process.

use std::{fs, future::ready};

use serde_json::json;
use turnstep::{
    ApprovalPolicy, ApprovalRequest, Budget, Continuation, Decision, Event, LocalFolder,
    ModelError,
    ModelErrorKind::{QuotaSpent, Unauthorized, Unavailable},
    Permissions, Prompt, Retries, Ruling, SandboxMode, Session, Tool, TurnError, exec,
    journal::{FileJournal, MemoryJournal, Recording},
    mcp::ApprovalMode,
    testing::{InMemory, ScriptedModel, TestServer, TestTool},
    tools::Approval,
};

use crate::support::*;

const PAID: &str = r#"pay {"amount":500}"#;

fn paying() -> (ScriptedModel, Effects, MemoryJournal) {
    (
        ScriptedModel::new().call("pay", amount()).say("Done."),
        Effects::default(),
        MemoryJournal::default(),
    )
}

#[tokio::test]
async fn promise_12_a_turn_outlives_its_process() {
    let ((model, effects, _), folder) = (paying(), tempfile::tempdir().unwrap());
    let path = folder.path().join("one.jsonl");
    let desk = || agent(&model).tool(effects.guarded("pay")).approver(Decision::Pause);
    let session = on_file(desk(), &path).await;
    let (events, _) = follow(session.prompt("Pay.")).await;
    close(session).await;

    let open = Recording::open(&path).unwrap().approvals();
    assert_eq!((ids(&open), &*open[0].arguments), (vec!["call_1"], r#"{"amount":500}"#));
    assert!(matches!(events.last(), Some(Event::TurnPaused { calls, .. }) if *calls == open));
    assert!(effects.all().is_empty());

    let session = on_file(desk(), &path).await;
    assert_eq!(session.approvals().await.unwrap(), open);
    let wrong = session.continue_turn(approving("call_2")).await;
    assert!(matches!(wrong, Err(TurnError::NoSuchApproval(id)) if id == "call_2"));
    assert_eq!(session.continue_turn(approving("call_1")).await.unwrap().text, "Done.");
    let again = session.continue_turn(approving("call_1")).await;
    assert!(matches!(again, Err(TurnError::NothingToContinue)));

    assert_eq!(
        (effects.all(), said(&model.requests()[1].items)),
        (vec![PAID.into()], vec!["Pay."])
    );
    let recording = Recording::open(&path).unwrap();
    assert_eq!((recording.verify().unwrap(), recording.timeline().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn all_questions_of_a_reply_are_open_at_once_and_its_calls_keep_their_order() {
    let model = ScriptedModel::new().reply(calling(["look", "a", "look", "b", "c"])).say("Done.");
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let tools = ["a", "b", "c"].map(|name| effects.guarded(name));
    let desk = || {
        tools
            .iter()
            .cloned()
            .fold(agent(&model).tool(effects.tool("look")), |it, tool| it.tool(tool))
    };
    let names = || {
        effects.all().iter().map(|it| it.split(' ').next().unwrap()).collect::<Vec<_>>().join(" ")
    };

    let open = paused(pausing(desk(), &journal).await.prompt("Go.")).await;
    let [a, b, c] = ids(&open)[..] else { panic!("{open:?}") };
    assert_eq!(names(), "look");
    let out_of_order = approving(c).deny(b, "Too much.");
    let still = paused(pausing(desk(), &journal).await.continue_turn(out_of_order)).await;
    assert_eq!((ids(&still), &*names()), (vec![a, c], "look"));

    pausing(desk(), &journal).await.continue_turn(approving(a).approve(c)).await.unwrap();
    assert_eq!(names(), "look a look c");
    assert_eq!(
        last_results(&model)[3],
        "The call was not run: the user refused it. Their reason: Too much."
    );
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_runs_only_under_the_recorded_contract() {
    let changed = |effects: &Effects| effects.guarded("pay").revision("cents");
    for (now, why) in [(Some(changed), "changed after you saw it"), (None, "no longer on offer")] {
        let (model, effects, journal) = paying();
        paused(pausing(agent(&model).tool(effects.guarded("pay")), &journal).await.prompt("Pay."))
            .await;
        let desk = now.iter().fold(agent(&model), |it, tool| it.tool(tool(&effects)));
        let (events, _) =
            follow(pausing(desk, &journal).await.continue_turn(approving("call_1"))).await;
        assert!(effects.all().is_empty() && last_results(&model)[0].contains(why), "{why}");
        assert_eq!(
            warnings(&events),
            ["`pay` (call_1) is not run, since its tool has changed or is gone"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_servers_contract_has_its_annotations_and_an_outage_loses_no_approval() {
    for (hint, runs) in [(None, 1), (Some("destructiveHint"), 0)] {
        let model = ScriptedModel::new().call(TRANSFER, amount()).say("Done.");
        let (bank, journal) = (bank("dollars"), MemoryJournal::default());
        let config = || bank.config().required(false).approval(ApprovalMode::Prompt);
        let process = async || pausing(agent(&model).mcp(serving(config()).await), &journal).await;
        paused(process().await.prompt("Pay.")).await;

        bank.on_start(|| ready(false));
        let down = process().await.continue_turn(approving("call_1")).await;
        assert!(matches!(down, Err(TurnError::Capture(_))), "{down:?}");
        bank.on_start(|| async {
            tokio::time::sleep(std::time::Duration::from_secs(9)).await;
            true
        });
        bank.set(hint.iter().fold(transfer("dollars"), |it, hint| it.hint(hint, true))).await;
        process().await.continue_turn(approving("call_1")).await.unwrap();
        assert_eq!(bank.log().calls.len(), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn no_question_goes_away_because_the_config_has_become_looser() {
    let model = ScriptedModel::new().call(TRANSFER, amount()).call(BALANCE, json!({})).say("Done.");
    let (bank, journal) = (bank("dollars"), MemoryJournal::default());
    let process = async |mode| {
        pausing(agent(&model).mcp(serving(bank.config().approval(mode)).await), &journal).await
    };
    paused(process(ApprovalMode::Prompt).await.prompt("Pay.")).await;
    let next =
        paused(process(ApprovalMode::Approve).await.continue_turn(approving("call_1"))).await;
    assert_eq!((ids(&next), bank.log().calls.len()), (vec!["call_2"], 1));

    let (model, effects, journal) = paying();
    paused(pausing(agent(&model).tool(effects.guarded("pay")), &journal).await.prompt("Pay."))
        .await;
    let unguarded = pausing(agent(&model).tool(effects.tool("pay")), &journal).await;
    paused(unguarded.continue_turn(Continuation::new())).await;
    assert!(effects.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn permissions_are_no_looser_than_they_began_nor_than_they_are() {
    let of = |sandbox| Permissions::default().sandbox(sandbox);
    let (usual, full) = (Permissions::default(), of(SandboxMode::DangerFullAccess));
    let wide = usual.clone().network_access(true).writable_roots(["/a", "/b"]);
    let never = usual.clone().approval(ApprovalPolicy::Never);
    for (began, present, expected) in [
        (usual.clone(), full.clone(), Some(usual.clone())),
        (full.clone(), wide.clone(), Some(wide.clone())),
        (
            wide.clone(),
            usual.clone().writable_roots(["/b", "/c"]),
            Some(usual.clone().writable_roots(["/b"])),
        ),
        (wide, of(SandboxMode::ReadOnly), Some(of(SandboxMode::ReadOnly))),
        (full, never, None),
    ] {
        let (model, effects, journal) = paying();
        let seen = effects.clone();
        let pay = tool("pay", move |it| {
            seen.note(format!("{:?}", it.turn().permissions()));
            ready(())
        });
        let desk = |permissions| {
            agent(&model).tool(pay.clone().needs_approval(Approval::new())).permissions(permissions)
        };
        paused(pausing(desk(began), &journal).await.prompt("Pay.")).await;
        pausing(desk(present), &journal).await.continue_turn(approving("call_1")).await.unwrap();
        assert_eq!(effects.all(), Vec::from_iter(expected.map(|it| format!("{it:?}"))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_continued_turn_keeps_its_models_settings_and_budget_or_is_left_as_it_was() {
    let own = ScriptedModel::new().with_name("own").reply(counting(60, calling(["pay"])));
    let own = own.reply(counting(60, calling(["other"])));
    let (usual, effects, journal) = paying();
    let desk = || agent(&usual).tool(effects.guarded("pay")).tool(effects.tool("other"));
    let prompt = Prompt::new("Pay.").model(own.clone()).effort("high").instructions("Be kind.");
    let prompt = prompt.only_tools(["pay"]).budget(Budget::default().tokens(100));
    let id = paused(pausing(desk(), &journal).await.prompt(prompt)).await.remove(0).id;

    let refusal = async |it: Continuation| {
        pausing(desk(), &journal).await.continue_turn(it).await.unwrap_err().to_string()
    };
    assert!(
        refusal(approving(&id)).await.ends_with("it runs on `own`, and there is no such model")
    );
    let elsewhere = approving(&id).model(own.clone()).environment(InMemory::new());
    assert!(refusal(elsewhere).await.ends_with("it began in no directory"));
    assert!(refusal(approving(&id).model(own.clone())).await.contains("budget of 100 tokens"));

    let [first, second] = &own.requests()[..] else { panic!() };
    assert!(second.bytes.starts_with(&first.bytes[..first.bytes.len() - 2]));
    assert_eq!((second.world().len(), effects.all()), (1, vec![PAID.into()]));
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_record_was_masked_is_not_run_with_the_mask() {
    let key = "sk-0123456789";
    let model = ScriptedModel::new().with_secrets([key].into_iter().collect());
    let model = model.call("pay", json!({ "key": key })).say("Done.");
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let desk = || agent(&model).tool(effects.guarded("pay").reading_masks());
    paused(pausing(desk(), &journal).await.prompt(Prompt::new("Pay.").instructions(key))).await;
    let denial = Continuation::new().approve("call_1");
    pausing(desk(), &journal).await.continue_turn(denial).await.unwrap();
    assert!(effects.all().is_empty() && last_results(&model)[0].contains("held a secret"));
    assert!(!format!("{:?}", journal.recording()).contains(key));
}

#[tokio::test(start_paused = true)]
async fn only_a_restartable_handler_can_pause_and_each_of_its_questions_is_asked_once() {
    let asking = |effects: &Effects| {
        let effects = effects.clone();
        tool("pay", move |context| {
            let effects = effects.clone();
            async move {
                for question in ["First?", "Second?"] {
                    context.approve(&ApprovalRequest::new("pay", question)).await?;
                }
                effects.note("paid");
                Ok::<_, turnstep::Refusal>(())
            }
        })
    };
    let (model, effects, journal) = paying();
    pausing(agent(&model).tool(asking(&effects)), &journal).await.prompt("Pay.").await.unwrap();
    assert!(last_results(&model)[0].contains("nobody can be asked"));

    let (model, _, journal) = paying();
    let pay: Tool = asking(&effects).restartable().needs_approval(Approval::new());
    let process = async || pausing(agent(&model).tool(pay.clone()), &journal).await;
    paused(process().await.prompt("Pay.")).await;
    for (id, more) in [("call_1", "First?"), ("call_1~2", "First?\nSecond?")] {
        let open = paused(process().await.continue_turn(approving(id))).await;
        assert_eq!(open[0].detail, format!("{{\"amount\":500}}\n{more}"));
    }
    process().await.continue_turn(approving("call_1~3")).await.unwrap();
    assert_eq!(effects.all(), ["paid"]);
}

#[tokio::test]
async fn an_approved_edit_does_not_delete_what_was_saved_during_the_pause() {
    let (project, journal) = (project([("notes.txt", "Old.\n")]), MemoryJournal::default());
    let patch = json!({ "input": "*** Begin Patch\n*** Delete File: notes.txt\n*** End Patch" });
    let model = ScriptedModel::new().call("apply_patch", patch).say("Done.");
    let desk = || {
        let local = exec::Local::new(LocalFolder::new(&project).unwrap().tracking_files());
        let read_only = Permissions::default().sandbox(SandboxMode::ReadOnly);
        agent(&model).environment(local).tool(exec::apply_patch(&[])).permissions(read_only)
    };
    let open = paused(pausing(desk(), &journal).await.prompt("Delete.")).await;
    assert!(open[0].detail.contains("-Old."), "{open:?}");

    // A file's time lags by a tick of the clock.
    let (notes, saved) = (project.path().join("notes.txt"), std::time::Instant::now());
    while saved.elapsed().as_millis() < 30 {
        write(&notes, "New.\n");
    }
    pausing(desk(), &journal).await.continue_turn(approving("call_1")).await.unwrap();
    assert_eq!(fs::read_to_string(notes).unwrap(), "New.\n");
    assert!(model.requests()[1].world().last().unwrap().contains("notes.txt"));
}

#[tokio::test(start_paused = true)]
async fn a_new_prompt_ends_the_wait_and_says_so() {
    let (model, effects, _) = paying();
    let session =
        started(agent(&model).tool(effects.guarded("pay")).approver(Decision::Pause)).await;
    paused(session.prompt("Pay.")).await;
    let (events, _) = follow(session.prompt("Never mind.")).await;
    assert_eq!(
        warnings(&events),
        ["`pay` (call_1) waited for approval, and a new turn has ended that"]
    );
    assert_eq!(
        last_results(&model),
        ["The call was not run: it waited for the user's approval, and got none."]
    );
    assert!(session.continue_turn(approving("call_1")).await.is_err() && effects.all().is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_closed_session_has_freed_its_journal_whoever_still_holds_a_part_of_it() {
    let (folder, kept) =
        (tempfile::tempdir().unwrap(), std::sync::Arc::new(parking_lot::Mutex::new(vec![])));
    for _ in 0..100 {
        let (model, contexts) =
            (ScriptedModel::new().call("keep", json!({})).say("Done."), kept.clone());
        let builder = Session::builder(model).tool(tool("keep", move |it| {
            contexts.lock().push(it);
            ready(())
        }));
        let journal = FileJournal::open(folder.path().join("one.jsonl")).unwrap();
        let session = started(builder.journal(journal)).await;
        let (clone, turn) = (session.clone(), session.prompt("Go."));
        close(session).await;
        assert_eq!(turn.await.unwrap().text, "Done.");
        assert!(matches!(clone.prompt("Late.").await, Err(TurnError::Closed)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_yes_covers_no_other_call_whatever_ids_the_model_gives() {
    let pay = |id| (id, "pay", amount());
    let model = ScriptedModel::new().with_capabilities(window(10_000));
    let model = model.reply(counting(9_500, calls([pay("call_0")]))).say("A summary.");
    let model =
        model.reply(calls([pay("call_0"), pay("a"), pay("a/b"), pay("answer-3"), pay("a~2")]));
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let process = async || {
        pausing(agent(&model).tool(effects.guarded("pay").concurrent(true)), &journal).await
    };
    paused(process().await.prompt("Pay.")).await;
    paused(process().await.continue_turn(approving("call_0"))).await;
    let twice = process().await.continue_turn(approving("call_0")).await;
    assert!(matches!(twice, Err(TurnError::NoSuchApproval(_))));

    let open = paused(process().await.continue_turn(Continuation::new().deny("a/b", ""))).await;
    assert_eq!(
        (ids(&open), effects.all().len()),
        (vec!["call00001", "a", "call00004", "call00005"], 1)
    );
}

async fn zoo_keeper(model: &ScriptedModel, files: &InMemory) -> turnstep::SessionBuilder {
    let animals = ["ant", "bee", "cat", "dog", "eel", "zebra"].map(|it| TestTool::new(it, it));
    let builder = agent(model)
        .environment(files.clone())
        .mcp(serving(TestServer::new(animals).config()).await);
    builder
        .tool(exec::apply_patch(&[]))
        .tool(exec::read_file(&[]))
        .tool(Effects::default().guarded("pay"))
}

fn with_few_tools() -> ScriptedModel {
    let mut capabilities = window(100_000);
    capabilities.max_tools = Some(8);
    ScriptedModel::new().with_capabilities(capabilities)
}

fn adding(name: &str, text: &str) -> serde_json::Value {
    json!({ "input": format!("*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch") })
}

/// Release 0.2.0 ran a `tool_search` and a `read_file`, and paused before a `pay` and an `apply_patch`.
#[tokio::test]
async fn a_turn_that_the_last_release_left_paused_goes_on_with_what_its_calls_had_done() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v4-paused.jsonl");
    let journal = journal_of(Recording::open(path).unwrap().records()).await;
    let model = with_few_tools().call("apply_patch", adding("old.txt", "Seen.")).say("Done.");
    let files = InMemory::new().with_file("old.txt", "Old.\n");
    let session = pausing(zoo_keeper(&model, &files).await, &journal).await;
    session.continue_turn(approving("3")).await.unwrap();

    let requests = model.requests();
    assert!(requests[0].tool("mcp__bank__zebra").is_some());
    assert_eq!(results(&requests[0])[2..], ["Done.", "Created new.txt"]);
    assert_eq!(results(&requests[1]), ["Changed old.txt"]);
    assert_eq!(journal.recording().verify().unwrap(), 3);
}

#[tokio::test]
async fn what_the_calls_before_a_pause_taught_the_model_is_kept() {
    let before = calls([
        ("1", "tool_search", json!({ "query": "zebra" })),
        ("2", "apply_patch", adding("new.txt", "One.")),
        ("3", "read_file", json!({ "path": "old.txt" })),
        ("4", "pay", amount()),
        ("5", "apply_patch", adding("new.txt", "Two.")),
        ("6", "apply_patch", adding("old.txt", "Blind.")),
    ]);
    let model = with_few_tools().reply(before);
    let model = model.call("apply_patch", adding("old.txt", "Seen.")).say("Done.");
    let (project, journal) = (project([("old.txt", "Old.\n")]), MemoryJournal::default());
    let zoo = turnstep::testing::TestServer::new(
        ["ant", "bee", "cat", "dog", "eel", "zebra"]
            .map(|it| turnstep::testing::TestTool::new(it, it)),
    );
    let process = async || {
        let desk = agent(&model).environment(exec::Local::new(LocalFolder::new(&project).unwrap()));
        let desk = desk
            .tool(exec::apply_patch(&[]))
            .tool(exec::read_file(&[]))
            .mcp(serving(zoo.config()).await);
        pausing(desk.tool(Effects::default().guarded("pay")), &journal).await
    };
    paused(process().await.prompt("Go.")).await;
    process().await.continue_turn(approving("4")).await.unwrap();

    let offered: Vec<_> =
        model.requests().iter().map(|it| it.tool("mcp__bank__zebra").is_some()).collect();
    assert_eq!(offered, [false, true, true]);
    assert!(results(&model.requests()[1])[5].contains("you have not read all of it"));
    let texts =
        ["new.txt", "old.txt"].map(|name| fs::read_to_string(project.path().join(name)).unwrap());
    assert_eq!(texts, ["Two.\n", "Seen.\n"]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_goes_by_estimates_does_not_start_anew() {
    let (model, effects, journal) = paying();
    let desk = || agent(&model).tool(effects.guarded("pay")).budget(Budget::default().tokens(5));
    paused(pausing(desk(), &journal).await.prompt("Pay.")).await;
    let outcome = pausing(desk(), &journal).await.continue_turn(approving("call_1")).await;
    assert!(matches!(outcome, Err(TurnError::OverBudget(_))));
}

#[tokio::test(start_paused = true)]
async fn an_outage_after_an_approved_call_leaves_the_turn_open() {
    let failing = |kind| ModelError::new(kind, "no");
    let setbacks = [Unavailable, Unauthorized, QuotaSpent].map(failing);
    let model = ScriptedModel::new().call("pay", amount());
    let model = setbacks.iter().cloned().fold(model, ScriptedModel::fail).say("Done.");
    let (effects, journal) = (Effects::default(), MemoryJournal::default());
    let mut never = Retries::default();
    never.requests = 0;
    let desk = || agent(&model).tool(effects.guarded("pay")).retries(never);
    paused(pausing(desk(), &journal).await.prompt("Pay.")).await;

    let session = pausing(desk(), &journal).await;
    for continuation in [approving("call_1"), Continuation::new(), Continuation::new()] {
        let (events, outcome) = follow(session.continue_turn(continuation)).await;
        assert!(matches!(outcome, Err(TurnError::Model { .. })), "{outcome:?}");
        assert_eq!(warnings(&events), ["the turn stays open, and can be continued again"]);
    }
    assert_eq!(session.continue_turn(Continuation::new()).await.unwrap().text, "Done.");
    assert_eq!((effects.all(), journal.recording().verify().unwrap()), (vec![PAID.into()], 2));
    assert_eq!(model.requests()[1].bytes, model.requests()[4].bytes);
}

#[tokio::test(start_paused = true)]
async fn a_prompt_can_follow_such_an_outage_and_one_with_no_reply_is_handed_back() {
    let stale = || ModelError::new(Unauthorized, "no");
    let model = ScriptedModel::new().call("pay", amount()).fail(stale()).fail(stale()).say("Hi.");
    let hook = Rules {
        input: |it| if it == "Risky." { Ruling::Ask(String::new()) } else { Ruling::Allow },
        ..ALLOW
    };
    let journal = MemoryJournal::default();
    let desk = agent(&model).tool(Effects::default().guarded("pay")).hook(hook);
    let session = pausing(desk, &journal).await;
    paused(session.prompt("Pay.")).await;
    session.continue_turn(approving("call_1")).await.unwrap_err();

    let open = paused(session.prompt("Risky.")).await;
    let turn = session.continue_turn(approving(&open[0].id));
    let control = turn.control();
    turn.await.unwrap_err();
    assert_eq!(control.handed_back(), ["Risky."]);
    session.prompt("Well?").await.unwrap();
    assert_eq!(said(&model.requests()[3].items), ["Pay.", "Well?"]);
    assert_eq!(journal.recording().verify().unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_question_stays_open_if_nobody_is_there_or_the_prompts_data_is_missing() {
    let (model, effects, journal) = paying();
    let desk = || agent(&model).tool(effects.guarded("pay"));
    let open = paused(pausing(desk(), &journal).await.prompt(Prompt::new("Pay.").data(7))).await;

    let unattended = started(desk().journal(journal.clone())).await;
    let forgetful = unattended.continue_turn(approving("call_1")).await.unwrap_err();
    assert!(forgetful.to_string().ends_with("`Continuation::data` must give again"));
    assert_eq!(paused(unattended.continue_turn(Continuation::new().data(7))).await, open);
    unattended.continue_turn(approving("call_1").data(7)).await.unwrap();
    assert_eq!(effects.all(), [PAID]);
}
