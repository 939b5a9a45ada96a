use std::collections::HashSet;

use model_wire::Wire;
use serde_json::{Value, json};
use turn_core::{Part, Reply, ToolCall, Usage};

use crate::{
    events::{call, chunk, rich, say, sse, stop, text},
    server::{Answer, End, WIRES, exchange},
};

async fn reply(wire: Wire, stream: String) -> Reply {
    exchange(wire, Answer::stream(stream)).await.result.unwrap()
}

#[tokio::test]
async fn every_wire_gives_the_same_reply_and_usage() {
    for wire in WIRES {
        let outcome = exchange(wire, Answer::stream(rich(wire))).await;
        let reply = outcome.result.unwrap();
        assert_eq!((&*outcome.reasoning, &*outcome.text), ("Hmm…", "Voilà 🦀s"), "{wire}");
        assert!(matches!(&reply.parts[0], Part::Reasoning { text, .. } if text == "Hmm…"));
        assert_eq!(reply.to_text(), outcome.text);
        assert_eq!(Vec::from_iter(reply.calls()), [&ToolCall::new("c1", "f", r#"{"a":1}"#)]);
        let counted = Usage {
            input_tokens: 100,
            cached_tokens: 60,
            cache_write_tokens: 30,
            output_tokens: 7,
            ..Usage::default()
        };
        assert_eq!((reply.usage, outcome.usage), (counted, counted), "{wire}");
    }
}

#[tokio::test]
async fn framing_may_vary() {
    for wire in WIRES {
        let plain = say(wire, &["Hello"]);
        let unnamed = plain.split_inclusive('\n').filter(|line| !line.starts_with("event:"));
        let answers = [
            Answer::stream(plain.replace('\n', "\r\n")),
            Answer::stream(plain.replace("data: ", "data:")),
            Answer::stream(format!("\u{feff}: hello\n\ndata:\n\n{plain}")),
            Answer::stream(plain.trim_end()),
            Answer::stream(unnamed.collect::<String>()),
            Answer::new(200, &plain).header("content-type", "application/json"),
        ];
        for (case, answer) in answers.into_iter().enumerate() {
            let result = exchange(wire, answer).await.result;
            assert_eq!(result, Ok(Reply::text("Hello")), "{wire} {case}");
        }
    }
}

#[tokio::test]
async fn blank_and_repeated_ids_become_unique_across_replies() {
    for wire in WIRES {
        let stream = ["", "x", "x"].map(|id| call(wire, id, "{}")).concat() + &stop(wire);
        let replies = [reply(wire, stream.clone()).await, reply(wire, stream).await];
        let ids: HashSet<_> = replies.iter().flat_map(Reply::calls).map(|call| &*call.id).collect();
        assert!(ids.len() == 5 && ids.contains("x") && !ids.contains(""), "{wire} {ids:?}");
    }
}

#[tokio::test]
async fn chat_joins_the_fragments_of_compatible_servers() {
    /// Each fragment is an index, an id, a name and arguments.
    async fn check(fragments: Value, expected: &str) {
        let chunks = fragments.as_array().unwrap().iter().map(|it| {
            let function = json!({ "name": it[2], "arguments": it[3] });
            chunk(json!({ "tool_calls": [{ "index": it[0], "id": it[1], "function": function }] }))
        });
        let reply = reply(Wire::Chat, sse(&Vec::from_iter(chunks)) + &stop(Wire::Chat)).await;
        let calls = reply.calls().map(|call| format!("{}({})", call.name, call.arguments));
        assert_eq!(Vec::from_iter(calls).join(" "), expected, "{fragments}");
    }
    let (both, twice, no) = ("f({}) g({})", "f({}) f({})", Value::Null);

    // Interleaved, by index and by id.
    check(
        json!([[0, "a", "f", "{"], [1, "b", "g", "{"], [0, no, no, "}"], [1, "", "", "}"]]),
        both,
    )
    .await;
    check(json!([[no, "a", "f", "{"], [no, "b", "g", "{}"], [no, "a", no, "}"]]), both).await;
    // No index, or always index 0.
    check(json!([[no, "a", "f", "{"], [no, no, no, "}"], [no, "b", "g", "{}"]]), both).await;
    check(json!([[0, "a", "f", "{}"], [0, "b", "f", ""], [0, no, no, "{}"]]), twice).await;
    check(json!([[0, "a", "f", ""], [0, "b", "f", ""]]), "f() f()").await;
    // No id either.
    check(json!([[0, "", "f", "{}"], [0, "", "f", ""], [0, "", no, "{}"]]), twice).await;
    check(json!([[no, no, "f", ""], [no, no, "g", ""]]), "f() g()").await;
    // The name again, or a new id, in each fragment.
    check(json!([[0, "a", "f", "{"], [0, "a", "f", "}"], [0, "a", "f", ""]]), "f({})").await;
    check(json!([[0, "a", "f", "{"], [0, "b", no, "}"]]), "f({})").await;
    // A name in pieces, arguments as an object, and a fragment with nothing in it.
    check(
        json!([[0, "a", "ge", no], [0, no, "t", { "a": 1 }], [1, no, no, no]]),
        r#"get({"a":1})"#,
    )
    .await;
}

#[tokio::test]
async fn chat_needs_only_one_of_its_two_endings() {
    let said = text(Wire::Chat, &["Hello"]);
    let finished = said.clone() + &sse(&[json!({ "choices": [{ "finish_reason": "stop" }] })]);
    for answer in [
        Answer::stream(said + "data: [DONE]\n\n"),
        Answer::stream(finished.clone()),
        Answer::stream(finished).end(End::Drop),
    ] {
        assert_eq!(exchange(Wire::Chat, answer).await.result, Ok(Reply::text("Hello")));
    }
}

#[tokio::test]
async fn responses_may_give_its_items_only_at_the_end() {
    let stream = sse(&[json!({ "type": "response.completed", "response": { "output": [
        { "type": "message", "content": [{ "type": "output_text", "text": "Hello" }] },
        { "type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}" },
    ] } })]);
    let outcome = exchange(Wire::Responses, Answer::stream(stream)).await;
    assert_eq!(outcome.text, "Hello");
    let parts = [Part::text("Hello"), Part::call(ToolCall::new("c1", "f", "{}"))];
    assert_eq!(outcome.result.unwrap().parts, parts);
}

#[tokio::test]
async fn a_reply_that_fails_still_says_what_was_counted() {
    let begun = rich(Wire::Messages).split_inclusive("\n\n").take(2).collect::<String>();
    let usage = json!({ "input_tokens": 100, "output_tokens": 1 });
    let failed = json!({ "type": "response.failed", "response": { "usage": usage, "error": { "code": "server_error" } } });
    for (wire, stream) in [(Wire::Messages, begun), (Wire::Responses, sse(&[failed]))] {
        let outcome = exchange(wire, Answer::stream(stream)).await;
        assert_eq!(
            [outcome.usage, outcome.result.unwrap_err().usage].map(|it| it.tokens()),
            [101; 2],
            "{wire}"
        );
    }
}
