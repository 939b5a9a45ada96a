//! What a prompt may hold, and what else comes on stdin.

use base64::{Engine, prelude::BASE64_STANDARD};
use insta::assert_snapshot;
use serde_json::json;

use crate::support::{Bench, PNG, say, text};

#[tokio::test]
async fn links_files_and_images_reach_the_model() {
    let bench = Bench::new([say("I see.")]).await;
    let mut editor = bench.session(json!([])).await;
    let pdf = BASE64_STANDARD.encode("%PDF-1.4\n%%EOF\n");
    let blocks = json!([
        text("Compare "),
        { "type": "resource_link", "name": "a b.rs", "uri": "file:///app/a%20b.rs" },
        { "type": "resource_link", "name": "docs", "uri": "docs://localhost/page" },
        { "type": "resource", "resource": { "uri": "file:///app/c.rs#L2:3", "text": "unsaved\n" } },
        text(" with "),
        { "type": "image", "mimeType": "image/png", "data": PNG },
        { "type": "resource", "resource": { "uri": "file:///app/plan.pdf", "blob": pdf } },
    ]);
    editor.prompt_with(blocks).await;
    let request = bench.model.last_request();
    for part in [PNG, &pdf, "[a b.rs](/app/a b.rs)", "unsaved"] {
        assert!(request.contains(part), "{part} is not in {request}");
    }

    editor.transcript();
    editor.reopen("session/load", &editor.session.clone()).await;
    assert_snapshot!(editor.transcript());
}

#[tokio::test]
async fn a_prompt_that_cannot_be_used_is_refused_with_the_reason() {
    let bench = Bench::new([]).await;
    let mut editor = bench.session(json!([])).await;
    for block in [
        text(" \n"),
        json!({ "type": "audio", "mimeType": "audio/wav", "data": "" }),
        json!({ "type": "image", "mimeType": "image/png", "data": "?" }),
        json!({ "type": "resource", "resource": { "uri": "file:///a.zip", "blob": "UEs=" } }),
    ] {
        editor.prompt_with(json!([block])).await;
    }
    assert_snapshot!(editor.transcript());
    assert!(bench.model.requests().is_empty());
}

#[tokio::test]
async fn no_bad_line_ends_the_connection() {
    let bench = Bench::new([say("Hello.")]).await;
    let mut editor = bench.session(json!([])).await;
    let too_long = format!(r#"{{"id":"big","method":"m","params":"{}"}}"#, "x".repeat(65 << 20));
    editor.write_line(too_long.as_bytes()).await;
    assert_eq!(editor.until("error").await["id"], "big");
    editor.write_line(b"\r\n\xff{").await;
    editor.request("session/paint", json!({ "sessionId": editor.session })).await;
    editor.request("session/delete", json!({ "sessionId": editor.session })).await;
    editor.request("session/prompt", json!({ "sessionId": "other", "prompt": [] })).await;
    editor.prompt("Hi.").await;
    assert_snapshot!(editor.transcript());
}
