//! What the editor shows of a turn, and why the turn stops.

use axum::http::StatusCode;
use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Bench, Editor, KEY, NO_SANDBOX, Reply, call, is_alive, say};

#[tokio::test]
async fn thinking_text_calls_and_diffs_are_streamed() {
    let deltas = [("reasoning_content", "Hm."), ("content", "It is "), ("content", "done.")];
    let bench = Bench::new([
        call("read_file", json!({ "path": "a.txt" })),
        call("edit_file", json!({ "path": "a.txt", "old_string": "six", "new_string": "6" })),
        call("edit_file", json!({ "path": "b.txt", "old_string": "", "new_string": "new" })),
        call("edit_file", json!({ "path": "empty", "old_string": "", "new_string": "" })),
        call("read_file", json!({ "path": "missing" })),
        Reply::Whole(deltas.map(|(key, text)| json!({ key: text })).into(), "stop"),
    ])
    .await;
    bench.write("project/a.txt", "one\ntwo\nthree\nfour\nfive\nsix\n");
    let mut editor = bench.session(json!([])).await;
    editor.prompt("Use digits.\nEverywhere.").await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_marked_as_withdrawn() {
    let bench = Bench::new([Reply::Cut("It is fi"), say("It is four.")]).await;
    let mut editor = bench.session(json!([])).await;
    editor.prompt("Add them.").await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
async fn cancelling_ends_a_command_and_the_prompts_behind_it_but_not_the_session() {
    let command = json!({ "command": "echo pid=$$; exec sleep 600" });
    let bench = Bench::new([call("shell", command), say("Still here.")]).await;
    bench.configure(NO_SANDBOX);
    let mut editor = bench.session(json!([])).await;
    let (running, waiting) = (editor.begin("Sleep.").await, editor.begin("Never mind.").await);
    assert_eq!(editor.until("exec sleep").await["params"]["update"]["kind"], "execute");
    let progress = editor.until("pid=").await;
    assert!(is_alive(&progress));

    editor.cancel().await;
    let later = editor.begin("Are you there?").await;
    assert_eq!(editor.until("status").await["params"]["update"]["status"], "failed");
    for (id, reason) in [(running, "cancelled"), (waiting, "cancelled"), (later, "end_turn")] {
        assert_eq!(editor.stop_reason(id).await, reason);
    }
    assert!(!is_alive(&progress));
    assert!(
        !bench.read(&format!("home/sessions/{}.jsonl", editor.session)).contains("Never mind.")
    );
}

#[tokio::test]
async fn withdrawing_the_request_cancels_too() {
    let bench = Bench::new([Reply::Hang("Well")]).await;
    let mut editor = bench.session(json!([])).await;
    let id = editor.begin("Think.").await;
    editor.until("Well").await;
    editor.write(json!({ "method": "$/cancel_request", "params": { "requestId": id } })).await;
    editor.stop_reason(id).await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
async fn each_limit_has_its_stop_reason() {
    let ending =
        |reason| (0..9).map(|_| Reply::Whole(vec![json!({ "content": "So" })], reason)).collect();
    let reading = (0..9).map(|n| call("read_file", json!({ "path": n.to_string() }))).collect();
    let cases: [(Vec<_>, _, _); 3] = [
        (reading, "max_turn_requests", "raise `--max-steps`"),
        (ending("length"), "max_tokens", "raise `model_max_output_tokens`"),
        (ending("content_filter"), "refusal", "will not see it again"),
    ];
    for (replies, reason, words) in cases {
        let bench = Bench::new(replies).await;
        let mut editor = Editor::start(&bench, &["--max-steps=6"], json!({})).await;
        editor.open(json!([])).await;
        assert_eq!(editor.prompt("Go.").await, reason);
        assert!(editor.transcript().contains(words), "{words}");
    }
}

#[tokio::test]
async fn a_failure_is_an_error_with_a_hint_and_the_session_goes_on() {
    let refusal = Reply::Fail(StatusCode::UNAUTHORIZED, format!("{KEY} is no key"));
    let bench = Bench::new([refusal, say("Hello.")]).await;
    let mut editor = bench.session(json!([])).await;
    editor.prompt("Hi.").await;
    editor.prompt("Hi again.").await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
async fn commands_compact_the_history_and_change_the_model() {
    let bench = Bench::new([say("Hello."), say("They met."), say("A folder.")]).await;
    bench.configure("model_context_window = 50000");
    let mut editor = bench.session(json!([])).await;
    for words in ["Hi.", "/compact", "/model", "/model other", "/usr is what?"] {
        editor.prompt(words).await;
    }
    assert_snapshot!(editor.transcript());
    assert_eq!(bench.model.requests()[2]["model"], "other");
    assert!(bench.model.last_request().contains("They met."));
}
