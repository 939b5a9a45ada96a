//! Turns a run into an offline test: record it once, and then replay it against the present code.
#![allow(clippy::print_stdout)]

use std::error::Error;

use futures::StreamExt;
use model_wire::ScriptedModel;
use serde_json::json;
use tool_router::Tool;
use turn_loop::{
    Event, Session, SessionBuilder,
    journal::{FileJournal, Recording},
};

/// The code under test. In a replay its model only encodes, so a real one needs no key.
fn agent(model: ScriptedModel, system: &str) -> SessionBuilder {
    let roll = Tool::typed("roll", "Rolls a die.", |(): (), _| async { "4" });
    Session::builder(model).system(system).tool(roll)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("roll.jsonl");

    // Once, with the model. Commit the file that this writes.
    let model = ScriptedModel::new().call("roll", json!({})).say("It is a 4.");
    let session = agent(model, "Be brief.").journal(FileJournal::open(&path)?).build().await?;
    session.prompt("Roll.").await?;

    // In a test, from then on. Nothing is sent, and no tool runs.
    let replay =
        |system| Recording::open(&path).map(|it| agent(ScriptedModel::new(), system).replay(it));
    let events: Vec<Event> = replay("Be brief.")?.build().await?.prompt("Roll.").collect().await;
    let calls = events.iter().filter(|event| matches!(event, Event::CallFinished { .. }));
    insta::assert_compact_json_snapshot!(calls.collect::<Vec<_>>(), @r#"[{"type": "call_finished", "id": "call_1", "name": "roll", "output": "4", "is_error": false}]"#);

    // After a change to what the model would see.
    if let Err(difference) = replay("Be playful.")?.build().await?.prompt("Roll.").await {
        println!("{difference}");
    }
    Ok(())
}
