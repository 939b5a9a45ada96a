//! A tool that waits for an answer from outside, written as `runner/question.rs` describes.

use std::error::Error;

use model_wire::ScriptedModel;
use serde_json::json;
use tool_router::Tool;
use turn_core::{CallContext, ToolSpec};

use crate::{
    Continuation, Session, TurnError,
    journal::MemoryJournal,
    record::{Choice, Question},
    runner::RunContext,
};

async fn wait_for_a_signature(call: CallContext) -> Result<String, Box<dyn Error + Send + Sync>> {
    let turn = RunContext::of(&call).ok_or("this tool needs a session")?;
    let question = Question { detail: "Sign the lease.".to_owned(), reason: String::new() };
    let signed = |choice: &Choice| (*choice == Choice::Approve).then(|| "Signed.".to_owned());
    let answer = turn.ask(call.id(), question, signed).await?;
    answer.ok_or_else(|| turn.defer(call.id()).into())
}

#[tokio::test]
async fn a_handler_waits_until_a_later_process_brings_the_answer() {
    let model = ScriptedModel::new().call("sign", json!({})).say("Done.");
    let (journal, spec) = (MemoryJournal::default(), ToolSpec::new("sign", "Signs.", json!({})));
    let new_process = async || {
        let tool = Tool::dynamic(spec.clone(), |_, call| wait_for_a_signature(call));
        Session::builder(model.clone()).tool(tool).journal(journal.clone()).build().await.unwrap()
    };

    let outcome = new_process().await.prompt("Go.").await;
    let Err(TurnError::Paused(open)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(open[0].detail, "Sign the lease.");

    let unanswered = new_process().await.continue_turn(Continuation::new()).await;
    assert!(matches!(unanswered, Err(TurnError::Paused(still_open)) if still_open == open));

    new_process().await.continue_turn(Continuation::new().approve(&open[0].id)).await.unwrap();
    assert_eq!(model.requests()[1].last_results()[0].output.to_text(), "Signed.");
}
