//! A recorded session plays the model and the tools for the present code.

use turnstep::{
    Event, Item, Session, SessionBuilder, Tool, ToolSpec, TurnError, exec,
    journal::{MemoryJournal, Recording},
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

fn code(model: &ScriptedModel) -> SessionBuilder {
    Session::builder(model.clone()).system("Be brief.").tool(saying("note", "Noted."))
}

/// Two turns, with a change of contract, a retry and a compaction.
async fn record() -> (Recording, Vec<Event>) {
    let (journal, bank) = (MemoryJournal::default(), bank("dollars"));
    let server = bank.clone();
    let change = async move { server.set(transfer("cents")).await };
    let model =
        ScriptedModel::new().then(thinking(change, Ok(calling(["note", TRANSFER])))).say("Paid.");
    let model = model.say("A summary.").cut("Wel").say("Welcome.");
    let builder = code(&model).environment(InMemory::new().with_file("AGENTS.md", "Be exact."));
    let session = started(builder.mcp(serving(bank.config()).await).journal(journal.clone())).await;
    let (events, _) = follow(session.prompt("Pay.")).await;
    session.compact().await.unwrap();
    session.prompt("Thanks.").await.unwrap();
    (journal.recording(), events)
}

#[tokio::test(start_paused = true)]
async fn unchanged_code_gets_the_same_events_with_no_model_server_or_files() {
    let ((recording, recorded), model) = (record().await, ScriptedModel::new());
    let session = started(code(&model).replay(recording)).await;

    assert_eq!(follow(session.prompt("Pay.")).await.0, recorded);
    session.compact().await.unwrap();
    assert_eq!(session.prompt("Thanks.").await.unwrap().text, "Welcome.");
    assert!(matches!(session.prompt("More.").await, Err(TurnError::NotRecorded(_))));
    assert!(model.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_first_request_that_differs_is_shown_as_a_diff() {
    let ((recording, _), model) = (record().await, ScriptedModel::new());
    let mut diffs = Vec::new();
    for (builder, prompt) in [
        (code(&model).system("Be kind."), "Pay."),
        (code(&model), "Pay now."),
        (Session::builder(model.clone()).system("Be brief."), "Pay."),
        (code(&model.clone().with_name("other")), "Pay."),
        (code(&model).history([Item::User("Hi.".into())]), "Pay."),
    ] {
        let session = started(builder.replay(recording.clone())).await;
        diffs.push(session.prompt(prompt).await.unwrap_err().to_string());
    }
    insta::assert_snapshot!(diffs.join("\n"));
}

/// Records one turn of `before`, and says how `after` differs from it.
async fn difference(before: SessionBuilder, after: SessionBuilder) -> Option<String> {
    let journal = MemoryJournal::default();
    started(before.journal(journal.clone())).await.prompt("Go.").await.unwrap();
    let outcome = started(after.replay(journal.recording())).await.prompt("Go.").await;
    outcome.err().map(|error| error.to_string())
}

fn described(name: &str, about: &str) -> Tool {
    Tool::dynamic(ToolSpec::new(name, about, serde_json::json!({})), |_, _| async {})
}

#[tokio::test(start_paused = true)]
async fn another_encoder_or_a_reworded_builtin_tool_fails_no_recorded_test() {
    let model = ScriptedModel::new().say("");
    let before = Session::builder(model.clone()).tool(described("shell", "Runs things.").builtin());
    let after = Session::builder(Encoding::as_debug(model)).tool(exec::shell(&[]));
    assert_eq!(difference(before.system("Be brief."), after.system("Be brief.")).await, None);
}

#[tokio::test(start_paused = true)]
async fn each_own_tool_is_checked_however_many_there_are_and_though_it_is_deferred() {
    let with = |count: usize, last: &str| {
        let model = ScriptedModel::new().with_capabilities(window(2_000)).say("");
        let tools = (1..count).map(|n| described(&format!("look_{n}"), "Looks."));
        tools.fold(agent(&model), SessionBuilder::tool).tool(described("zip", last))
    };
    for count in [32, 33, 200] {
        assert_eq!(difference(with(count, "Old."), with(count, "Old.")).await, None);
        let diff = difference(with(count, "Old."), with(count, "New.")).await.unwrap();
        assert!(diff.contains("tool zip:") && diff.contains("-Old.\n+New."), "{diff}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_settings_that_the_embedder_chose_are_checked() {
    let on = |provider: turnstep::Provider| {
        Session::builder(Encoding {
            script: ScriptedModel::new().say(""),
            wire: provider.model("m").ok(),
        })
    };
    let warm = responses().extra_body([("temperature".to_owned(), 1.into())].into_iter().collect());
    let changed = warm.capabilities(|it| it.max_output_tokens = 9).with_wire(turnstep::Wire::Chat);
    insta::assert_snapshot!(difference(on(responses()), on(changed)).await.unwrap(), @r#"
    request 1 differs from the recording:
    settings:
    @@ -1,3 +1,5 @@
     {
    -  "wire": "responses"
    +  "max_output_tokens": 9,
    +  "temperature": 1,
    +  "wire": "chat"
     }
    "#);
    let elsewhere = responses().with_base_url("http://127.0.0.1:2").api_key("sk-0123456789");
    assert_eq!(difference(on(responses()), on(elsewhere)).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_turn_after_a_difference_is_still_played_and_no_journal_is_written() {
    let ((recording, _), journal) = (record().await, MemoryJournal::default());
    let session =
        started(code(&ScriptedModel::new()).journal(journal.clone()).replay(recording)).await;
    let (events, outcome) = follow(session.prompt("Pay now.")).await;
    assert!(matches!(outcome, Err(TurnError::Diverged { step: 1, .. })) && events.len() == 2);
    assert!(matches!(session.prompt("Compact.").await, Err(TurnError::Diverged { step: 3, .. })));
    assert_eq!(session.prompt("Thanks.").await.unwrap().text, "Welcome.");
    assert_eq!(journal.recording().records(), []);
}

#[tokio::test(start_paused = true)]
async fn a_recording_with_no_setup_still_plays() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v1-without-setup.jsonl");
    let builder = Session::builder(responses().model("m").unwrap());
    let session = started(builder.replay(Recording::open(path).unwrap())).await;
    assert_eq!(session.prompt("Note it.").await.unwrap().text, "Noted.");
    assert!(matches!(session.prompt("Other.").await, Err(TurnError::Diverged { .. })));
}

#[tokio::test(start_paused = true)]
async fn any_two_steps_can_be_compared() {
    let (recording, _) = record().await;
    let differences = recording.diff(1, 4).unwrap();
    assert_eq!((differences.len(), &*differences[0].what.name), (1, TRANSFER));
    assert!(differences[0].diff.contains("-dollars\n+cents\n"), "{differences:?}");
    assert_eq!(
        recording.diff(1, 9).unwrap_err().to_string(),
        "there is no step 9: the session has 4"
    );
}
