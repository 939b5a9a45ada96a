//! Servers that people run themselves are asked what their model takes.

use std::sync::Arc;

use model_wire::{Provider, Wire};
use serde_json::{Value, json};
use turn_core::{
    Content, Head, Item, Model, ModelErrorKind::*, Request, ToolCall, ToolOutput, ToolResult,
    ToolSpec,
};

use crate::server::{Answer, End, Server, WIRES, ask};

const STREAM: &str = r#"{"message":{"thinking":"Hmm…"},"done":false}
{"message":{"content":"Voilà"},"done":false}
{"message":{"tool_calls":[{"id":"c1","function":{"index":0,"name":"f","arguments":{"a":1}}}]}}
{"message":{"content":""},"done":true,"done_reason":"stop","prompt_eval_count":100,"eval_count":7}
"#;

async fn ollama(answers: impl Into<Vec<Answer>>, loaded: u64, shown: Value) -> Server {
    let server = Server::start(answers).await;
    let models = json!([{ "name": "other", "context_length": 99_999 }, { "name": "m:latest", "context_length": loaded }]);
    server.route("/api/ps", Answer::new(200, json!({ "models": models })));
    server.route("/api/show", Answer::new(200, shown));
    server
}

fn with_window(tokens: u64) -> Value {
    json!({ "model_info": { "llama.context_length": tokens }, "capabilities": ["tools", "vision"] })
}

async fn served(provider: Provider, input_tokens: usize) -> Option<Arc<dyn Model>> {
    provider.model("m").unwrap().for_turn(input_tokens).await.unwrap()
}

fn body(model: &dyn Model, head: Head<'_>, items: &[Item]) -> Value {
    serde_json::from_slice(&Request::encode(model, head, items).to_vec()).unwrap()
}

#[tokio::test]
async fn ollama_is_asked_for_a_window_that_is_large_enough() {
    let mut with_a_modelfile = with_window(200_000);
    with_a_modelfile["parameters"] = "temperature 0\nnum_ctx      50000".into();
    for (loaded, shown, chosen, input_tokens, window) in [
        (4_096, with_window(200_000), None, 10, 32_768),
        (4_096, with_window(8_192), None, 10, 8_192),
        (70_000, with_window(200_000), None, 10, 70_000),
        (4_096, with_a_modelfile, None, 10, 50_000),
        (4_096, with_window(200_000), None, 40_000, 131_072),
        (4_096, with_window(200_000), Some(2_000), 40_000, 2_000),
        (4_096, with_window(8_192), Some(90_000), 10, 8_192),
    ] {
        let provider = ollama([], loaded, shown).await.provider(Wire::Chat);
        let provider =
            provider.capabilities(|it| it.context_window = chosen.unwrap_or(it.context_window));
        let model = served(provider, input_tokens).await.unwrap();
        let asked = body(&*model, Head::default(), &[])["options"]["num_ctx"].clone();
        assert_eq!((model.capabilities().context_window, asked), (window, window.into()));
        assert!(!model.capabilities().window_is_assumed);
    }
}

#[tokio::test]
async fn ollama_is_spoken_to_in_its_own_way_whatever_the_wire() {
    for wire in WIRES {
        let chunks = STREAM.as_bytes().chunks(7).map(<[u8]>::to_vec);
        let server = ollama([Answer::chunked(chunks)], 0, with_window(8_192)).await;
        let extra = json!({
            "temperature": 0, "max_tokens": 9, "stop": "END", "reasoning_effort": "none", "keep_alive": "1h",
            "response_format": { "type": "json_schema", "json_schema": { "schema": { "type": "object" } } },
        });
        let provider = server.provider(wire).extra_body(extra.as_object().unwrap().clone());
        let model = served(provider, 0).await.unwrap();
        let outcome = ask(&*model).await;
        let reply = outcome.result.unwrap();
        assert_eq!(
            (&*outcome.reasoning, &*outcome.text, reply.usage.input_tokens),
            ("Hmm…", "Voilà", 100)
        );
        assert_eq!(Vec::from_iter(reply.calls()), [&ToolCall::new("c1", "f", r#"{"a":1}"#)]);
        assert_eq!(server.seen().last().unwrap().target, "/api/chat");

        let image = Content::Image { media_type: "image/png".into(), data: "AAAA".into() };
        let output = ToolOutput { content: vec![Content::text("Seen."), image], is_error: false };
        let results = vec![ToolResult::new("c1", output)];
        let items = [Item::User("Hi".into()), Item::Reply(reply), Item::Results(results)];
        let tools = [ToolSpec::new("f", "Looks.", json!({ "type": "object" }))];
        let head =
            Head { system: "Be brief.", tools: &tools, cache_key: Some("key"), ..Head::default() };
        let mut body = body(&*model, head, &items);
        body.sort_all_objects();
        insta::allow_duplicates! { insta::assert_snapshot!("ollama", format!("{body:#}")); }
    }
}

#[tokio::test]
async fn an_ollama_that_is_too_busy_to_say_more_is_still_forbidden_to_cut() {
    let server = ollama([], 0, with_window(8_192)).await;
    let model = server.model(Wire::Chat);
    for path in ["/api/show", "/api/ps"] {
        server.route(path, Answer::new(503, ""));
        let served = model.for_turn(0).await.unwrap().unwrap();
        assert_eq!(body(&*served, Head::default(), &[])["truncate"], false);
    }
}

#[tokio::test]
async fn an_ollama_that_stops_answering_keeps_the_window_that_it_reported() {
    for (path, status) in [("/api/show", 503), ("/api/show", 500), ("/api/ps", 500)] {
        let server = ollama([], 0, with_window(8_192)).await;
        let model = server.model(Wire::Chat);
        model.for_turn(0).await.unwrap();
        server.route(path, Answer::new(status, ""));
        let served = model.for_turn(0).await.unwrap().unwrap();
        assert_eq!(served.capabilities().context_window, 8_192, "{status} from {path}");
    }
}

#[tokio::test]
async fn ollama_may_send_as_many_calls_as_the_other_wires() {
    for (count, kind) in [(4_096, None), (4_097, Some(Malformed))] {
        let calls = vec![json!({ "function": { "name": "f", "arguments": {} } }); count];
        let line = json!({ "message": { "tool_calls": calls }, "done": true });
        let server = ollama([Answer::new(200, format!("{line}\n"))], 0, with_window(8_192)).await;
        let model = served(server.provider(Wire::Chat), 0).await.unwrap();
        assert_eq!(ask(&*model).await.kind(), kind, "{count} calls");
    }
}

#[tokio::test]
async fn ollamas_failures_have_their_kinds() {
    let begun = &STREAM[..STREAM.find("{\"message\":{\"tool").unwrap()];
    for (answer, kind) in [
        (
            Answer::new(400, r#"{"error":"the input length exceeds the context length"}"#),
            ContextOverflow,
        ),
        (Answer::new(200, format!(r#"{begun}{{"error":"error parsing tool call"}}"#)), BadCall),
        (Answer::new(200, format!(r#"{begun}{{"done":true,"done_reason":"length"}}"#)), Truncated),
        (Answer::new(200, begun), BrokenStream),
        (Answer::new(200, &STREAM[..STREAM.len() - 9]).end(End::Drop), BrokenStream),
    ] {
        let model =
            served(ollama([answer], 0, with_window(8_192)).await.provider(Wire::Chat), 0).await;
        assert_eq!(ask(&*model.unwrap()).await.kind(), Some(kind));
    }
}

#[tokio::test]
async fn other_servers_state_the_window_that_they_have_loaded() {
    let listed = |entry: Value| json!({ "data": [{ "id": "other", "max_model_len": 1, "loaded_context_length": 1 }, entry] });
    for (path, answer, sees_images) in [
        (
            "/props",
            json!({ "default_generation_settings": { "n_ctx": 6_000 }, "modalities": { "vision": false } }),
            false,
        ),
        (
            "/api/v0/models",
            listed(json!({ "id": "m", "type": "vlm", "loaded_context_length": 6_000 })),
            true,
        ),
        ("/v1/models", listed(json!({ "id": "m", "max_model_len": 6_000 })), true),
    ] {
        let server = Server::start([]).await;
        let provider = server.route(path, Answer::new(200, answer)).provider(Wire::Messages);
        let it = served(provider, 0).await.unwrap().capabilities();
        assert_eq!(
            (it.context_window, it.max_output_tokens, it.images),
            (6_000, 1_500, sees_images),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_server_is_asked_again_only_if_it_may_know_more_later() {
    let not_loaded = Answer::new(200, json!({ "data": [{ "id": "m", "state": "not-loaded" }] }));
    for (answer, rounds) in [(Answer::new(404, ""), 1), (Answer::new(503, ""), 2), (not_loaded, 2)]
    {
        let server = Server::start([]).await;
        let model = server.route("/api/v0/models", answer).model(Wire::Chat);
        for _ in 0..2 {
            assert!(model.for_turn(0).await.unwrap().is_none());
        }
        assert_eq!(server.seen().len(), 4 * rounds);
    }
    assert!(served(Provider::new(Wire::Chat, "https://model.invalid/v1"), 0).await.is_none());
}
