//! A long result is kept whole, and the model reads it with `read_result`.

use std::fs;

use serde_json::{Value, json};
use turnstep::{
    Continuation, Event, Prompt, Reply, Ruling, Session, SessionBuilder, ToolOutput, async_trait,
    journal::{Journal, JournalError, MemoryJournal, Record, Recording},
    testing::ScriptedModel,
    tools::MAX_RESULT_BYTES,
};

use crate::support::*;

fn listing() -> String {
    (0..9000).map(|number| format!("build {number} is ok-{}\n", number * 2)).collect()
}

fn list() -> Reply {
    calls([("long", "builds", json!({}))])
}

fn read(mut arguments: Value) -> Reply {
    arguments["call_id"] = "long".into();
    calls([("", "read_result", arguments)])
}

fn find_build() -> Reply {
    read(json!({ "pattern": "^build 4500 " }))
}

fn with_builds(model: &ScriptedModel) -> SessionBuilder {
    agent(model).tool(saying("builds", listing()))
}

fn assert_found(model: &ScriptedModel) {
    let result = &last_results(model)[0];
    assert!(result.contains(": build 4500 is ok-9000\n"), "{result}");
}

/// Lists the builds in one turn, and has the model look one up in the next.
async fn look_up_after(reopen: impl AsyncFn(SessionBuilder) -> Session) {
    let first = ScriptedModel::new().reply(list()).say("Listed.");
    let session = reopen(with_builds(&first)).await;
    session.prompt("List.").await.unwrap();
    close(session).await;

    let second = ScriptedModel::new().reply(find_build()).say("Found.");
    reopen(with_builds(&second)).await.prompt("Find.").await.unwrap();
    assert_found(&second);
}

#[tokio::test]
async fn a_session_with_no_journal_reads_it_and_its_tools_never_change() {
    let model = ScriptedModel::new().reply(list()).reply(find_build()).say("Found.");
    let (events, _) = follow(started(with_builds(&model)).await.prompt("Go.")).await;
    assert_found(&model);
    let requests = model.requests();
    assert!(
        results(&requests[1])[0].contains(r#"Call read_result with call_id "long", and offset"#)
    );
    assert!(requests.iter().all(|request| request.tools == requests[0].tools));

    let sizes = events.iter().filter_map(|event| match event {
        Event::CallFinished { whole_bytes, .. } => Some(*whole_bytes),
        _ => None,
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [Some(listing().len()), None]);
}

#[tokio::test]
async fn a_file_holds_it_once_for_later_processes_and_for_forks() {
    let folder = project([]);
    let path = folder.path().join("session.jsonl");
    look_up_after(async |builder| on_file(builder, &path).await).await;
    assert_eq!(fs::read_to_string(&path).unwrap().matches("build 4400 is").count(), 1);

    let fork = MemoryJournal::default();
    Recording::open(&path).unwrap().fork(Some(1), "fork", fork.clone()).await.unwrap();
    let model = ScriptedModel::new().reply(find_build()).say("Found.");
    started(with_builds(&model).journal(fork)).await.prompt("Find.").await.unwrap();
    assert_found(&model);
}

/// A store that implements only what it must.
struct WithoutReader(MemoryJournal);

#[async_trait]
impl Journal for WithoutReader {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        self.0.load().await
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.0.append(record).await
    }
}

#[tokio::test]
async fn a_store_with_no_reader_serves_it_after_a_resume() {
    let journal = MemoryJournal::default();
    look_up_after(async |builder| started(builder.journal(WithoutReader(journal.clone()))).await)
        .await;
}

#[tokio::test]
async fn an_agent_inside_a_call_reads_its_own_results_and_its_caller_cannot() {
    let inner = ScriptedModel::new().reply(list()).reply(find_build()).say("Found.");
    let helper = with_builds(&inner).into_tool("helper", "Helps.").unwrap();
    let outer = ScriptedModel::new()
        .call("helper", json!({ "task": "Go." }))
        .reply(find_build())
        .say("Done.");
    let session = started(agent(&outer).tool(helper).journal(MemoryJournal::default())).await;
    session.prompt("Go.").await.unwrap();
    assert_found(&inner);
    assert!(last_results(&outer)[0].starts_with("No long result has that call_id."));
}

#[tokio::test]
async fn a_result_that_the_user_withholds_cannot_be_read() {
    let model = ScriptedModel::new().reply(list()).reply(find_build()).say("Done.");
    let result = |output: &ToolOutput| {
        if output.is_error { Ruling::Allow } else { Ruling::Ask("It may be private.".to_owned()) }
    };
    let hold = Rules { result, ..ALLOW };
    let session = pausing(with_builds(&model).hook(hold), &MemoryJournal::default()).await;
    paused(session.prompt("Go.")).await;
    session.continue_turn(Continuation::new().deny("long", "No.")).await.unwrap();
    assert!(last_results(&model)[0].starts_with("No long result has that call_id."));
}

#[tokio::test]
async fn the_note_names_the_tool_only_if_the_turn_offers_it() {
    let model = ScriptedModel::new().reply(list()).say("Done.");
    let prompt = Prompt::new("Go.").only_tools(["builds"]);
    started(with_builds(&model)).await.prompt(prompt).await.unwrap();
    let result = &last_results(&model)[0];
    assert!(result.contains("bytes cut") && !result.contains("read_result"));

    let bare = ScriptedModel::new().say("Hello.");
    started(agent(&bare)).await.prompt("Hello.").await.unwrap();
    assert!(bare.requests()[0].tools.is_empty());
}

#[tokio::test]
async fn the_model_and_the_user_are_told_when_a_result_is_past_the_limit() {
    let model = ScriptedModel::new().reply(list()).say("Done.");
    let endless = saying("builds", "x".repeat(MAX_RESULT_BYTES + 1));
    let (events, _) = follow(started(agent(&model).tool(endless)).await.prompt("Go.")).await;
    assert!(last_results(&model)[0].contains("Only the first and last 10 MiB were kept."));
    assert_eq!(
        warnings(&events),
        ["a result of `builds` is past the limit of 20 MiB, so its middle is lost"]
    );
}

#[tokio::test]
async fn a_version_5_journal_with_a_long_result_opens_and_can_be_read() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/journal-v5-long-result.jsonl");
    let recording = Recording::open(fixture).unwrap();
    assert_eq!(recording.verify().unwrap(), 2);

    let model = ScriptedModel::new().reply(read(json!({ "pattern": "^build 100 " }))).say("Found.");
    let journal = journal_of(recording.records()).await;
    started(with_builds(&model).journal(journal)).await.prompt("Find.").await.unwrap();
    assert!(last_results(&model)[0].contains(": build 100 is ok-200\n"));
}
