//! A recorded session plays the model and the tools for the present code.

use turnstep::{
    Event, SessionBuilder, TurnError,
    journal::{MemoryJournal, Recording},
    testing::{InMemory, ScriptedModel},
};

use crate::support::*;

fn code(model: &ScriptedModel) -> SessionBuilder {
    turnstep::Session::builder(model.clone()).system("Be brief.").tool(saying("note", "Noted."))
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
        (turnstep::Session::builder(model.clone()).system("Be brief."), "Pay."),
    ] {
        let session = started(builder.replay(recording.clone())).await;
        diffs.push(session.prompt(prompt).await.unwrap_err().to_string());
    }
    insta::assert_snapshot!(diffs.join("\n"));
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
