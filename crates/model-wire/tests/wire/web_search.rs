//! The provider's own web search: its definition, its blocks, its citations and its fee.

use model_wire::{HttpModel, Provider, ProviderError, Wire};
use serde_json::{Value, json};
use turn_core::{Citation, Delta, Head, Item, Model, Price, Reply, Request, ToolCall};

use crate::{
    events::{block, block_delta, item, sse, stop_for, text_delta},
    server::{Answer, Outcome, Server, ask},
};

const URL: &str = "https://weather.example/oslo";

fn searching(wire: Wire) -> Provider {
    Provider::new(wire, "http://127.0.0.1:1").web_search(true)
}

async fn search(wire: Wire, stream: String) -> (Outcome, HttpModel) {
    let server = Server::start([Answer::stream(stream)]).await;
    let model = server.provider(wire).web_search(true).model("m").unwrap();
    (ask(&model).await, model)
}

fn body(model: &HttpModel, items: &[Item]) -> Value {
    serde_json::from_slice(&Request::encode(model, Head::default(), items).to_vec()).unwrap()
}

fn after(reply: &Reply, rest: &[Item]) -> Vec<Item> {
    [&[Item::User("Hi".into()), Item::Reply(reply.clone())], rest].concat()
}

fn search_begins() -> String {
    sse(&[
        block(
            0,
            json!({ "type": "server_tool_use", "id": "s1", "name": "web_search", "input": {} }),
        ),
        block_delta(0, json!({ "type": "input_json_delta", "partial_json": "{\"query\":" })),
        block_delta(0, json!({ "type": "input_json_delta", "partial_json": "\"oslo\"}" })),
        json!({ "type": "content_block_stop", "index": 0 }),
    ])
}

#[test]
fn it_is_off_by_default_and_chat_has_none() {
    for wire in [Wire::Responses, Wire::Messages] {
        let model = Provider::new(wire, "http://127.0.0.1:1").model("m").unwrap();
        assert_eq!(body(&model, &[]).get("tools"), None);
    }
    let tools = |wire, name| body(&searching(wire).model(name).unwrap(), &[])["tools"].clone();
    assert_eq!(tools(Wire::Responses, "gpt-6.1-sol"), json!([{ "type": "web_search" }]));
    assert_eq!(tools(Wire::Messages, "claude-haiku-4-5")[0]["type"], "web_search_20250305");
    assert_eq!(tools(Wire::Messages, "claude-opus-5-5")[0]["allowed_callers"], json!(["direct"]));
    assert!(matches!(searching(Wire::Chat).model("m"), Err(ProviderError::NoWebSearch(_))));
}

#[test]
fn a_continued_turn_searches_only_if_both_it_and_the_present_model_may() {
    let [off, on] =
        [false, true].map(|is_on| searching(Wire::Messages).web_search(is_on).model("m").unwrap());
    assert_eq!(on.with_settings(&on.settings()).unwrap().settings(), on.settings());
    assert_eq!(off.with_settings(&on.settings()).unwrap().settings(), off.settings());
    assert_eq!(on.with_settings(&off.settings()).unwrap().settings(), off.settings());
}

#[tokio::test]
async fn messages_gets_its_blocks_back_unchanged_and_another_model_only_the_text() {
    let result = json!({
        "type": "web_search_tool_result", "tool_use_id": "s1", "caller": { "type": "direct" },
        "content": [{ "type": "web_search_result", "url": URL, "encrypted_content": "SEALED" }],
    });
    let citation = json!({ "type": "web_search_result_location", "url": URL, "title": "Oslo", "encrypted_index": "I" });
    let usage = json!({ "input_tokens": 1_000, "server_tool_use": { "web_search_requests": 2 } });
    let stream = search_begins()
        + &sse(&[
            block(1, result.clone()),
            block(2, json!({ "type": "text", "text": "", "citations": [] })),
            block_delta(2, json!({ "type": "citations_delta", "citation": citation })),
            block_delta(2, json!({ "type": "text_delta", "text": "Snow." })),
            json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ]);
    let (outcome, model) = search(Wire::Messages, stream).await;
    let call = ToolCall::new("s1", "web_search", json!({ "query": "oslo" }));
    assert_eq!(outcome.call_deltas, [Delta::ProviderCall(call)]);
    let reply = outcome.result.unwrap();
    assert_eq!((reply.calls().count(), reply.is_paused), (0, false));
    assert_eq!(Vec::from_iter(reply.citations()), [&Citation::new(URL, "Oslo")]);
    assert_eq!(Price::per_million(1.0, 1.0).of(&reply.usage).to_string(), "$0.021");

    let history = after(&reply, &[Item::User("Thanks.".into())]);
    let expected = json!([
        { "type": "server_tool_use", "id": "s1", "name": "web_search", "input": { "query": "oslo" } },
        result,
        { "type": "text", "text": "Snow.", "citations": [citation] },
    ]);
    assert_eq!(body(&model, &history)["messages"][1]["content"], expected);
    for other in [
        searching(Wire::Messages).model("other"),
        searching(Wire::Messages).web_search(false).model("m"),
    ] {
        let content = &body(&other.unwrap(), &history)["messages"][1]["content"];
        assert_eq!(*content, json!([{ "type": "text", "text": "Snow." }]));
    }
}

#[tokio::test]
async fn a_paused_reply_goes_back_as_it_is_unless_a_message_follows_it() {
    let stream = search_begins() + &stop_for(Wire::Messages, "pause_turn");
    let (outcome, model) = search(Wire::Messages, stream).await;
    let reply = outcome.result.unwrap();
    assert!(reply.is_paused);
    let messages = body(&model, &after(&reply, &[]))["messages"].clone();
    assert_eq!((messages[1]["content"][0]["id"].as_str(), messages.get(2)), (Some("s1"), None));

    let abandoned = body(&model, &after(&reply, &[Item::User("Never mind.".into())]));
    assert_eq!(
        abandoned["messages"][1]["content"],
        json!([{ "type": "text", "text": "(began a search)" }])
    );
}

#[tokio::test]
async fn responses_gets_its_items_back_and_only_web_pages_are_cited() {
    let searched = |id, action| json!({ "type": "web_search_call", "id": id, "status": "completed", "action": action });
    let calls = [
        searched("ws_1", json!({ "type": "search", "query": "oslo" })),
        searched("ws_2", json!({ "type": "open_page", "url": URL })),
    ];
    let cited = |url| json!({ "type": "url_citation", "url": url, "title": "Oslo", "start_index": 0, "end_index": 5 });
    let annotations = json!([cited(URL), cited("javascript:alert(1)"), cited(URL)]);
    let text = json!({ "type": "output_text", "text": "Snow.", "annotations": annotations });
    let start = sse(&[
        item(calls[0].clone()),
        item(calls[1].clone()),
        text_delta(Wire::Responses, "Snow."),
        item(json!({ "type": "message", "content": [text] })),
    ]);
    for (response, searches) in
        [(json!({}), 1), (json!({ "tool_usage": { "web_search": { "num_requests": 3 } } }), 3)]
    {
        let stream =
            start.clone() + &sse(&[json!({ "type": "response.completed", "response": response })]);
        let (outcome, model) = search(Wire::Responses, stream).await;
        assert_eq!(outcome.call_deltas.len(), 2);
        let reply = outcome.result.unwrap();
        assert_eq!(reply.usage.web_searches, searches);
        assert_eq!(Vec::from_iter(reply.citations()), [&Citation::new(URL, "Oslo")]);
        let input = body(&model, &after(&reply, &[Item::User("Thanks.".into())]))["input"].clone();
        assert_eq!([&input[1], &input[2], &input[3]["content"][0]], [&calls[0], &calls[1], &text]);
    }
}

#[tokio::test]
async fn a_reply_that_breaks_off_still_owes_for_its_searches_and_their_results() {
    let result = |content| json!({ "type": "web_search_tool_result", "tool_use_id": "s1", "content": content });
    let start = json!({ "type": "message_start", "message": { "usage": { "input_tokens": 100 } } });
    let found = json!([{ "type": "web_search_result", "encrypted_content": "x".repeat(4_000) }]);
    let failed = json!({ "type": "web_search_tool_result_error", "error_code": "unavailable" });
    let stream = sse(&[start])
        + &search_begins()
        + &sse(&[block(1, result(found)), block(2, result(failed))]);
    let usage = search(Wire::Messages, stream).await.0.result.unwrap_err().usage;
    assert_eq!((usage.web_searches, usage.is_estimate), (1, true));
    assert!((1_100..1_200).contains(&usage.input_tokens), "{usage:?}");
}
