//! What providers add to a wire, and want back.

use model_wire::{Provider, Wire};
use serde_json::{Value, json};
use turn_core::{Head, Item, Part, Reply, Request, ToolCall};

use crate::{
    events::{call, chunk, item, sse, stop, stop_for},
    server::{Answer, exchange},
};

fn request(provider: Provider, model: &str, reply: Reply) -> Value {
    let items = [Item::User("Hi".into()), Item::Reply(reply)];
    let request = Request::encode(&provider.model(model).unwrap(), Head::default(), &items);
    serde_json::from_slice(&request.to_vec()).unwrap()
}

/// The message in which a reply with these deltas and a call goes back.
async fn sent_back(deltas: &[Value]) -> Value {
    let wire = Wire::Chat;
    let stream = sse(&Vec::from_iter(deltas.iter().cloned().map(chunk)))
        + &call(wire, "c1", "null")
        + &stop(wire);
    let reply = exchange(wire, Answer::stream(stream)).await.result.unwrap();
    request(Provider::new(wire, "http://127.0.0.1:1"), "m", reply)["messages"][1].take()
}

#[tokio::test]
async fn openrouters_blocks_go_back_whole_and_in_order() {
    let detail = |detail: Value| json!({ "reasoning_details": [detail] });
    let text = |text: &str| json!({ "reasoning": text, "reasoning_details": [{ "type": "reasoning.text", "index": 0, "text": text }] });
    let sealed = |data: &str| json!({ "type": "reasoning.encrypted", "index": 0, "data": data });
    let signature = detail(json!({ "type": "reasoning.text", "index": 0, "signature": "SIGNED" }));
    let message = sent_back(&[
        text("H"),
        text("m"),
        signature,
        text("So"),
        detail(sealed("A")),
        detail(sealed("B")),
    ])
    .await;
    let blocks = json!([
        { "type": "reasoning.text", "index": 0, "text": "Hm", "signature": "SIGNED" },
        { "type": "reasoning.text", "index": 0, "text": "So" },
        sealed("A"),
        sealed("B"),
    ]);
    assert_eq!((&message["reasoning_details"], &message["reasoning"]), (&blocks, &json!("HmSo")));
}

#[tokio::test]
async fn reasoning_content_goes_back_even_if_it_is_empty() {
    for empty in [json!(""), json!(null)] {
        assert_eq!(
            sent_back(&[json!({ "reasoning_content": empty })]).await["reasoning_content"],
            ""
        );
    }
    let plain = sent_back(&[]).await;
    assert_eq!(
        (plain.get("reasoning_content"), &plain["tool_calls"][0]["function"]["arguments"]),
        (None, &json!("{}"))
    );

    let of_another_model = [Part::call(ToolCall::new("1", "f", "{}"))].into_iter().collect();
    let body =
        request(Provider::new(Wire::Chat, "https://api.deepseek.com"), "m", of_another_model);
    assert_eq!(body["messages"][1]["reasoning_content"], "");
}

#[tokio::test]
async fn content_may_be_a_list() {
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "Hm" }] });
    let deltas = [json!([thinking]), json!([{ "type": "text", "text": "Hel" }]), json!("lo")];
    let stream =
        sse(&deltas.map(|content| chunk(json!({ "content": content })))) + &stop(Wire::Chat);
    let outcome = exchange(Wire::Chat, Answer::stream(stream)).await;
    assert_eq!((&*outcome.reasoning, &*outcome.result.unwrap().to_text()), ("Hm", "Hello"));
}

#[tokio::test]
async fn encrypted_reasoning_may_come_only_with_the_whole_response() {
    let unsigned = json!({ "type": "reasoning", "id": "rs_1", "summary": [] });
    let signed =
        json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED" });
    let call = json!({ "type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}" });
    let completed =
        json!({ "type": "response.completed", "response": { "output": [signed, call] } });
    let stream = sse(&[item(unsigned), item(call.clone()), completed]);
    let reply = exchange(Wire::Responses, Answer::stream(stream)).await.result.unwrap();
    let body = request(Provider::new(Wire::Responses, "http://127.0.0.1:1"), "m", reply);
    assert_eq!(body["input"].as_array().unwrap()[1..], [signed, call]);
}

#[test]
fn claude_behind_a_gateway_is_asked_to_cache() {
    let marker = |model| {
        request(Provider::new(Wire::Chat, "http://127.0.0.1:1"), model, Reply::text("Hi"))["cache_control"].take()
    };
    assert_eq!(
        ["anthropic/claude-opus-5.5", "openai/gpt-6.1-sol"].map(marker),
        [json!({ "type": "ephemeral" }), Value::Null]
    );
}

#[tokio::test]
async fn only_a_silence_that_was_asked_for_has_an_empty_text() {
    for (reason, parts) in [("stop_sequence", vec![Part::text("")]), ("end_turn", vec![])] {
        let outcome =
            exchange(Wire::Messages, Answer::stream(stop_for(Wire::Messages, reason))).await;
        assert_eq!(outcome.result.unwrap().parts, parts);
    }
}
