//! What a client is sent when a reply is taken back, and when an agent runs inside a call.

use std::sync::Arc;

use insta::assert_snapshot;
use serde_json::json;
use tempfile::TempDir;
use turnstep::{
    Hook, ModelError, ModelErrorKind, Reply, Ruling, Session, Tool, ToolOutput, Turn, async_trait,
    testing::ScriptedModel,
};
use turnstep_ui::AiSdk;

use crate::support::*;

async fn stream_for(client: AiSdk, model: ScriptedModel) -> String {
    Server::start(client, Arc::new(TempDir::new().unwrap()), agent(&model))
        .post(say("m", "Hi"))
        .await
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_repeats_itself_sends_only_what_is_new() {
    let model = || ScriptedModel::new().cut("Größe ").cut("Grö").say("Größe L.");
    let stream = stream_for(AiSdk::V7, model()).await;
    assert_eq!(stream, stream_for(AiSdk::V6, model()).await);
    assert_snapshot!(stream, @"
    start running
    start-step
    text-start
    text-delta Größe
    text-delta L.
    text-end
    message-metadata complete
    finish
    ");
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_differs_takes_back_its_own_text_and_keeps_what_came_before() {
    let model = || ScriptedModel::new().truncate("One, ").cut("twö").say("twä.");
    assert_snapshot!(stream_for(AiSdk::V7, model()).await, @"
    start running
    start-step
    text-start
    text-delta One,
    text-delta twö
    reset-step
    text-start
    text-delta One,
    text-delta twä.
    text-end
    message-metadata complete
    finish
    ");
    assert_snapshot!(stream_for(AiSdk::V6, model()).await, @r#"
    start running
    start-step
    text-start
    text-delta One,
    text-delta twö
    text-end {"turnstep":{"withdrawn":true}}
    start-step
    text-start
    text-delta One,
    text-delta twä.
    text-end
    message-metadata complete
    finish
    "#);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_shorter_leaves_nothing_of_the_first() {
    let model = ScriptedModel::new().cut("Yes, and also").say("Yes");
    assert_snapshot!(stream_for(AiSdk::V7, model).await, @"
    start running
    start-step
    text-start
    text-delta Yes, and also
    reset-step
    text-start
    text-delta Yes
    text-end
    message-metadata complete
    finish
    ");
}

struct Censor;

#[async_trait]
impl Hook for Censor {
    async fn on_answer(&self, answer: &str, _: &Turn) -> Ruling<String> {
        match answer {
            "Rude." => Ruling::Refuse("Be polite.".into()),
            "Risky." => Ruling::Ask("Send this?".into()),
            _ => Ruling::Replace("Kind.".into()),
        }
    }
}

#[tokio::test]
async fn an_answer_that_a_hook_refuses_or_replaces_is_taken_back() {
    let build = agent(&ScriptedModel::new().say("Rude.").say("Curt."));
    let server = Server::new(move || build().hook(Censor));
    assert_snapshot!(server.post(say("m", "Hi")).await, @"
    start running
    start-step
    text-start
    text-delta Rude.
    reset-step
    text-start
    text-delta Curt.
    reset-step
    text-start
    text-delta Kind.
    text-end
    message-metadata complete
    finish
    ");
    let parts = &server.messages().await[1]["parts"];
    assert_eq!((&parts[1]["text"], parts.get(2)), (&json!("Kind."), None));
}

#[tokio::test]
async fn text_cannot_end_an_event() {
    let words = "a\n\ndata: [DONE]\r\n\r\n";
    let server = Server::new(agent(&ScriptedModel::new().say(words)));
    let stream = text_of(server.submit(&say("m", "Hi")).await.unwrap()).await;
    assert_eq!(stream.lines().filter(|line| *line == "data: [DONE]").count(), 1);
    assert!(stream.contains(&json!(words).to_string()));
}

#[tokio::test]
async fn an_inner_agent_shows_its_approvals_and_its_data_and_not_its_words() {
    let inner = ScriptedModel::new().call("pay", json!({})).call("chart", json!({})).say("Ok.");
    let outer = ScriptedModel::new().call("clerk", json!({ "task": "Pay." })).say("Done.");
    let payments = Payments::default();
    let clerk = payments.agent(&inner);
    let server = Server::new(move || {
        let chart = Tool::typed("chart", "Draws.", |(): (), _| async {
            ToolOutput::text("Drawn.").with_ui_data("chart", json!([1]))
        });
        let clerk = clerk().tool(chart).into_tool("clerk", "Does a task.").unwrap();
        Session::builder(outer.clone()).tool(clerk)
    });
    assert_snapshot!(server.post(say("m", "Hi")).await, @"
    start running
    start-step
    tool-input-start call_1
    tool-input-delta call_1
    tool-input-available call_1
    tool-output-error call_1 Waiting for an answer about another call.
    tool-input-start call_1/call_1
    tool-input-delta call_1/call_1
    tool-approval-request call_1/call_1
    message-metadata paused
    finish
    ");
    assert_snapshot!(server.post(answer("call_1/call_1", approval("call_1/call_1"))).await, @"
    start running
    tool-output-available call_1/call_1
    tool-input-available call_1
    data-chart [1]
    tool-output-available call_1 Ok.
    start-step
    text-start
    text-delta Done.
    text-end
    message-metadata complete
    finish
    ");
    assert_eq!(payments.0.lock().len(), 1);
}

#[tokio::test]
async fn an_answer_that_the_user_denies_is_taken_back() {
    let build = agent(&ScriptedModel::new().say("Risky.").say("Safe."));
    let server = Server::new(move || build().hook(Censor));
    server.post(say("m", "Hi")).await;
    let id = server.messages().await[1]["parts"][2]["approval"]["id"].take();
    let no = json!({ "state": "approval-responded", "approval": { "id": id, "approved": false } });
    assert_snapshot!(server.post(answer(id.as_str().unwrap(), no)).await, @"
    start running
    tool-output-denied answer-1
    reset-step
    text-start
    text-delta Safe.
    reset-step
    text-start
    text-delta Kind.
    text-end
    message-metadata complete
    finish
    ");
}

#[tokio::test(start_paused = true)]
async fn a_cut_answer_that_is_written_again_from_its_start_shows_once() {
    let overflow = ModelError::new(ModelErrorKind::ContextOverflow, "too long");
    let cut = || ScriptedModel::new().truncate("Chap");
    for model in [cut().fail(overflow).say("A summary."), cut().reply(Reply::default())] {
        let server = Server::new(agent(&model.say("Chapter one.")));
        let stream = server.post(say("m1", "Write.")).await;
        let pieces = stream.lines().filter_map(|line| line.strip_prefix("text-delta "));
        assert_eq!(pieces.collect::<String>(), "Chapter one.");
        assert_eq!(server.messages().await[1]["parts"][1]["text"], "Chapter one.");
    }
}
