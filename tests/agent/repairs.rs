//! A refused request is repaired by a short ladder, and nothing is lost to a fault that passes.

use std::{future::ready, time::Duration};

use tokio::time::Instant;
use turnstep::{
    Content, Item, LocalFolder, ModelError,
    ModelErrorKind::{ContextOverflow, Filtered, Rejected, TooLarge, Unauthorized, Unavailable},
    Part, Prompt, Reply, Session, SessionBuilder, Tool, ToolCall, ToolOutput, TurnError, exec,
    journal::MemoryJournal,
    testing::ScriptedModel,
};

use crate::support::*;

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
    let script = ScriptedModel::new().reply(calling(["good"])).reply(calling(["bad"]));
    let model = Picky::new(script.say("Done.").say("Again.")).refuses(Filtered, flagged);
    let journal = MemoryJournal::default();
    let session = started(with_tools(&model).max_steps(3).journal(journal.clone())).await;
    let (events, answer) = follow(session.prompt("Go.")).await;

    assert_eq!(answer.unwrap().text, "Done.");
    assert_eq!(kept(&model.last_request().items), [true, false]);
    assert!(results(&model.last_request())[0].starts_with(SET_ASIDE));
    assert_eq!(
        warnings(&events),
        [r#"set aside the result of `bad {"amount":500}`, and told the model so: no"#]
    );
    assert_eq!(model.refusals(), 1);

    // The repair is in the journal, so neither a resume nor a replay has to find it again.
    let before = model.last_request().bytes;
    let replayed = started(with_tools(&model).replay(journal.recording())).await;
    assert_eq!(replayed.prompt("Go.").await.unwrap().text, "Done.");
    started(with_tools(&model).journal(journal.clone())).await.prompt("More.").await.unwrap();
    assert!(model.last_request().bytes.starts_with(&before[..before.len() - 2]));
    assert_eq!((model.refusals(), journal.recording().verify().unwrap()), (0, 5));
}

#[tokio::test(start_paused = true)]
async fn a_repair_is_kept_if_the_original_is_still_refused_and_its_reply_is_paid_for_once() {
    let script = ScriptedModel::new().reply(calling(["bad"]));
    let model =
        Picky::new(script.reply(counting(7, Reply::text("Done.")))).refuses(Rejected, flagged);
    let (session, began) = (started(with_tools(&model)).await, Instant::now());
    let (events, answer) = follow(session.prompt("Go.")).await;

    let answer = answer.unwrap();
    assert_eq!((&*answer.text, answer.usage.input_tokens), ("Done.", 7));
    assert_eq!((model.refusals(), began.elapsed()), (3, Duration::from_millis(200 + 400 + 800)));
    assert_eq!(
        (kept(&session.history().await.unwrap()), streamed(&events)),
        (vec![false], "Done.".into())
    );
}

#[tokio::test(start_paused = true)]
async fn refusals_that_pass_cost_no_result_image_or_attachment() {
    for passing in 1..=5 {
        let model = ScriptedModel::new().reply(calling(["look", "good"]));
        let model = (0..passing).fold(model, |it, _| it.fail(ModelError::new(Rejected, "no")));
        let model = Picky::new(model.say("Done.").say("Done."));
        let session = started(with_tools(&model)).await;
        let (events, answer) =
            follow(session.prompt(Prompt::new("Go.").attach("dot", dot()))).await;

        assert_eq!((answer.unwrap().text, streamed(&events)), ("Done.".into(), "Done.".into()));
        assert_eq!(images(str::from_utf8(&model.last_request().bytes).unwrap()), 2, "{passing}");
        assert_eq!(kept(&session.history().await.unwrap()), [true, true], "{passing}");
        assert_eq!(warnings(&events), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_confirm_a_repair() {
    let (refused, mut outage) = (|| ModelError::new(Rejected, "no"), outage());
    outage.may_be_about_content = true;
    for (outages, is_answered) in [(1, true), (11, false)] {
        let model = ScriptedModel::new().reply(calling(["good"])).fail(refused()).fail(refused());
        let model = (0..outages).fold(model.say("Held back."), |it, _| it.fail(outage.clone()));
        let session = started(with_tools(&Picky::new(model.say("Done.")))).await;
        assert_eq!(session.prompt("Go.").await.is_ok(), is_answered);
        assert_eq!(kept(&session.history().await.unwrap()), [true]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_is_never_sent_without_its_attachment() {
    let refused = || ModelError::new(Rejected, "no");
    let passing = ScriptedModel::new().fail(refused()).fail(refused()).say("Done.");
    let blind =
        Picky::new(ScriptedModel::new().say("Done.")).refuses(Rejected, |it| images(it) > 0);
    for (model, is_answered) in [(Picky::new(passing), true), (blind, false)] {
        let session = started(with_tools(&model)).await;
        let outcome = session.prompt(Prompt::new("Describe it.").attach("dot", dot())).await;
        assert_eq!(outcome.is_ok(), is_answered);
        let has_it = |bytes: &[u8]| images(str::from_utf8(bytes).unwrap()) == 1;
        assert!(model.script.requests().iter().all(|it| has_it(&it.bytes)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_seldom_about_content_is_repaired_once_it_has_ended_a_turn() {
    for (kind, attempts) in [(Unauthorized, 1), (Unavailable, 11)] {
        let mut error = ModelError::new(kind, "no");
        error.may_be_about_content = true;
        let model = ScriptedModel::new().reply(calling(["bad"]));
        let model = (0..2 * attempts).fold(model, |it, _| it.fail(error.clone()));
        let model = model.say("Done.").fail(error);
        let session = started(with_tools(&Picky::new(model))).await;
        session.prompt("Go.").await.unwrap_err();
        assert_eq!(session.prompt("Well?").await.unwrap().text, "Done.");
        assert_eq!(kept(&session.history().await.unwrap()), [false]);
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
    assert_eq!((model.refusals(), session.history().await.unwrap() == before), (5, true));
    let records = journal.recording().records().to_vec();
    assert!(records.iter().any(|it| kind(it) == "repaired"));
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
async fn past_a_limit_on_images_or_bytes_the_images_that_the_model_has_seen_go() {
    for kind in [Rejected, TooLarge] {
        let script = (0..7).fold(ScriptedModel::new(), |it, _| it.reply(calling(["look"])));
        let model = Picky::new(script.say("Done.")).refuses(kind, |it| images(it) > 6);
        started(with_tools(&model)).await.prompt("Go.").await.unwrap();
        assert_eq!(
            kept(&model.last_request().items),
            [false, false, false, false, false, false, true]
        );
        assert_eq!(model.refusals(), if kind == Rejected { 3 } else { 1 });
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
    model.refuses(Rejected, |it| images(it) > 0 && it.matches(r#""call_id":""#).count() == 2);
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
    for (parts, parts_left, keeps_the_result) in [
        ([thought("FLAGGED"), call("{}")], 1, true),
        ([thought("Hm."), call(r#"{"a":"FLAGGED"}"#)], 2, false),
    ] {
        let script = ScriptedModel::new().reply(parts.into_iter().collect()).say("Done.");
        let model = Picky::new(script).refuses(Rejected, flagged);
        started(with_tools(&model)).await.prompt("Go.").await.unwrap();
        let items = model.last_request().items;
        assert!(matches!(&items[1], Item::Reply(it) if it.parts.len() == parts_left), "{items:?}");
        assert_eq!(kept(&items), [keeps_the_result]);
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
        Picky::new(script.reply(thinking("look")).reply(thinking("good")).say("One.").say("Two."));
    let session = started(with_tools(&model)).await;
    session.prompt("Go.").await.unwrap();
    model.refuses(Rejected, |it| images(it) > 0);
    session.prompt("More.").await.unwrap();

    let items = model.last_request().items;
    let parts =
        |place| if let Item::Reply(it) = &items[place] as &Item { it.parts.len() } else { 0 };
    assert_eq!((kept(&items), [1usize, 3].map(parts)), (vec![false, true], [2, 1]));
}

#[tokio::test(start_paused = true)]
async fn an_old_part_is_not_searched_for_and_the_fork_that_the_error_suggests_works() {
    for (kind, refusals) in [(Filtered, 2), (Rejected, 5)] {
        let script = ScriptedModel::new().say("Hi.").reply(calling(["bad"]));
        let script = (0..20).fold(script, |it, n| it.call("good", serde_json::json!({ "n": n })));
        let (model, journal) = (Picky::new(script.say("Done.")), MemoryJournal::default());
        let session = started(with_tools(&model).journal(journal.clone())).await;
        session.prompt("Hello.").await.unwrap();
        model.refuses(kind, |it| flagged(it) && it.matches("call_id").count() > 20);
        let error = format!("{:?}", session.prompt("Go.").await.unwrap_err());
        assert!(error.contains("Fork the session at an earlier turn"), "{error}");
        assert_eq!(model.refusals(), refusals);
        assert!(kept(&session.history().await.unwrap()).iter().all(|is_kept| *is_kept));

        let fork = MemoryJournal::default();
        journal.recording().fork(Some(1), "fork", fork.clone()).await.unwrap();
        let forked = started(with_tools(&model.refuses(kind, flagged)).journal(fork)).await;
        assert_eq!(forked.prompt("Go another way.").await.unwrap().text, "Done.");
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
        (vec!["Fine.".into(), "A page.".into()], 4)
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
    assert!(
        matches!(warnings(&events)[..], [warning] if warning.starts_with("set aside the result"))
    );
    assert_eq!(model.refusals(), 1);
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
