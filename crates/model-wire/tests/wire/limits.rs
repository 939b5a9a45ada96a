use model_wire::Wire;
use serde_json::json;
use turn_core::ModelErrorKind::{Malformed, Unavailable};

use crate::{
    events::{call, item, sse, text, text_delta},
    server::{Answer, End, WIRES, exchange},
};

/// Sends `start` and then `more` without end.
async fn check(wire: Wire, start: &str, more: String, expected: &str) {
    let outcome = exchange(wire, Answer::stream(start).end(End::Repeat(more.into()))).await;
    assert_eq!((outcome.kind(), outcome.message()), (Some(Malformed), expected), "{wire}");
}

fn filler() -> String {
    "x".repeat(1 << 16)
}

#[tokio::test]
async fn an_endless_line_or_event_is_refused() {
    let expected = "sent an event of more than 16 MiB";
    check(Wire::Chat, "data: ", filler(), expected).await;
    check(Wire::Chat, "", format!("data: {}\n", filler()), expected).await;
}

#[tokio::test]
async fn an_endless_reply_is_refused() {
    for wire in WIRES {
        let more = sse(&[text_delta(wire, &filler())]);
        check(wire, &text(wire, &[]), more, "sent a reply of more than 16 MiB").await;
        check(wire, "", call(wire, "", "{}"), "sent a reply of more than 4096 parts").await;
    }
}

#[tokio::test]
async fn an_item_that_the_final_response_repeats_counts_once() {
    let text = "x".repeat(9 << 20);
    let message = json!({ "type": "message", "content": [{ "text": text }] });
    let call = json!({ "type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}" });
    let end = json!({ "type": "response.completed", "response": { "output": [message, call] } });
    let outcome = exchange(Wire::Responses, Answer::stream(sse(&[item(message), end]))).await;
    let reply = outcome.result.unwrap();
    assert_eq!((reply.to_text().len(), reply.calls().count()), (text.len(), 1));
}

#[tokio::test]
async fn an_endless_stream_of_ignored_events_is_refused() {
    let more = format!("event: response.in_progress\ndata: {}\n\n", filler());
    check(Wire::Responses, "", more, "sent a stream of more than 256 MiB").await;
}

#[tokio::test]
async fn an_endless_error_gives_a_short_message() {
    let answer = Answer::new(500, "").end(End::Repeat("é ".repeat(999).into()));
    let error = exchange(Wire::Chat, answer).await.result.unwrap_err();
    assert_eq!(error.kind, Unavailable);
    assert!((590..=600).contains(&error.message.len()), "{error}");
}
