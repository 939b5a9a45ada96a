//! Calls that wait for the user.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{
    Bench, Editor, KEY, Reply, call, say,
    servers::{TOKEN, bank},
};

fn transfer(to: &str) -> Reply {
    call("mcp__bank__transfer", json!({ "to": to }))
}

async fn choose(editor: &mut Editor, option: &str) -> Value {
    let question = editor.until("session/request_permission").await;
    editor
        .reply(&question, json!({ "outcome": { "outcome": "selected", "optionId": option } }))
        .await;
    question
}

#[tokio::test]
async fn a_call_is_shown_and_then_asked_about() {
    let bench = Bench::new([transfer("Ann"), say("Sent.")]).await;
    let mut editor = bench.session(json!([bank()])).await;
    let id = editor.begin("Pay.").await;
    choose(&mut editor, "once").await;
    editor.stop_reason(id).await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
async fn each_answer_reaches_as_far_as_it_says() {
    let replies = ["Ann", "Bob", "Cy", "Di", "Ed"].map(transfer);
    let bench = Bench::new(replies.into_iter().chain([say("Done.")])).await;
    let mut editor = bench.session(json!([bank()])).await;
    let id = editor.begin("Pay.").await;
    for option in ["refuse", "not on offer", "once", "turn"] {
        choose(&mut editor, option).await;
    }
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    let results = bench.model.last_request();
    let count = |part| results.matches(part).count();
    assert_eq!((count("the user refused it"), count("ran transfer")), (2, 3));
}

#[tokio::test]
async fn an_edit_is_asked_about_with_its_diff() {
    let edit =
        call("edit_file", json!({ "path": "a.txt", "old_string": "", "new_string": "new\n" }));
    let bench = Bench::new([edit, say("Done.")]).await;
    bench.configure("sandbox_mode = 'read-only'");
    let mut editor = bench.session(json!([])).await;
    let id = editor.begin("Write.").await;
    let asked = &choose(&mut editor, "once").await["params"]["toolCall"];
    let diff = "```diff\n--- /dev/null\n+++ a.txt\n@@ -0,0 +1 @@\n+new\n```";
    assert_eq!(asked["content"][0]["content"]["text"], diff);
    editor.stop_reason(id).await;
    assert_eq!(bench.read("project/a.txt"), "new\n");
}

#[tokio::test]
async fn a_question_holds_no_secret() {
    let bench = Bench::new([transfer(&format!("{KEY} and {TOKEN}"))]).await;
    let mut editor = bench.session(json!([bank()])).await;
    editor.begin("Pay.").await;
    let question = editor.until("session/request_permission").await;
    let detail = &question["params"]["toolCall"]["content"][0]["content"]["text"];
    assert_eq!(detail, "```\n{\"to\":\"[redacted] and [redacted]\"}\n```");
}

#[tokio::test]
async fn cancelling_the_turn_or_the_question_ends_both() {
    let bench = Bench::new([transfer("Ann"), transfer("Bob")]).await;
    let mut editor = bench.session(json!([bank()])).await;
    let id = editor.begin("Pay.").await;
    let question = editor.until("session/request_permission").await;
    editor.cancel().await;
    assert_eq!(editor.until("$/cancel_request").await["params"]["requestId"], question["id"]);
    assert_eq!(editor.stop_reason(id).await, "cancelled");

    let id = editor.begin("Pay.").await;
    let question = editor.until("session/request_permission").await;
    editor.reply(&question, json!({ "outcome": { "outcome": "cancelled" } })).await;
    assert_eq!(editor.stop_reason(id).await, "cancelled");
    assert_eq!(bench.model.requests().len(), 2);
}

#[tokio::test]
async fn an_editor_that_cannot_ask_allows_nothing() {
    let bench = Bench::new([transfer("Ann"), say("I cannot.")]).await;
    let mut editor = bench.session(json!([bank()])).await;
    let id = editor.begin("Pay.").await;
    let question = editor.until("session/request_permission").await;
    editor
        .write(json!({ "id": question["id"], "error": { "code": -32601, "message": "no" } }))
        .await;
    assert_eq!(editor.stop_reason(id).await, "end_turn");
    assert!(bench.model.last("tool").to_string().contains("nobody can be asked"));
}

#[tokio::test]
#[ignore = "needs a kernel with the sandbox"]
async fn an_answer_for_the_session_outlasts_the_turn() {
    let touch = |name| {
        let command = format!("touch ../other/{name}");
        [call("shell", json!({ "command": command, "writable": ["../other"] })), say("Done.")]
    };
    let bench = Bench::new(["a", "b"].into_iter().flat_map(touch)).await;
    bench.write("other/file", "");
    let mut editor = bench.session(json!([])).await;
    let id = editor.begin("Touch one.").await;
    choose(&mut editor, "session").await;
    editor.stop_reason(id).await;
    editor.prompt("And another.").await;
    assert!(bench.path("other/b").exists());
}
