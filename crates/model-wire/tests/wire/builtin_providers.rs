//! One request to each built-in provider: its URL, its headers and its body.
//!
//! `docs/providers.md` names the SDK that each snapshot was checked against.

use model_wire::{Provider, ProviderError, Wire};
use serde_json::{Value, json};
use turn_core::{
    Head, Item, Model, Part, Request, RotatingKey, ToolCall, ToolOutput, ToolResult, ToolSpec,
};

use crate::server::{Answer, KEY, Seen, Server, encode_as_a_loop_does};

/// A turn in which another model has made a call, and a file has changed since.
fn history() -> [Item; 5] {
    let call = ToolCall::new("functions.read:0", "read", json!({ "path": "a" }));
    [
        Item::World("It is Monday.".into()),
        Item::User("Read a.".into()),
        Item::Reply([Part::call(call)].into_iter().collect()),
        Item::Results(vec![ToolResult::new("functions.read:0", ToolOutput::text("Apples."))]),
        Item::World("The file b has changed.".into()),
    ]
}

/// Sends `request` to a loopback server that stands in for the provider's host.
async fn send(provider: &Provider, model: &str, request: &Request) -> Seen {
    let server = Server::start([Answer::new(500, "")]).await;
    let path = provider.base_url().splitn(4, '/').nth(3).unwrap_or_default();
    let local = provider.clone().with_base_url(format!("http://{}/{path}", server.address));
    local.model(model).unwrap().send(request, &mut drop).await.unwrap_err();
    server.seen().remove(0)
}

async fn describe_request(provider: Provider, name: &str) -> String {
    let provider = provider.api_key(KEY).effort("high");
    let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
    let tools = [ToolSpec::new("read", "Reads a file.", schema)];
    let head =
        Head { system: "Be brief.", tools: &tools, cache_key: Some("session"), ..Head::default() };
    let request = encode_as_a_loop_does(&provider.model(name).unwrap(), head, &history());
    let seen = send(&provider, name, &request).await;

    let origin = provider.base_url().split('/').take(3).collect::<Vec<_>>().join("/");
    let mut lines = vec![format!("POST {origin}{}", seen.target)];
    for name in ["authorization", "x-api-key", "anthropic-version", "anthropic-beta"] {
        lines.extend(seen.headers.get(name).map(|value| format!("{name}: {value}")));
    }
    let mut body: Value = serde_json::from_slice(&seen.body).unwrap();
    body.sort_all_objects();
    for (key, value) in body.as_object().unwrap() {
        match value.as_array().filter(|_| key == "messages" || key == "input") {
            Some(messages) => lines.extend(messages.iter().map(|it| format!("  {key}[]: {it}"))),
            None => lines.push(format!("  {key}: {value}")),
        }
    }
    lines.join("\n")
}

#[tokio::test]
async fn each_built_in_provider_gets_a_request_in_its_own_dialect() {
    let builtin = |name| Provider::builtin(name).unwrap();
    let azure = || Provider::azure("https://acme.openai.azure.com/");
    let bedrock = || Provider::bedrock("us-east-1").unwrap();
    let cases = [
        ("openai", builtin("openai"), "gpt-6.2-sol"),
        ("anthropic", builtin("anthropic"), "claude-opus-5-6"),
        ("gemini", builtin("gemini"), "gemini-3.5-flash"),
        ("openrouter", builtin("openrouter"), "anthropic/claude-opus-5.6"),
        ("deepseek", builtin("deepseek"), "deepseek-v4-pro"),
        ("mistral", builtin("mistral"), "mistral-medium-latest"),
        ("xai", builtin("xai"), "grok-4.7"),
        ("groq", builtin("groq"), "openai/gpt-oss-120b"),
        ("azure", azure().family("gpt-6.2-sol"), "production"),
        (
            "azure_claude",
            Provider::azure("https://acme.services.ai.azure.com"),
            "claude-sonnet-5-6",
        ),
        ("bedrock", bedrock(), "anthropic.claude-opus-5-6"),
        ("bedrock_gpt", bedrock(), "openai.gpt-6.2-sol"),
        ("vertex", Provider::vertex("acme", "global").unwrap(), "claude-haiku-4-5@20251001"),
        ("vertex_gemini", Provider::vertex("acme", "us-central1").unwrap(), "gemini-3.5-flash"),
        ("ollama", builtin("ollama"), "qwen3"),
        ("lmstudio", builtin("lmstudio"), "qwen3"),
        ("llama-cpp", builtin("llama-cpp"), "devstral-small-2"),
    ];
    for name in Provider::BUILTIN {
        assert!(cases.iter().any(|(case, ..)| case == name), "{name} has no snapshot");
    }
    for (case, provider, model) in cases {
        insta::assert_snapshot!(case, describe_request(provider, model).await);
    }
}

#[tokio::test]
async fn a_base_url_is_completed_however_much_of_it_is_given() {
    let messages = |url| Provider::new(Wire::Messages, url);
    let vertex = Provider::vertex("p", "eu").unwrap();
    for (provider, model, expected) in [
        (messages("https://h"), "m", "/v1/messages"),
        (messages("https://h/anthropic/"), "m", "/anthropic/v1/messages"),
        (messages("https://h/v1"), "m", "/v1/messages"),
        (messages("https://h/api/v2"), "m", "/api/v2/messages"),
        (messages("https://h/proxy/messages"), "m", "/proxy/messages"),
        (Provider::azure("https://h/openai/v1/"), "claude-opus-5-6", "/anthropic/v1/messages"),
        (Provider::azure("https://h/d/chat/completions?v=1"), "m", "/d/chat/completions?v=1"),
        (Provider::azure("https://h/openai"), "m", "/openai/responses"),
        (Provider::azure("https://h").with_wire(Wire::Chat), "m", "/openai/v1/chat/completions"),
        (Provider::bedrock("r").unwrap(), "qwen.qwen3-32b", "/v1/chat/completions"),
        (Provider::bedrock("r").unwrap(), "openai.gpt-oss-120b", "/v1/responses"),
        (
            vertex,
            "claude-x?y#z",
            "/v1/projects/p/locations/eu/publishers/anthropic/models/claude-x%3Fy%23z:streamRawPredict",
        ),
    ] {
        assert_eq!(send(&provider, model, &Request::default()).await.target, expected);
    }
}

#[tokio::test]
async fn a_token_for_azure_is_a_bearer_token_on_messages_too() {
    let token = RotatingKey::new(|| async { Ok::<_, String>(KEY.to_owned()) });
    let provider = Provider::azure("https://h").rotating_key(token);
    let headers = send(&provider, "claude-opus-5-6", &Request::default()).await.headers;
    assert_eq!(
        (&headers["authorization"], headers.get("x-api-key")),
        (&format!("Bearer {KEY}"), None)
    );
}

#[test]
fn a_cloud_needs_an_address_that_its_names_cannot_redirect() {
    let error = Provider::builtin("bedrock").unwrap().model("m").unwrap_err();
    assert!(error.to_string().ends_with("https://bedrock-mantle.REGION.api.aws"), "{error}");
    for name in ["", "evil.example/", "a@b", ".."] {
        let expected = ProviderError::CloudName(name.to_owned());
        assert_eq!(Provider::bedrock(name).unwrap_err(), expected);
        assert_eq!(Provider::vertex("p", name).unwrap_err(), expected);
        assert_eq!(Provider::vertex(name, "global").unwrap_err(), expected);
    }
}
