//! Streams as each wire writes them.

use model_wire::Wire;
use serde_json::{Value, json};

pub(crate) fn sse(events: &[Value]) -> String {
    let frame = |event: &Value| match (event.as_str(), event["type"].as_str()) {
        (Some(data), _) => format!("data: {data}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

/// A whole reply that says `pieces`.
pub(crate) fn say(wire: Wire, pieces: &[&str]) -> String {
    text(wire, pieces) + &stop(wire)
}

/// The start of a reply that says `pieces`.
pub(crate) fn text(wire: Wire, pieces: &[&str]) -> String {
    let start = (wire == Wire::Messages).then(|| block(0, json!({ "type": "text", "text": "" })));
    let deltas = pieces.iter().map(|piece| text_delta(wire, piece));
    sse(&start.into_iter().chain(deltas).collect::<Vec<_>>())
}

pub(crate) fn text_delta(wire: Wire, piece: &str) -> Value {
    match wire {
        Wire::Responses => json!({ "type": "response.output_text.delta", "delta": piece }),
        Wire::Chat => chunk(json!({ "content": piece })),
        _ => block_delta(0, json!({ "type": "text_delta", "text": piece })),
    }
}

pub(crate) fn call(wire: Wire, id: &str, arguments: &str) -> String {
    match wire {
        Wire::Responses => sse(&[item(
            json!({ "type": "function_call", "call_id": id, "name": "f", "arguments": arguments }),
        )]),
        Wire::Chat => sse(&[chunk(
            json!({ "tool_calls": [{ "id": id, "function": { "name": "f", "arguments": arguments } }] }),
        )]),
        _ => sse(&[
            block(1, json!({ "type": "tool_use", "id": id, "name": "f", "input": {} })),
            block_delta(1, json!({ "type": "input_json_delta", "partial_json": arguments })),
        ]),
    }
}

pub(crate) fn stop(wire: Wire) -> String {
    match wire {
        Wire::Responses => sse(&[json!({ "type": "response.completed", "response": {} })]),
        _ => stop_for(wire, "stop"),
    }
}

pub(crate) fn stop_for(wire: Wire, reason: &str) -> String {
    match wire {
        Wire::Responses => sse(&[json!({
            "type": "response.incomplete",
            "response": { "status": "incomplete", "incomplete_details": { "reason": reason } },
        })]),
        Wire::Chat => sse(&[json!({ "choices": [{ "finish_reason": reason }] }), json!("[DONE]")]),
        _ => sse(&[
            json!({ "type": "message_delta", "delta": { "stop_reason": reason } }),
            json!({ "type": "message_stop" }),
        ]),
    }
}

/// A reply with reasoning, text, a call, usage and all that the provider wants back.
pub(crate) fn rich(wire: Wire) -> String {
    match wire {
        Wire::Responses => sse(&[
            json!({ "type": "response.created", "response": { "error": null } }),
            json!({ "type": "response.reasoning_summary_text.delta", "delta": "Hmm…" }),
            item(json!({
                "type": "reasoning", "id": "rs_1", "encrypted_content": "SEALED",
                "summary": [{ "type": "summary_text", "text": "Hmm…" }],
            })),
            item(json!({ "type": "reasoning", "id": "rs_only_an_id", "summary": [] })),
            json!({ "type": "some.new_event", "delta": { "unknown": true } }),
            text_delta(wire, "Voilà "),
            text_delta(wire, "🦀s"),
            item(json!({
                "type": "message", "phase": "commentary",
                "content": [{ "type": "output_text", "text": "Voilà 🦀s" }],
            })),
            item(json!({
                "type": "function_call", "call_id": "c1", "name": "f", "arguments": "{\"a\":1}",
            })),
            json!({ "type": "response.completed", "response": {
                "status": "completed", "error": null, "incomplete_details": null, "output": [],
                "usage": {
                    "input_tokens": 100, "output_tokens": 7,
                    "input_tokens_details": { "cached_tokens": 60, "cache_write_tokens": 30 },
                },
            } }),
        ]),
        Wire::Chat => sse(&[
            json!({ "choices": [], "error": null, "usage": null }),
            chunk(json!({ "reasoning_content": "Hmm…", "reasoning": "Hmm…", "content": null })),
            text_delta(wire, "Voilà "),
            text_delta(wire, "🦀s"),
            chunk(json!({ "tool_calls": [{
                "index": 0, "id": "c1", "function": { "name": "f", "arguments": "{\"a\"" },
                "extra_content": { "google": { "thought_signature": "SEALED" } },
            }] })),
            chunk(json!({ "tool_calls": [{ "index": 0, "function": { "arguments": ":1}" } }] })),
            json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": "tool_calls" }] }),
            json!({ "choices": [], "usage": {
                "prompt_tokens": 100, "completion_tokens": 7,
                "prompt_tokens_details": { "cached_tokens": 60, "cache_write_tokens": 30 },
            } }),
            json!("[DONE]"),
        ]),
        _ => sse(&[
            json!({ "type": "message_start", "message": { "usage": {
                "input_tokens": 10, "cache_creation_input_tokens": 30,
                "cache_read_input_tokens": 60, "output_tokens": 1,
            } } }),
            json!({ "type": "ping" }),
            block(0, json!({ "type": "thinking", "thinking": "" })),
            block_delta(0, json!({ "type": "thinking_delta", "thinking": "Hmm…" })),
            block_delta(0, json!({ "type": "signature_delta", "signature": "SEALED" })),
            json!({ "type": "content_block_stop", "index": 0 }),
            block(1, json!({ "type": "redacted_thinking", "data": "HIDDEN" })),
            block(2, json!({ "type": "text", "text": "Voilà " })),
            block_delta(2, json!({ "type": "text_delta", "text": "🦀s" })),
            block(3, json!({ "type": "tool_use", "id": "c1", "name": "f", "input": {} })),
            block_delta(3, json!({ "type": "input_json_delta", "partial_json": "{\"a\"" })),
            block_delta(3, json!({ "type": "input_json_delta", "partial_json": ":1}" })),
            json!({
                "type": "message_delta", "delta": { "stop_reason": "tool_use" },
                "usage": { "output_tokens": 7 },
            }),
            json!({ "type": "message_stop" }),
        ]),
    }
}

pub(crate) fn item(item: Value) -> Value {
    json!({ "type": "response.output_item.done", "item": item })
}

pub(crate) fn chunk(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] })
}

pub(crate) fn block(index: usize, block: Value) -> Value {
    json!({ "type": "content_block_start", "index": index, "content_block": block })
}

pub(crate) fn block_delta(index: usize, delta: Value) -> Value {
    json!({ "type": "content_block_delta", "index": index, "delta": delta })
}
