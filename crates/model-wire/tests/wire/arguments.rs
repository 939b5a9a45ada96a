//! A call's arguments are passed on while they arrive, on every wire.

use model_wire::Wire;
use serde_json::{Value, json};
use turn_core::Delta;

use crate::{
    events::{block, block_delta, chunk, item, sse, stop},
    server::{Answer, KEY, Outcome, WIRES, exchange},
};

/// A reply with the calls `a` and `b`, whose pieces take turns.
fn two_calls(wire: Wire, pieces: [&[&str]; 2]) -> String {
    let (ids, mut events) = (["a", "b"], Vec::new());
    for (index, id) in ids.into_iter().enumerate() {
        events.push(match wire {
            Wire::Responses => json!({
                "type": "response.output_item.added", "output_index": index + 3,
                "item": { "type": "function_call", "call_id": id, "name": "f" },
            }),
            Wire::Chat => {
                chunk(json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": "f" } }] }))
            }
            _ => block(index + 3, json!({ "type": "tool_use", "id": id, "name": "f", "input": {} })),
        });
    }
    for round in 0..pieces[0].len().max(pieces[1].len()) {
        for (index, piece) in (0..2).filter_map(|index| Some((index, pieces[index].get(round)?))) {
            events.push(match wire {
                Wire::Responses => json!({
                    "type": "response.function_call_arguments.delta",
                    "output_index": index + 3, "delta": piece,
                }),
                Wire::Chat => chunk(
                    json!({ "tool_calls": [{ "index": index, "function": { "arguments": piece } }] }),
                ),
                _ => block_delta(index + 3, json!({ "type": "input_json_delta", "partial_json": piece })),
            });
        }
    }
    if wire == Wire::Responses {
        events.extend(ids.into_iter().zip(pieces).map(|(id, pieces)| {
            item(json!({ "type": "function_call", "call_id": id, "name": "f", "arguments": pieces.concat() }))
        }));
    }
    sse(&events) + &stop(wire)
}

fn pieces(outcome: &Outcome) -> Vec<(usize, &str, &str)> {
    let pieces = outcome.call_deltas.iter().map(|delta| match delta {
        Delta::CallArguments { index, id, text, .. } => (*index, &**id, &**text),
        other => panic!("{other:?}"),
    });
    pieces.collect()
}

fn joined(outcome: &Outcome) -> String {
    pieces(outcome).into_iter().map(|(_, _, text)| text).collect()
}

#[tokio::test]
async fn each_piece_names_its_call() {
    for wire in WIRES {
        let stream = two_calls(wire, [&[r#"{"x":"#, "1}"], &[r#"{"y""#, ":2}"]]);
        let outcome = exchange(wire, Answer::stream(stream)).await;
        let expected = [(0, "a", r#"{"x":"#), (1, "b", r#"{"y""#), (0, "a", "1}"), (1, "b", ":2}")];
        assert_eq!(pieces(&outcome), expected, "{wire}");
    }
}

#[tokio::test]
async fn a_key_is_masked_across_pieces_and_escapes_but_the_call_keeps_it() {
    let escaped = KEY.replace('/', r"\/");
    for wire in WIRES {
        for split in 1..escaped.len() {
            let (start, end) = escaped.split_at(split);
            let stream = two_calls(wire, [&[r#"{"k":""#, start, end, r#""}"#], &[]]);
            let outcome = exchange(wire, Answer::stream(stream)).await;
            assert_eq!(joined(&outcome), r#"{"k":"[redacted]"}"#, "{wire} {split}");
            assert!(outcome.result.unwrap().calls().next().unwrap().arguments.contains(&escaped));
        }
    }
}

#[tokio::test]
async fn raw_text_is_shown_as_the_json_that_the_call_has() {
    let delta = |piece| json!({ "type": "response.custom_tool_call_input.delta", "delta": piece });
    let call =
        json!({ "type": "custom_tool_call", "call_id": "a", "name": "f", "input": "say \"hi\"\n" });
    let added = json!({ "type": "response.output_item.added", "item": call });
    let stream =
        sse(&[added, delta("say \""), delta("hi\"\n"), item(call)]) + &stop(Wire::Responses);
    let outcome = exchange(Wire::Responses, Answer::stream(stream)).await;
    let shown: Value = serde_json::from_str(&joined(&outcome)).unwrap();
    assert_eq!(shown.to_string(), outcome.result.unwrap().calls().next().unwrap().arguments);
}
