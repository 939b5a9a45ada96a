//! Unfinished work is never reported as done, and never goes on for ever.

use std::{
    future::ready,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::json;
use turnstep::{
    Capabilities, Event, Item, ModelError, ModelErrorKind::*, Part, Reply, Session, Tool,
    ToolOutput, ToolSpec, TurnError, Usage, journal::MemoryJournal, testing::ScriptedModel,
};

use crate::support::*;

fn notices(items: &[Item]) -> Vec<&str> {
    let texts =
        items.iter().filter_map(|it| if let Item::World(text) = it { Some(text) } else { None });
    texts
        .filter_map(|text| {
            text.strip_prefix("<world kind=\"notice\">\n")?.strip_suffix("\n</world>")
        })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_model_is_told_of_each_reply_that_was_of_no_use() {
    let thought = [Part::Reasoning { text: "Hm.".into(), native: None }].into_iter().collect();
    let model = ScriptedModel::new()
        .reply(counting(10, thought))
        .fail(ModelError::new(CallTruncated, "cut"));
    let model =
        model.reply(calling(["pay"])).fail(ModelError::new(BadCall, "no </world>")).say(" \n");
    let model = model.reply(counting(1, Reply::text("Done.")));
    let (events, answer) =
        follow(started(agent(&model).tool(saying("pay", "Paid."))).await.prompt("Go.")).await;

    let answer = answer.unwrap();
    assert_eq!((&*answer.text, warnings(&events).len()), ("Done.", 4));
    // Two of the replies were counted, and the others are estimated.
    assert!(answer.usage.is_estimate && answer.usage.input_tokens > 11);
    assert_eq!(events.iter().filter(|it| **it == Event::Withdrawn).count(), 2);
    insta::assert_snapshot!(notices(&model.requests()[5].items).join("\n"), @r#"
    Your last reply was dropped, and no call in it was run. It was empty or unfinished. Go on with the task, or give your answer.
    Your last reply was dropped, and no call in it was run. It reached the limit on output tokens. Think less, and send less at once: write a long file in several smaller calls.
    Your last reply was dropped, and no call in it was run. Its call could not be read: "no &lt;/world>". Call again, as the schema says.
    Your last reply was dropped, and no call in it was run. It was empty or unfinished. Go on with the task, or give your answer.
    "#);
}

#[tokio::test(start_paused = true)]
async fn three_in_a_row_fail_the_turn_and_leave_no_trace() {
    let model = (0..3).fold(ScriptedModel::new(), |it, _| it.reply(Reply::default())).say("Done.");
    let session = started(agent(&model)).await;
    insta::assert_debug_snapshot!(session.prompt("Go.").await.unwrap_err(), @"
    the model gave no answer in 3 attempts: the reply has no words and no call
    ");
    session.prompt("Go.").await.unwrap();
    assert_eq!(model.requests()[3].items, [Item::User("Go.".into())]);
}

#[tokio::test(start_paused = true)]
async fn some_models_may_end_silently_but_only_after_a_result() {
    let mut capabilities = Capabilities::default();
    capabilities.may_end_silently = true;
    let model = ScriptedModel::new().with_capabilities(capabilities);
    let model = model.reply(Reply::default()).reply(calling(["pay"])).reply(Reply::default());
    let answer = started(agent(&model).tool(saying("pay", "Paid."))).await.prompt("Go.").await;
    assert_eq!((&*answer.unwrap().text, model.requests().len()), ("", 3));
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_a_prompt_that_the_server_has_cut_is_not_used() {
    for (is_assumed, tokens, counted, is_cut) in [
        (true, 128_000, 121, true),
        (false, 4_096, 121, true),
        (true, 128_000, 6_000, false),
        (true, 128_000, 0, false),
        // The user has stated a window that it fits in, so the count must be of something else.
        (false, 128_000, 121, false),
    ] {
        let mut capabilities = window(tokens);
        capabilities.window_is_assumed = is_assumed;
        let model = ScriptedModel::new()
            .with_capabilities(capabilities)
            .reply(counting(counted, Reply::text("Done.")));
        let outcome = started(agent(&model)).await.prompt("a few words ".repeat(2_000)).await;
        let cut =
            "the model gave no answer: the server cut the prompt: it read 121 tokens of about 6000";
        assert!(outcome.map_or_else(
            |error| is_cut && format!("{error:?}").starts_with(&cut[..cut.len() - 2]),
            |_| !is_cut
        ));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_the_window_has_cut_leads_to_a_compaction() {
    for (input_tokens, output_tokens, compacts) in
        [(8_000, 2_000, true), (8_000, 500, false), (1_000, 9_000, false)]
    {
        let mut cut = ModelError::new(Truncated, "cut");
        cut.usage = Usage { input_tokens, output_tokens, ..Usage::default() };
        let model = ScriptedModel::new().with_capabilities(window(10_000));
        let model = model.reply(calling(["pay"])).fail(cut).say("Paid once.").say("Done.");
        let outcome = started(agent(&model).tool(saying("pay", "Paid."))).await.prompt("Go.").await;
        assert_eq!(outcome.is_ok(), compacts);
    }
}

/// Has the model call these tools in turn, 120 times in all.
async fn repeating(names: &[&str]) -> (ScriptedModel, Session, Result<(), TurnError>) {
    let calls = names.iter().cycle().take(120).enumerate();
    let script = |model: ScriptedModel, (number, name): (usize, &&str)| {
        model.call(*name, if *name == "edit" { json!({ "line": number }) } else { json!({}) })
    };
    let model = calls.fold(ScriptedModel::new(), script).say("Done.");
    let (failing, ticks) =
        (|name| tool(name, |_| ready(ToolOutput::error("No such\naccount."))), AtomicUsize::new(0));
    let poll = tool("poll", move |_| {
        ready(ToolOutput::error(format!("{} % built", ticks.fetch_add(1, SeqCst))))
    });
    let builder = agent(&model)
        .tool(failing("pay"))
        .tool(failing("refund"))
        .tool(poll)
        .tool(saying("edit", "Ok."))
        .tool(saying("read", "Text."));
    let session = started(builder).await;
    let outcome = session.prompt("Go.").await.map(drop);
    (model, session, outcome)
}

#[tokio::test(start_paused = true)]
async fn a_model_that_repeats_a_failure_is_warned_and_then_stopped() {
    for (names, warned_in, ends_after) in
        [(&["pay"][..], 4, 11), (&["refund", "pay"], 5, 12), (&["read", "pay"], 21, 100)]
    {
        let (model, session, outcome) = repeating(names).await;
        let requests = model.requests();
        let warned = requests.iter().position(|it| !notices(&it.items).is_empty()).unwrap() + 1;
        assert_eq!((warned, requests.len()), (warned_in, ends_after));
        assert!(
            matches!(outcome, Err(TurnError::Stuck { output, .. }) if output == "No such account.")
        );

        // The next turn starts afresh.
        let _ = session.prompt("Again.").await;
        assert!(model.requests().len() >= ends_after + 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_that_repeats_a_success_is_warned_after_10_and_stopped_after_50() {
    let (model, _, outcome) = repeating(&["read"]).await;
    let requests = model.requests();
    let unwarned = requests.iter().take_while(|it| notices(&it.items).is_empty());
    assert_eq!((unwarned.count(), requests.len()), (10, 50));
    insta::assert_snapshot!(outcome.unwrap_err(), @"the model kept repeating a call of `read` with the same result: Text.");
}

#[tokio::test(start_paused = true)]
async fn polling_and_a_failure_between_edits_are_progress() {
    for names in [&["poll"][..], &["pay", "edit"], &["pay", "poll"]] {
        let (model, _, outcome) = repeating(names).await;
        assert!(outcome.is_ok() && notices(&model.requests()[120].items).is_empty(), "{names:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_journal_and_the_events_show_the_arguments_that_were_sent() {
    let spec =
        ToolSpec::new("pay", "Pays.", json!({ "properties": { "amount": { "type": "integer" } } }));
    let (pay, journal) =
        (Tool::dynamic(spec, |args, _| ready(json!(args))), MemoryJournal::default());
    let model = ScriptedModel::new().call("pay", json!({ "amount": "20" })).say("Done.");
    let (events, _) =
        follow(started(agent(&model).tool(pay).journal(journal.clone())).await.prompt("Go.")).await;

    let sent = r#"{"amount":20}"#;
    assert!(
        events
            .iter()
            .any(|it| matches!(it, Event::CallStarted { arguments, .. } if arguments == sent))
    );
    let call = journal.recording().timeline()[0].steps[0].calls[0].clone();
    assert_eq!((&*call.call.arguments, call.output.as_deref()), (sent, Some(sent)));
    // The model is shown its own words, which a signature may cover.
    assert!(
        matches!(&model.requests()[1].items[1], Item::Reply(it) if it.calls().all(|it| it.arguments.contains("\"20\"")))
    );
}
