//! A provider that refuses a part of the history costs that part, and no more.

use std::future::ready;

use turnstep::{
    Content, Event, Item, LocalFolder, ModelError,
    ModelErrorKind::{ContextOverflow, Filtered, Rejected, TooLarge, Unauthorized, Unavailable},
    Part, Reply, Session, SessionBuilder, Tool, ToolCall, ToolOutput, TurnError, exec,
    journal::{MemoryJournal, Record},
    testing::ScriptedModel,
};

use crate::support::*;

const BAD: &str = r#"the result of `bad {"amount":500}`"#;
const SET_ASIDE: &str = "[This result was set aside";

fn camera() -> Tool {
    let image = Content::Image { media_type: "image/png".into(), data: DOT.into() };
    tool("look", move |_| {
        ready(ToolOutput {
            content: vec![Content::text("A page."), image.clone()],
            is_error: false,
        })
    })
}

fn with_tools(model: &Picky) -> SessionBuilder {
    let tools = [saying("good", "Fine."), saying("bad", "FLAGGED"), camera()];
    tools.into_iter().fold(Session::builder(model.clone()), SessionBuilder::tool)
}

fn flagged(request: &str) -> bool {
    request.contains("FLAGGED")
}

fn images(request: &str) -> usize {
    request.matches(DOT).count()
}

/// For each result in the history, whether it is still there.
fn kept(items: &[Item]) -> Vec<bool> {
    let results =
        items.iter().flat_map(|it| if let Item::Results(all) = it { &all[..] } else { &[] });
    results.map(|it| !it.output.to_text().contains("set aside")).collect()
}

#[tokio::test(start_paused = true)]
async fn promise_11_there_is_always_a_way_on() {
    let script =
        ScriptedModel::new().reply(calling(["good"])).reply(calling(["bad", "good", "bad"]));
    let model = Picky::new(script.say("Done.").say("Again.")).refuses(Filtered, flagged);
    let journal = MemoryJournal::default();
    let session = started(with_tools(&model).max_steps(3).journal(journal.clone())).await;
    let (events, answer) = follow(session.prompt("Go.")).await;

    assert_eq!(answer.unwrap().text, "Done.");
    assert_eq!(kept(&model.last_request().items), [true, false, true, false]);
    assert!(results(&model.last_request())[0].starts_with(SET_ASIDE));
    assert_eq!(warnings(&events), [format!("set aside {BAD}, {BAD}, and told the model so: no")]);
    assert_eq!(model.refusals(), 5);

    // The repair is in the journal, so neither a resume nor a replay has to find it again.
    let before = model.last_request().bytes;
    let replayed = started(with_tools(&model).replay(journal.recording())).await;
    assert_eq!(replayed.prompt("Go.").await.unwrap().text, "Done.");
    started(with_tools(&model).journal(journal.clone())).await.prompt("More.").await.unwrap();
    assert!(model.last_request().bytes.starts_with(&before[..before.len() - 2]));
    assert_eq!((model.refusals(), journal.recording().verify().unwrap()), (0, 9));
}

#[tokio::test(start_paused = true)]
async fn of_many_results_only_the_refused_ones_go() {
    let calls = calling(["good", "bad", "good", "good", "good", "bad", "good"]);
    let model =
        Picky::new(ScriptedModel::new().reply(calls).say("Done.")).refuses(Rejected, flagged);
    started(with_tools(&model)).await.prompt("Go.").await.unwrap();
    assert_eq!(kept(&model.last_request().items), [true, false, true, true, true, false, true]);

    let model = Picky::new(ScriptedModel::new().reply(calling(["look"; 22])).say("Done."));
    started(with_tools(&model.refuses(Rejected, |it| images(it) > 20)))
        .await
        .prompt("Go.")
        .await
        .unwrap();
    assert_eq!(kept(&model.last_request().items).into_iter().filter(|it| *it).count(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_that_passes_removes_nothing() {
    let model = ScriptedModel::new()
        .reply(calling(["good"]))
        .fail(ModelError::new(Rejected, "no"))
        .say("Done.");
    let (events, _) =
        follow(started(agent(&model).tool(saying("good", "Fine."))).await.prompt("Go.")).await;
    assert_eq!(
        (results(&model.requests()[2]), warnings(&events).len()),
        (vec!["Fine.".to_owned()], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_seldom_about_content_is_repaired_once_it_has_ended_a_turn() {
    for (kind, attempts) in [(Unauthorized, 1), (Unavailable, 11)] {
        let mut error = ModelError::new(kind, "no");
        error.may_be_about_content = true;
        let model = ScriptedModel::new().reply(calling(["bad", "good"]));
        // The second turn's first try keeps the wrong result, and is not retried.
        let model = (0..2 * attempts + 1).fold(model, |it, _| it.fail(error.clone())).say("Done.");
        let session = started(with_tools(&Picky::new(model.clone()))).await;
        session.prompt("Go.").await.unwrap_err();
        assert_eq!(session.prompt("Well?").await.unwrap().text, "Done.");
        assert_eq!(kept(&model.requests().pop().unwrap().items), [false, true]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_no_repair_cures_removes_nothing_even_if_the_process_dies() {
    let script = ScriptedModel::new().reply(calling(["look", "bad"])).say("Done.");
    let (model, journal) = (Picky::new(script), MemoryJournal::default());
    let session = started(with_tools(&model).journal(journal.clone())).await;
    session.prompt("Go.").await.unwrap();
    let (before, answered) =
        (session.history().await.unwrap(), journal.recording().records().len());

    model.refuses(Rejected, |_| true);
    assert!(matches!(session.prompt("More.").await, Err(TurnError::Model { .. })));
    assert_eq!((model.refusals(), session.history().await.unwrap() == before), (7, true));
    let records = journal.recording().records().to_vec();
    assert!(records.iter().any(|it| matches!(it, Record::Repaired { .. })));
    for killed_at in answered..records.len() {
        let left = journal_of(&records[..killed_at]).await;
        let next = ScriptedModel::new().say("Hi.");
        started(agent(&next).journal(left)).await.prompt("Well?").await.unwrap();
        assert!(next.requests()[0].items.starts_with(&before), "{killed_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_and_a_prompt_that_is_refused_on_policy_are_sent_once() {
    let (mut setting, mut refusal) =
        (ModelError::new(Rejected, "no"), ModelError::new(Filtered, "no"));
    (setting.may_be_about_content, refusal.usage.input_tokens) = (false, 9);
    for error in [setting, refusal, ModelError::new(Filtered, "no")] {
        let model = ScriptedModel::new().reply(calling(["good"])).say("Done.").fail(error);
        let session = started(agent(&model).tool(saying("good", "Fine."))).await;
        session.prompt("Go.").await.unwrap();
        session.prompt("More.").await.unwrap_err();
        assert_eq!(model.requests().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn past_a_limit_on_images_or_bytes_the_oldest_images_go() {
    for kind in [Rejected, TooLarge] {
        let script = (0..7).fold(ScriptedModel::new(), |it, _| it.reply(calling(["look"])));
        let model = Picky::new(script.say("Done.")).refuses(kind, |it| images(it) > 6);
        started(with_tools(&model)).await.prompt("Go.").await.unwrap();
        assert_eq!(
            kept(&model.last_request().items),
            [false, false, false, true, true, true, true]
        );
        assert_eq!(model.refusals(), if kind == Rejected { 2 } else { 1 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_without_vision_still_gets_the_text() {
    let script = ScriptedModel::new()
        .reply(calling(["look"]))
        .say("One.")
        .reply(calling(["look"]))
        .say("Two.");
    let model = Picky::new(script);
    let session = started(with_tools(&model)).await;
    session.prompt("Go.").await.unwrap();
    // The model changes once the history holds both an old image and a new one.
    model.refuses(Rejected, |it| images(it) > 0 && it.matches("call_id").count() == 2);
    assert_eq!(session.prompt("More.").await.unwrap().text, "Two.");
    insta::assert_snapshot!(results(&model.last_request())[0], @"
    A page.
    [An image was set aside here: the provider refused the request with it.]
    ");
}

#[tokio::test(start_paused = true)]
async fn the_models_own_words_and_reasoning_can_be_what_is_refused() {
    let thought = |text: &str| Part::Reasoning { text: text.into(), native: None };
    let call = |arguments| Part::call(ToolCall::new("", "good", arguments));
    for (parts, left) in
        [([thought("FLAGGED"), call("{}")], 1), ([thought("Hm."), call(r#"{"a":"FLAGGED"}"#)], 2)]
    {
        let script = ScriptedModel::new().reply(parts.into_iter().collect()).say("Done.");
        let model = Picky::new(script).refuses(Rejected, flagged);
        started(with_tools(&model)).await.prompt("Go.").await.unwrap();
        let items = model.last_request().items;
        assert!(matches!(&items[1], Item::Reply(it) if it.parts.len() == left), "{items:?}");
        assert_eq!(kept(&items), [true]);
        assert_well_formed(&items);
    }
}

#[tokio::test(start_paused = true)]
async fn reasoning_that_is_bound_to_a_changed_part_goes_with_it() {
    let thinking = |name| -> Reply {
        [Part::Reasoning { text: "Hm.".into(), native: None }]
            .into_iter()
            .chain(calling([name]).parts)
            .collect()
    };
    let mut capabilities = window(128_000);
    capabilities.binds_reasoning = true;
    let script = ScriptedModel::new().with_capabilities(capabilities);
    let model =
        Picky::new(script.reply(thinking("bad")).reply(thinking("good")).say("One.").say("Two."));
    let session = started(with_tools(&model)).await;
    session.prompt("Go.").await.unwrap();
    model.refuses(Rejected, flagged);
    session.prompt("More.").await.unwrap();

    let items = model.last_request().items;
    let parts =
        |place| if let Item::Reply(it) = &items[place] as &Item { it.parts.len() } else { 0 };
    assert_eq!((kept(&items), [1usize, 3].map(parts)), (vec![false, true], [2, 1]));
}

#[tokio::test(start_paused = true)]
async fn any_old_part_can_be_found_and_only_that_goes() {
    for culprit in ["first result", "first input", "first reply", "first rules"] {
        let folder = project([("AGENTS.md", "first rules")]);
        let script = ScriptedModel::new().reply(calling(["first"])).say("first reply");
        let script = (0..7).fold(script, |it, _| it.reply(calling(["good"])).say("Yes."));
        let model = Picky::new(script.say("A check, without the history.").say("Done."));
        let builder = with_tools(&model).tool(saying("first", "first result"));
        let session = started(builder.environment(LocalFolder::new(&folder).unwrap())).await;
        for input in ["first input"].into_iter().chain(["More."; 7]) {
            session.prompt(input).await.unwrap();
        }
        write(&folder.path().join("AGENTS.md"), "Be exact.");
        model.refuses(Filtered, move |it| it.contains(culprit));

        // The first time, what the user has just said is the likelier cause.
        session.prompt("Well?").await.unwrap_err();
        assert_eq!(model.refusals(), 1);
        let (events, answer) = follow(session.prompt("Well?")).await;
        assert_eq!((&*answer.unwrap().text, warnings(&events).len()), ("Done.", 1));
        assert!(events.contains(&Event::Withdrawn));
        let request = String::from_utf8(model.last_request().bytes).unwrap();
        assert_eq!(request.matches("set aside").count(), 1, "{culprit}");
        assert!(request.contains("Be exact.") && request.contains("directory: "));
    }
}

#[tokio::test(start_paused = true)]
async fn a_try_that_overflows_leads_to_a_compaction() {
    let [filtered, overflow] = [Filtered, ContextOverflow].map(|kind| ModelError::new(kind, "no"));
    let model = ScriptedModel::new().reply(calling(["bad"])).fail(filtered).fail(overflow);
    let model = Picky::new(model.say("Called.").say("Done."));
    assert_eq!(started(with_tools(&model)).await.prompt("Go.").await.unwrap().text, "Done.");
}

#[tokio::test(start_paused = true)]
async fn a_file_whose_text_was_set_aside_counts_as_unseen() {
    for resumes in [false, true] {
        let folder = project([("a.txt", "FLAGGED\n")]);
        let patch = "*** Begin Patch\n*** Add File: a.txt\n+new\n*** End Patch";
        let script = ScriptedModel::new()
            .call("read_file", serde_json::json!({ "path": "a.txt" }))
            .say("Read.");
        let script = script.call("apply_patch", serde_json::json!({ "input": patch })).say("Done.");
        let (model, journal) =
            (Picky::new(script).refuses(Filtered, flagged), MemoryJournal::default());
        let open = || {
            let builder = Session::builder(model.clone())
                .environment(exec::Local::new(LocalFolder::new(&folder).unwrap()));
            started(
                builder
                    .tool(exec::read_file(&[]))
                    .tool(exec::apply_patch(&[]))
                    .journal(journal.clone()),
            )
        };
        let mut session = open().await;
        session.prompt("Read.").await.unwrap();
        if resumes {
            session = open().await;
        }
        session.prompt("Write.").await.unwrap();
        assert_eq!(std::fs::read_to_string(folder.path().join("a.txt")).unwrap(), "FLAGGED\n");
    }
}

fn filling(reply: Reply) -> Reply {
    counting(127_000, reply)
}

#[tokio::test(start_paused = true)]
async fn a_compaction_keeps_the_images_that_the_model_has_not_seen() {
    let script =
        ScriptedModel::new().reply(calling(["look"])).reply(filling(calling(["good", "look"])));
    let model = Picky::new(script.say("Looked twice.").say("Done."));
    started(with_tools(&model)).await.prompt("Go.").await.unwrap();

    let request = model.last_request();
    assert_eq!(images(str::from_utf8(&request.bytes).unwrap()), 1);
    assert_eq!(
        (results(&request), request.items.len()),
        (vec!["[See the summary.]".into(), "A page.".into()], 4)
    );
    assert_well_formed(&request.items);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_is_refused_does_not_block_a_compaction() {
    let script =
        ScriptedModel::new().reply(filling(calling(["good", "bad"]))).say("Called.").say("Done.");
    let model = Picky::new(script).refuses(Filtered, flagged);
    let (events, answer) = follow(started(with_tools(&model)).await.prompt("Go.")).await;
    assert_eq!(answer.unwrap().text, "Done.");
    assert_eq!(
        warnings(&events),
        [format!("the summary leaves out {BAD}, which the provider refused")]
    );
    assert!(said(&model.script.requests()[1].items)[0].contains("Fine."));
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_is_larger_than_the_window_costs_nothing_of_the_history() {
    // The window is known, or far smaller than the one that is assumed.
    for (tokens, summaries) in [(5_000, 0), (128_000, 1)] {
        let script = ScriptedModel::new().with_capabilities(window(tokens)).say("Hi.");
        let script = (0..summaries).fold(script, |it, _| it.say("A summary.")).say("Done.");
        let model = Picky::new(script).refuses(ContextOverflow, |it| it.len() > 20_000);
        let folder = project([("AGENTS.md", "Be exact.")]);
        let session =
            started(with_tools(&model).environment(LocalFolder::new(&folder).unwrap())).await;
        session.prompt("Hello.").await.unwrap();
        let before = session.history().await.unwrap();

        let turn = session.prompt("word ".repeat(20_000));
        let control = turn.control();
        assert!(
            matches!(turn.await, Err(TurnError::Model { error, .. }) if error.kind == ContextOverflow)
        );
        assert_eq!(control.handed_back()[0].len(), 100_000);
        assert_eq!(session.prompt("Short.").await.unwrap().text, "Done.");
        assert_eq!(
            model.last_request().items,
            [before, vec![Item::User("Short.".into())]].concat()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn instructions_that_are_refused_leave_with_their_file() {
    let folder = project([("AGENTS.md", "FLAGGED")]);
    let model = Picky::new(ScriptedModel::new().say("One.").say("Two.")).refuses(Filtered, flagged);
    let session = started(with_tools(&model).environment(LocalFolder::new(&folder).unwrap())).await;
    for (rules, blocks) in [("Be exact.", 3), ("Be quick and exact.", 1)] {
        write(&folder.path().join("AGENTS.md"), "FLAGGED");
        session.prompt("Go.").await.unwrap_err();
        write(&folder.path().join("AGENTS.md"), rules);
        session.prompt("Go.").await.unwrap();
        let news = model.last_request().world().pop().unwrap().to_owned();
        assert!(news.contains(rules) && news.matches("</world>").count() == blocks, "{news}");
    }
}
