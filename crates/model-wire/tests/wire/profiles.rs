//! How rows, listings and settings add up to a model's profile.

use model_wire::{ModelProfiles, Provider, ProviderError, Wire};
use serde_json::{Value, json};
use turn_core::{Head, Model, Price, Request, Usage};

fn gateway(wire: Wire) -> Provider {
    Provider::new(wire, "https://gateway.example/v1")
}

fn with_rows(provider: Provider, toml: &str) -> Provider {
    provider.profiles(ModelProfiles::from_toml(toml).unwrap())
}

fn with_extra(provider: Provider, extra_body: &Value) -> Provider {
    provider.extra_body(extra_body.as_object().unwrap().clone())
}

fn body(model: &dyn Model, effort: Option<&str>) -> Value {
    let request = Request::encode(model, Head { effort, ..Head::default() }, &[]);
    serde_json::from_slice(&request.to_vec()).unwrap()
}

/// Returns the limits on input and output, and the price of a million uncached input tokens.
fn limits_and_price(provider: &Provider, name: &str) -> (usize, usize, Option<f64>) {
    let capabilities = provider.model(name).unwrap().capabilities();
    let usage = Usage { input_tokens: 1_000, ..Usage::default() };
    let price =
        capabilities.price.as_ref().map(|it| (f64::from(it.of(&usage)) * 1e6).round() / 1e3);
    (capabilities.input_limit(), capabilities.max_output_tokens, price)
}

#[test]
fn a_name_finds_its_row_in_any_spelling_and_a_later_version_inherits_all_but_the_price() {
    for (name, expected) in [
        ("gpt-6.3-astra", (922_000, 128_000, Some(8.0))),
        ("openai/gpt-6.2-sol", (922_000, 128_000, Some(2.0))),
        ("azure/gpt-5.4-mini", (272_000, 128_000, Some(0.75))),
        ("gpt-5.2", (272_000, 128_000, Some(1.75))),
        ("gpt-6.9-sol", (922_000, 128_000, None)),
        ("gpt-10", (922_000, 128_000, None)),
        ("claude-fable-5-2", (1_000_000, 128_000, Some(8.0))),
        ("anthropic/claude-opus-5-6", (1_000_000, 128_000, Some(4.0))),
        ("bedrock/us.anthropic.claude-opus-5-6", (1_000_000, 128_000, Some(4.4))),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", (200_000, 64_000, Some(1.0))),
        ("claude-opus-4-1-20250805", (200_000, 32_000, Some(15.0))),
        ("claude-opus-5-10", (1_000_000, 128_000, None)),
        ("eu.anthropic.claude-sonnet-7", (1_000_000, 128_000, None)),
        ("deepseek/deepseek-v4-flash", (1_000_000, 32_000, Some(0.3))),
        ("google/gemini-4-argon", (1_048_576, 65_536, Some(4.0))),
        ("grok-4.9", (500_000, 32_000, None)),
        ("gemini-9-flash", (1_048_576, 65_536, None)),
        ("deepseek-coder-6.7b", (128_000, 32_000, None)),
        ("gpt-oss:latest", (128_000, 32_000, None)),
        ("something-else", (128_000, 32_000, None)),
    ] {
        assert_eq!(limits_and_price(&gateway(Wire::Chat), name), expected, "{name}");
    }
}

#[test]
fn the_input_leaves_room_for_the_reply_if_the_provider_demands_that() {
    let input_limit = |name| limits_and_price(&gateway(Wire::Messages), name).0;
    assert_eq!(["claude-sonnet-4", "claude-sonnet-4-5"].map(input_limit), [136_000, 200_000]);
}

#[test]
fn a_cloud_has_its_own_price() {
    let bedrock = Provider::bedrock("us-east-1").unwrap();
    assert_eq!(limits_and_price(&bedrock, "claude-opus-5-6").2, Some(4.4));
    assert_eq!(limits_and_price(&bedrock, "anthropic.claude-haiku-4-5").2, Some(1.1));
    // Other sellers list this name, at a quarter of Bedrock's price.
    assert_eq!(limits_and_price(&bedrock, "openai.gpt-oss-120b").2, None);
    assert_eq!(limits_and_price(&gateway(Wire::Messages), "claude-opus-5-6").2, Some(4.0));
}

#[test]
fn a_price_has_its_steps() {
    let price =
        gateway(Wire::Responses).model("gpt-6.2-sol").unwrap().capabilities().price.unwrap();
    let cost = |input_tokens| f64::from(price.of(&Usage { input_tokens, ..Usage::default() }));
    assert_eq!(
        (price.first_step(), cost(272_000), cost(272_001)),
        (Some(272_000), 0.544, 1.088004)
    );
}

#[test]
fn a_built_in_limit_for_compaction_gives_way_to_a_step_in_the_price() {
    let limit = |provider: Provider, name| {
        provider.model(name).unwrap().capabilities().auto_compact_token_limit
    };
    let price = Price::per_million(1.0, 1.0).above(128_000, Price::per_million(2.0, 2.0));
    let priced = gateway(Wire::Responses).capabilities(|it| it.price = Some(price));
    assert_eq!(limit(gateway(Wire::Responses), "gpt-6.9-sol"), Some(244_800));
    assert_eq!(limit(priced.clone(), "gpt-6.9-sol"), None);
    let chosen = priced.capabilities(|it| it.auto_compact_token_limit = Some(500_000));
    assert_eq!(limit(chosen, "gpt-6.9-sol"), Some(500_000));
}

#[test]
fn a_family_gives_a_deployment_its_profile_and_price() {
    let provider = gateway(Wire::Messages).family("claude-opus-5-6");
    assert_eq!(limits_and_price(&provider, "production"), (1_000_000, 128_000, Some(4.0)));
    let sent = body(&provider.model("production").unwrap(), None);
    assert_eq!([&sent["model"], &sent["thinking"]["type"]], ["production", "adaptive"]);

    let own_row = "[[model_profiles]]\nmodel = 'production'\ncontext_window = 50_000";
    assert_eq!(limits_and_price(&with_rows(provider, own_row), "production").0, 50_000);

    let error = gateway(Wire::Messages).family("cluade-opus-5-6").model("production").unwrap_err();
    assert_eq!(error, ProviderError::UnknownFamily("cluade-opus-5-6".to_owned()));
}

#[test]
fn thinking_is_asked_for_as_each_model_takes_it() {
    let cases = [
        (Wire::Responses, "gpt-6.2-sol", None),
        (Wire::Responses, "gpt-5.4", Some("none")),
        (Wire::Responses, "gpt-6.2-sol", Some("none")),
        (Wire::Responses, "gpt-4.1", Some("high")),
        (Wire::Chat, "gpt-5.2", Some("low")),
        (Wire::Chat, "gemini-3.5-flash", Some("max")),
        (Wire::Messages, "claude-opus-4-8", None),
        (Wire::Messages, "claude-opus-4-8", Some("none")),
        (Wire::Messages, "claude-sonnet-4-6", Some("xhigh")),
        (Wire::Messages, "claude-opus-5-6", Some("none")),
        (Wire::Messages, "claude-haiku-4-5", None),
        (Wire::Messages, "claude-haiku-4-5", Some("medium")),
        (Wire::Messages, "other", Some("high")),
    ];
    let lines = cases.map(|(wire, name, effort)| {
        let mut sent = body(&gateway(wire).model(name).unwrap(), effort);
        let keys = ["reasoning", "reasoning_effort", "thinking", "output_config"];
        sent.as_object_mut().unwrap().retain(|key, _| keys.contains(&key.as_str()));
        sent.sort_all_objects();
        format!("{name} {}: {sent}", effort.unwrap_or("-"))
    });
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn an_effort_becomes_the_nearest_that_the_model_takes() {
    for (provider, name, effort, expected) in [
        ("openai", "o3", "none", Some("low")),
        ("openai", "gpt-5.1", "max", Some("high")),
        ("openai", "gpt-5.4", "max", Some("xhigh")),
        ("openai", "gpt-5.5-pro", "low", Some("medium")),
        ("openai", "gpt-5.6-sol", "max", Some("max")),
        ("openai", "gpt-5-chat-latest", "high", None),
        ("openrouter", "anthropic/claude-3.5-haiku", "high", None),
        ("gemini", "gemini-2.5-pro", "none", Some("low")),
        ("xai", "grok-4.3", "none", Some("none")),
        ("xai", "grok-4.20", "high", None),
        ("xai", "grok-code-fast-1", "high", None),
        ("groq", "llama-3.3-70b-versatile", "high", None),
        ("groq", "openai/gpt-oss-120b", "max", Some("high")),
        ("groq", "qwen/qwen3.8-27b", "minimal", Some("low")),
        ("mistral", "mistral-large-2512", "high", None),
        ("mistral", "mistral-large-latest", "none", Some("low")),
        ("mistral", "mistral-5-flash", "medium", Some("high")),
    ] {
        let sent = body(&Provider::builtin(provider).unwrap().model(name).unwrap(), Some(effort));
        let sent = sent["reasoning_effort"].as_str().or(sent["reasoning"]["effort"].as_str());
        assert_eq!(sent, expected, "{name} with {effort}");
    }
}

#[test]
fn thinking_gives_way_to_the_users_own_settings() {
    let thinking = |provider: Provider, name, effort| {
        body(&provider.model(name).unwrap(), effort)["thinking"].take()
    };
    let cold = with_extra(gateway(Wire::Messages), &json!({ "temperature": 0 }));
    assert_eq!(thinking(cold.clone(), "claude-opus-4-5", Some("high")), Value::Null);
    let own =
        with_extra(gateway(Wire::Messages), &json!({ "thinking": { "budget_tokens": 3_000 } }));
    assert_eq!(thinking(own, "claude-opus-4-5", Some("high")), json!({ "budget_tokens": 3_000 }));
    assert_eq!(thinking(cold.clone(), "claude-sonnet-4-6", None), Value::Null);
    assert_eq!(thinking(cold, "claude-sonnet-5", Some("none")), json!({ "type": "disabled" }));
    let limited = |tokens| gateway(Wire::Messages).capabilities(|it| it.max_output_tokens = tokens);
    assert_eq!(thinking(limited(8_000), "claude-haiku-4-5", Some("high"))["budget_tokens"], 4_000);
    assert_eq!(thinking(limited(1_000), "claude-haiku-4-5", Some("high")), Value::Null);
}

#[test]
fn a_limit_on_output_is_sent_on_every_wire_once_it_is_set() {
    for (provider, name, key, by_default) in [
        (gateway(Wire::Responses), "gpt-6.2-sol", "max_output_tokens", None),
        (gateway(Wire::Chat), "gpt-6.2-sol", "max_completion_tokens", None),
        (Provider::builtin("mistral").unwrap(), "m", "max_tokens", None),
        (gateway(Wire::Messages), "claude-opus-5-6", "max_tokens", Some(128_000)),
    ] {
        let limit = |provider: &Provider| body(&provider.model(name).unwrap(), None)[key].as_u64();
        assert_eq!(limit(&provider), by_default, "{key}");
        // This is also the default for an unknown model.
        assert_eq!(limit(&provider.capabilities(|it| it.max_output_tokens = 32_000)), Some(32_000));
    }
}

const ROWS: &str = r#"
[[model_profiles]]
model = "Acme-*"
from = "2.5"
thinking = { enable_thinking = true }

[[model_profiles]]
model = ["gpt-6.2-sol", "acme-*"]
provider = "*.example"
wire = "chat"
context_window = 50_000
"#;

#[test]
fn the_users_rows_describe_new_models_and_win_over_the_built_in_ones() {
    let describe = |wire, name| {
        let model = with_rows(gateway(wire), ROWS).model(name).unwrap();
        (model.capabilities().context_window, body(&model, None)["enable_thinking"] == true)
    };
    assert_eq!(describe(Wire::Chat, "maker/acme-3-70b"), (50_000, true));
    assert_eq!(describe(Wire::Chat, "acme-2-7b"), (50_000, false));
    assert_eq!(describe(Wire::Chat, "gpt-6.2-sol"), (50_000, false));
    assert_eq!(describe(Wire::Responses, "gpt-6.2-sol"), (1_050_000, false));
}

#[test]
fn a_continued_turn_keeps_the_rows_and_the_family_that_it_began_with() {
    let described = with_rows(gateway(Wire::Chat), ROWS).family("acme-3");
    let [described, plain] = [described, gateway(Wire::Chat)].map(|it| it.model("m").unwrap());
    for (from, to) in [(&described, &plain), (&plain, &described)] {
        let restored = from.with_settings(&to.settings()).unwrap();
        assert_eq!((restored.settings(), body(&*restored, None)), (to.settings(), body(to, None)));
    }
}

#[test]
fn a_broken_row_is_an_error_that_names_the_row_and_the_key() {
    let errors = [
        "model = 'a*'\ncontext_windw = 1",
        "model = ['a', 'b']\ncontext_window = 'large'",
        "provider = 'p'\nmax_tools = 0",
        "max_output_tokens = -1",
        "model = 'a'\nfrom = 5.6",
        "model = []",
        "wire = 'grpc'",
        "call_ids = 'short'",
        "efforts = { high = 3 }",
        "thinking = { messages = [] }",
        "effort_key = 'a..b'",
        "sellers = ['openai', 'antropic']",
    ];
    let errors = errors.map(|row| {
        let toml = format!("[[model_profiles]]\n[[model_profiles]]\n{row}");
        ModelProfiles::from_toml(&toml).unwrap_err().to_string()
    });
    insta::assert_snapshot!(errors.join("\n"));
    assert!(ModelProfiles::from_toml("[[profiles]]").unwrap_err().to_string().contains("line 1"));
}
