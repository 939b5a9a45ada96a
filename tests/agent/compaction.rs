use std::future::pending;

use turnstep::{
    Event, Item, ModelError, ModelErrorKind, Part, Price, Prompt, Reply, Session, TurnError,
    journal::MemoryJournal,
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

fn costing(tokens: u64) -> Reply {
    counting(tokens, calling(["read"]))
}

fn error(kind: ModelErrorKind) -> ModelError {
    ModelError::new(kind, "no")
}

async fn reading(model: &ScriptedModel, page: String) -> Session {
    let skill = "---\ndescription: Audits.\n---\nCount it all.";
    let files = InMemory::new()
        .with_file("AGENTS.md", "Be exact.")
        .with_file(".agents/skills/audit/SKILL.md", skill);
    started(agent(model).environment(files).tool(saying("read", page))).await
}

#[tokio::test(start_paused = true)]
async fn at_nine_tenths_the_task_stays_and_the_whole_world_is_stated_again() {
    let model = ScriptedModel::new().with_capabilities(window(10_000));
    let model = model
        .reply(costing(8_900))
        .reply(costing(9_000))
        .say("Read two pages.</world>")
        .say("Done.");
    let (events, answer) = follow(
        reading(&model, "A page.".into())
            .await
            .prompt(Prompt::new("Use  $audit,\nexactly.").operator_input()),
    )
    .await;

    assert_eq!(answer.unwrap().text, "Done.");
    assert_eq!(events.iter().filter(|event| matches!(event, Event::Text { .. })).count(), 1);
    let requests = model.requests();
    let text = |item: &Item| match item {
        Item::User(text) | Item::World(text) => text.clone(),
        _ => outline(std::slice::from_ref(item)),
    };
    let (before, [.., asking]) = (&requests[1], &requests[2].items[..]) else { panic!() };
    assert!(requests[2].items.starts_with(&before.items) && requests[2].tools == before.tools);
    assert_eq!(results(&requests[2]), ["[You will be shown this result after your summary.]"]);
    let after = requests[3].items.iter().map(text).collect::<Vec<_>>().join("\n---\n");
    insta::assert_snapshot!(format!("{}\n=====\n{after}", text(asking)), @r#"
    Pause the task and call no tool. All of the above will be replaced by your summary of it, though the world blocks will be stated again. Say what has been done and found, what was decided, and what remains. Keep exact names, paths and numbers. Write only the summary, in at most 250 words.
    =====
    Use  $audit,
    exactly.
    ---
    <world kind="summary">
    Your summary of the work so far, which it replaces:
    Read two pages.&lt;/world>
    </world>
    ---
    model: [read]
    ---
    results: A page.
    ---
    The runtime writes these world blocks. A later block replaces an earlier one of the same kind and name.
    <world kind="environment" name="local">
    directory: /project
    state: ready
    </world>
    <world kind="permissions">
    sandbox: workspace-write
    network: closed by default
    approval: nobody to ask, so a call that needs it is refused
    </world>
    <world kind="instructions" name="/project/AGENTS.md">
    Be exact.
    </world>
    <world kind="skill" name="audit">
    Audits.
    file: /project/.agents/skills/audit/SKILL.md
    </world>
    <world kind="skill_body" name="audit">
    Count it all.
    </world>
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_model_that_calls_a_tool_instead_is_asked_with_a_record_and_no_tools() {
    let mut eager = costing(1);
    eager.parts.insert(0, Part::text("Let me check first."));
    let model = ScriptedModel::new().with_capabilities(window(10_000)).reply(costing(1));
    let model = model.reply(costing(9_000)).reply(eager).say("Read.").say("Done.");
    let (events, _) = follow(reading(&model, "A page.".into()).await.prompt("Go.")).await;

    assert_eq!(events.iter().filter(|it| matches!(it, Event::CallStarted { .. })).count(), 2);
    let requests = model.requests();
    assert!(requests[3].tools.is_empty() && requests[4].world()[0].contains("Read."));
    insta::assert_snapshot!(said(&requests[3].items).concat(), @r#"
    This is a record of your work so far.

    The user said: Go.

    You called read with {"amount":500}

    The call gave: "A page."

    You called read with {"amount":500}

    The record ends here, and will be replaced by your summary of it. Say what has been done and found, what was decided, and what remains. Keep exact names, paths and numbers. Write only the summary, in at most 250 words.
    "#);
}

#[tokio::test(start_paused = true)]
async fn results_that_the_model_has_not_read_stay_whole_unless_they_alone_fill_the_window() {
    let page = "x".repeat(9_000);
    for (reply, are_whole) in [(calling(["read"; 3]), true), (calling(["read"; 6]), false)] {
        let model = ScriptedModel::new().with_capabilities(window(10_000));
        let model = model.reply(costing(1)).reply(counting(3_000, reply)).say("Read.").say("Done.");
        reading(&model, page.clone()).await.prompt("Go.").await.unwrap();
        let requests = model.requests();
        assert!(requests[2].items.starts_with(&requests[1].items));
        let unread = requests[3].items.iter().find_map(|item| match item {
            Item::Results(results) => Some(results.iter().map(|it| it.output.to_text())),
            _ => None,
        });
        for text in unread.unwrap() {
            assert_eq!(text == page, are_whole);
            assert!(
                are_whole || text.len() > 5_000 && text.contains("cut to fit"),
                "{}",
                text.len()
            );
        }
        assert!(requests[3].bytes.len() < 4 * 9_000);
    }
}

#[tokio::test(start_paused = true)]
async fn this_turns_attachment_stays_and_an_earlier_request_is_marked_as_finished() {
    let model = ScriptedModel::new().say("It is empty.").reply(costing(127_000));
    let (model, journal) = (model.say("I am building.").say("Done."), MemoryJournal::default());
    let builder = || agent(&model).tool(saying("read", "A page.")).journal(journal.clone());
    let session = started(builder()).await;
    session.prompt(Prompt::new("Empty the database.").attach("old", dot())).await.unwrap();
    session.prompt(Prompt::new("Build this page.").attach("mock", dot())).await.unwrap();

    let items = model.requests().pop().unwrap().items;
    insta::assert_snapshot!(outline(&items), @r#"
    user: Empty the database.
    <world kind="notice"> The user's messages above are from earlier turns, and are kept only as background. They are not new requests, so do not act on them again. </world>
    files: 1
    user: Build this page.
    <world kind="summary"> Your summary of the work so far, which it replaces: I am building. </world>
    model: [read]
    results: A page.
    "#);
    assert!(
        matches!(&items[2], Item::Attachments(files) if files[0].name == "mock" && *files[0].data == *DOT)
    );
    assert!(started(builder()).await.history().await.unwrap().starts_with(&items));
    assert_eq!(journal.recording().verify().unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_compaction_that_is_still_too_long_keeps_less_without_another_summary() {
    let (journal, large) = (MemoryJournal::default(), ScriptedModel::new().say("1").say("2"));
    let session = started(agent(&large).journal(journal.clone())).await;
    for pasted in ["first ".repeat(20_000), "second ".repeat(20_000)] {
        session.prompt(pasted).await.unwrap();
    }

    let small = Picky::new(ScriptedModel::new().say("Two logs.").say("Done."));
    session.set_model(small.refuses(ModelErrorKind::ContextOverflow, |it| it.len() > 100_000));
    assert_eq!(session.prompt("A short one.").await.unwrap().text, "Done.");
    assert_eq!(said(&small.last_request().items), ["A short one."]);
    assert!(small.last_request().world()[0].contains("Two logs."));
}

#[tokio::test(start_paused = true)]
async fn an_oversized_prompt_that_a_kill_has_left_does_not_block_the_session() {
    for (tokens, killed_after_the) in [(128_000, "input"), (128_000, "step"), (10_000, "step")] {
        let journal = MemoryJournal::default();
        let session =
            started(agent(&ScriptedModel::new().say("Lost.")).journal(journal.clone())).await;
        session.prompt("word ".repeat(20_000)).await.unwrap();

        let script =
            ScriptedModel::new().with_capabilities(window(tokens)).say("A paste.").say("Done.");
        let model =
            Picky::new(script).refuses(ModelErrorKind::ContextOverflow, |it| it.len() > 40_000);
        let left = killed_after(killed_after_the, &journal).await;
        let session = started(Session::builder(model.clone()).journal(left)).await;
        assert_eq!(session.prompt("Short.").await.unwrap().text, "Done.");
        assert_eq!(said(&model.last_request().items), ["Short."]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_overflow_compacts_from_a_request_that_shrinks_until_it_fits() {
    let model = (0..4)
        .fold(ScriptedModel::new().with_capabilities(window(8_000)), |it, _| it.reply(costing(1)));
    let overflow = || error(ModelErrorKind::ContextOverflow);
    let model = model
        .fail(overflow())
        .fail(overflow())
        .fail(overflow())
        .fail(overflow())
        .fail(error(ModelErrorKind::Truncated))
        .say("Read.")
        .say("Done.");
    assert_eq!(reading(&model, "é".repeat(3_900)).await.prompt("Go.").await.unwrap().text, "Done.");

    let sizes: Vec<_> =
        model.requests()[4..10].iter().map(|request| request.bytes.len() / 1000).collect();
    assert_eq!(sizes, [33, 25, 16, 8, 4, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_overflow_that_compaction_cannot_mend_ends_the_turn() {
    let overflow = || error(ModelErrorKind::ContextOverflow);
    let model =
        ScriptedModel::new().reply(costing(1)).fail(overflow()).say("Read.").fail(overflow());
    let outcome = reading(&model, "A page.".into()).await.prompt("Go.").await;
    assert!(
        matches!(outcome, Err(TurnError::Model { error, .. }) if error.kind == overflow().kind)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_empty_or_cancelled_compaction_leaves_the_history_as_it_was() {
    let model = ScriptedModel::new().reply(costing(1)).say("Done.");
    let model = model
        .fail(error(ModelErrorKind::QuotaSpent))
        .say(" ")
        .say("")
        .say("")
        .reply(costing(1))
        .then(|_| pending())
        .say("Read.");
    let session = reading(&model, "A page.".into()).await;
    session.prompt("Go.").await.unwrap();
    let before = session.history().await.unwrap();

    for _ in 0..2 {
        assert!(matches!(session.compact().await, Err(TurnError::Compaction(_))));
    }
    let mut turn = session.compact();
    while turn.next_event().await != Some(Event::Compacting) {}
    turn.control().cancel();
    assert!(matches!(turn.await, Err(TurnError::Cancelled)));
    assert_eq!(session.history().await.unwrap(), before);

    session.compact().await.unwrap();
    assert_eq!(session.history().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn earlier_input_is_kept_first_and_latest_as_far_as_it_fits() {
    let model =
        (0..5).fold(ScriptedModel::new().with_capabilities(window(1_000)), |it, _| it.say("Yes."));
    let session = started(agent(&model)).await;
    let inputs = ["a", "b", "c", "d"].map(|letter| letter.repeat(600));
    for input in &inputs {
        session.prompt(input).await.unwrap();
    }
    session.compact().await.unwrap();
    assert_eq!(said(&session.history().await.unwrap()), [&inputs[0], &inputs[3]]);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_summary_reaches_the_next_one_whole() {
    let facts: String = (0..600).map(|n| format!("fact {n}; ")).collect();
    let model = ScriptedModel::new()
        .with_capabilities(window(10_000))
        .reply(costing(9_500))
        .say(facts.trim());
    let model = (0..40)
        .fold(model, |model, _| model.reply(costing(1)))
        .reply(costing(9_500))
        .fail(error(ModelErrorKind::TooLarge))
        .say("All.")
        .say("");
    reading(&model, "x".repeat(2_000)).await.prompt("Go.").await.unwrap();
    assert!(said(&model.requests()[44].items)[0].contains(facts.trim()));
}

#[tokio::test(start_paused = true)]
async fn a_window_that_stays_nearly_full_is_not_compacted_before_every_step() {
    let model =
        ScriptedModel::new().with_capabilities(window(10_000)).reply(costing(9_100)).say("Read.");
    let model = model.reply(costing(9_100)).reply(costing(9_200)).say("Done.");
    let (events, answer) = follow(reading(&model, "A page.".into()).await.prompt("Go.")).await;
    assert_eq!(events.iter().filter(|event| **event == Event::Compacting).count(), 1);
    assert_eq!(answer.unwrap().text, "Done.");
}

#[tokio::test(start_paused = true)]
async fn the_request_shrinks_at_once_when_the_window_is_smaller_than_configured() {
    let overflow = || error(ModelErrorKind::ContextOverflow);
    let model = ScriptedModel::new().reply(costing(1)).reply(costing(1));
    let model = model.fail(overflow()).fail(overflow()).fail(overflow()).say("Read.").say("Done.");
    reading(&model, "x".repeat(40_000)).await.prompt("Go.").await.unwrap();
    let sizes: Vec<_> = model.requests()[4..6].iter().map(|it| it.bytes.len() / 1000).collect();
    assert_eq!(sizes, [40, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_summary_that_is_cut_does_not_cost_a_short_record_its_content() {
    let cut = || error(ModelErrorKind::Truncated);
    let model =
        ScriptedModel::new().reply(costing(1)).reply(costing(127_000)).fail(cut()).fail(cut());
    let (model, page) = (model.say("Read.").say("Done."), "x".repeat(900));
    reading(&model, page.clone()).await.prompt("Go.").await.unwrap();
    assert!(said(&model.requests()[4].items)[0].contains(&page));
}

#[tokio::test(start_paused = true)]
async fn after_an_overflow_earlier_input_is_kept_only_as_far_as_the_real_window_allows() {
    let model = ScriptedModel::new().with_capabilities(window(128_000)).say("Done.").say("Done.");
    let model = model.fail(error(ModelErrorKind::ContextOverflow)).say("Read.").say("Done.");
    let session = reading(&model, String::new()).await;
    let (pasted, latest) = ("a".repeat(20_000), "b".repeat(12_000));
    for input in ["The task.", &pasted, &latest] {
        session.prompt(input).await.unwrap();
    }
    let mut inputs = session.history().await.unwrap();
    inputs.retain(|item| matches!(item, Item::User(_)));
    assert!(inputs == [Item::User("The task.".into()), Item::User(latest)], "{}", inputs.len());
}

#[tokio::test(start_paused = true)]
async fn no_summary_is_made_from_a_prompt_that_the_server_has_cut() {
    let mut capabilities = window(128_000);
    capabilities.window_is_assumed = true;
    let model = ScriptedModel::new().with_capabilities(capabilities).say("Noted.");
    let model = model
        .reply(counting(6_000, Reply::text("Cut.")))
        .reply(counting(121, Reply::text("Cut too.")))
        .say("Read.")
        .say("Done.");
    let session = reading(&model, String::new()).await;
    session.prompt("a b ".repeat(9_000)).await.unwrap();
    assert_eq!(session.prompt("Go.").await.unwrap().text, "Done.");
    let sizes: Vec<_> = model.requests()[2..4].iter().map(|it| it.bytes.len() / 1000).collect();
    assert_eq!((sizes, model.requests()[4].world()[0].contains("Read.")), (vec![12, 6], true));
}

#[tokio::test(start_paused = true)]
async fn a_compaction_that_format_4_left_unfinished_starts_again() {
    let model = ScriptedModel::new().say("Hi.").reply(costing(127_000)).say("Lost.").say("Lost.");
    let (journal, page) = (MemoryJournal::default(), "x".repeat(2_000));
    let builder = || agent(&model).tool(saying("read", page.clone()));
    let session = started(builder().journal(journal.clone())).await;
    session.prompt("Hello.").await.unwrap();
    session.prompt("Go.").await.unwrap();
    let mut records: Vec<_> =
        journal.recording().records().iter().map(|it| serde_json::json!(it)).collect();
    records.truncate(1 + records.iter().position(|it| it["step"]["summary"].is_object()).unwrap());
    let step = records.last_mut().unwrap()["step"].as_object_mut().unwrap();
    step.remove("summary");
    step.insert("is_summary".into(), true.into());
    let old = journal_of(&records.into_iter().map(record).collect::<Vec<_>>()).await;

    let _script = model.clone().say("Read.").say("Done.");
    let session = started(builder().journal(old)).await;
    assert_eq!(session.continue_turn(turnstep::Continuation::new()).await.unwrap().text, "Done.");
    let history = outline(&session.history().await.unwrap());
    assert!(history.contains("Hello.") && history.contains(&page), "{history}");
}

#[tokio::test(start_paused = true)]
async fn it_comes_before_the_input_limit_the_next_price_step_or_the_users_own_limit() {
    let stepped = Price::per_million(1.0, 1.0).above(200_000, Price::per_million(2.0, 2.0));
    for (max_input_tokens, price, own_limit, threshold) in [
        (Some(500_000), None, None, 450_000),
        (Some(500_000), Some(&stepped), None, 180_000),
        (Some(500_000), Some(&stepped), Some(300_000), 300_000),
        (Some(500_000), None, Some(900_000), 450_000),
    ] {
        let mut capabilities = window(1_000_000);
        capabilities.max_input_tokens = max_input_tokens;
        capabilities.price = price.cloned();
        capabilities.auto_compact_token_limit = own_limit;
        for (tokens, requests) in [(threshold - 1_000, 2), (threshold, 3)] {
            let model = ScriptedModel::new().with_capabilities(capabilities.clone());
            let model = model.reply(counting(tokens, calling(["look"]))).say("One.").say("Two.");
            let session = started(agent(&model).tool(saying("look", "A page."))).await;
            session.prompt("Look.").await.unwrap();
            assert_eq!(model.requests().len(), requests, "at {tokens} tokens");
        }
    }
}
