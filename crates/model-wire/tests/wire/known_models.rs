//! What a model's name and host tell of it.

use model_wire::{HttpModel, Provider, ToolChangeMode, Wire};
use serde_json::{Value, json};
use turn_core::{Head, Item, Model, Piece, Price, Request, ToolChanges, ToolSpec, Usage};

use crate::{
    events::say,
    server::{Answer, Server, exchange},
};

fn at(wire: Wire, url: &str, name: &str) -> HttpModel {
    Provider::new(wire, url).model(name).unwrap()
}

fn gateway() -> Provider {
    Provider::new(Wire::Responses, "http://127.0.0.1:1/v1")
}

fn per_million_in(provider: Provider, name: &str) -> Option<f64> {
    let usage = Usage { input_tokens: 1_000, ..Usage::default() };
    let price = provider.model(name).unwrap().capabilities().price?;
    Some((f64::from(price.of(&usage)) * 1e6).round() / 1e3)
}

#[test]
fn a_price_goes_by_the_name_in_any_of_its_forms_and_is_never_a_false_zero() {
    for (name, dollars) in [
        ("gpt-6.1-sol", Some(2.0)),
        ("GPT-6.1-Sol-2026-10-02", Some(2.0)),
        ("claude-opus-5-5", Some(4.0)),
        ("claude-opus-5-5@20260921", Some(4.0)),
        ("claude-opus-5.5", Some(4.0)),
        ("~anthropic/claude-opus-5.5", Some(4.0)),
        ("codestral-latest", Some(0.3)),
        ("gpt-6.1-sol-mine", None),
        ("claude-opus-4.6-fast", None),
        ("gpt-5.2-codex", Some(1.75)),
        ("moderation", None),
        ("qwen3:8b", None),
        ("é-\t", None),
    ] {
        assert_eq!(per_million_in(gateway(), name), dollars, "{name}");
    }
    let reseller = Provider::new(Wire::Chat, "http://api.quicksilverpro.io/v1");
    assert_eq!(per_million_in(reseller, "claude-opus-5-5"), Some(1.0));
}

#[tokio::test]
async fn what_people_run_themselves_has_no_price_unless_they_give_one() {
    let elsewhere = Provider::builtin("ollama").unwrap().with_base_url("http://box.example:1/v1");
    for local in [elsewhere, Provider::new(Wire::Chat, "http://localhost:1234/v1")] {
        assert_eq!(per_million_in(local.clone(), "gpt-6.1-sol"), None);
        let own = local.capabilities(|it| it.price = Some(Price::per_million(7.0, 7.0)));
        assert_eq!(per_million_in(own, "gpt-6.1-sol"), Some(7.0));
    }
    let server = Server::start([]).await;
    server.route(
        "/props",
        Answer::new(200, json!({ "default_generation_settings": { "n_ctx": 8_192 } })),
    );
    let served = at(Wire::Chat, &server.url, "gpt-6.1-sol").for_turn(0).await.unwrap().unwrap();
    assert_eq!((served.capabilities().context_window, served.capabilities().price), (8_192, None));
}

#[test]
fn a_service_that_is_billed_in_another_way_does_not_get_the_usual_price() {
    let with = |body: Value| gateway().extra_body(body.as_object().unwrap().clone());
    assert_eq!(per_million_in(with(json!({ "service_tier": "auto" })), "gpt-6.1-sol"), Some(2.0));
    assert_eq!(per_million_in(with(json!({ "service_tier": "priority" })), "gpt-6.1-sol"), None);
    let for_an_hour =
        with(json!({ "cache_control": { "ttl": "1h" } })).model("claude-opus-5-5").unwrap();
    let written =
        Usage { input_tokens: 1_000_000, cache_write_tokens: 1_000_000, ..Usage::default() };
    assert_eq!(for_an_hour.capabilities().price.unwrap().of(&written), 8.0.into());
}

#[test]
fn a_window_that_was_set_wins_even_if_it_is_the_assumed_one() {
    let window =
        |provider: Provider, name| provider.model(name).unwrap().capabilities().context_window;
    let blind = || gateway().capabilities(|it| it.images = false);
    assert_eq!([window(blind(), "gpt-6.1-sol"), window(blind(), "m")], [1_050_000, 128_000]);
    assert_eq!(
        window(gateway().capabilities(|it| it.context_window = 128_000), "gpt-6.1-sol"),
        128_000
    );
}

#[test]
fn changes_to_the_tools_are_appended_for_the_models_that_take_them() {
    let appends = |wire, name| at(wire, "http://127.0.0.1:1", name).tool_appender().is_some();
    let on = |wire, names: &'static str| {
        names.split(' ').filter(|it| appends(wire, *it)).collect::<Vec<_>>().join(" ")
    };
    let gpt = "gpt-5.6 gpt-5-6-sol gpt-6-luna gpt-6.2-sol gpt-7";
    let claude =
        "claude-opus-4-8 claude-opus-5 claude-sonnet-5-5-20261001 claude-haiku-5.5 claude-fable-5";
    assert_eq!([on(Wire::Responses, gpt), on(Wire::Messages, claude)], [gpt, claude]);
    let others = "m gpt-5.5 gpt-35-turbo gpt-4o gpt-oss-120b gpt-5-2025-08-07 openai/gpt-6-sol claude-sonnet-5 \
                  claude-opus-4-7 claude-opus-4-20250514 claude-sonnet-5-20260601 anthropic/claude-opus-5.5";
    for (wire, names) in [
        (Wire::Responses, others),
        (Wire::Messages, others),
        (Wire::Chat, gpt),
        (Wire::Messages, gpt),
    ] {
        assert_eq!(on(wire, names), "", "{wire}");
    }
    let told =
        |mode, name| gateway().tool_changes(mode).model(name).unwrap().tool_appender().is_some();
    assert!(told(ToolChangeMode::Append, "m") && !told(ToolChangeMode::Rewrite, "gpt-6.1-sol"));
}

#[test]
fn the_system_prompt_and_its_mark_go_where_the_provider_caches_them() {
    let shown = [
        (Wire::Responses, "https://api.openai.com/v1", "gpt-6.2-sol"),
        (Wire::Responses, "http://gateway.example/v1", "gpt-6.2-sol"),
        (Wire::Responses, "https://api.openai.com/v1", "gpt-5.5"),
        (Wire::Chat, "https://openrouter.ai/api/v1", "anthropic/claude-opus-5.5"),
        (Wire::Chat, "http://notopenrouter.ai/v1", "m"),
    ];
    let shown = shown.map(|(wire, url, name)| {
        let head =
            Head { system: "Be brief.", tools: &[], cache_key: Some("key"), ..Head::default() };
        let request = Request::encode(&at(wire, url, name), head, &[Item::User("Hi".into())]);
        let mut body: Value = serde_json::from_slice(&request.to_vec()).unwrap();
        body.as_object_mut().unwrap().retain(|key, _| !key.starts_with("st") && key != "include");
        body.sort_all_objects();
        body.to_string()
    });
    insta::assert_snapshot!(shown.join("\n"), @r#"
    {"input":[{"content":[{"prompt_cache_breakpoint":{"mode":"explicit"},"text":"Be brief.","type":"input_text"}],"role":"developer","type":"message"},{"content":[{"text":"Hi","type":"input_text"}],"role":"user","type":"message"}],"model":"gpt-6.2-sol","prompt_cache_key":"key","reasoning":{"summary":"auto"}}
    {"input":[{"content":[{"text":"Be brief.","type":"input_text"}],"role":"developer","type":"message"},{"content":[{"text":"Hi","type":"input_text"}],"role":"user","type":"message"}],"model":"gpt-6.2-sol","prompt_cache_key":"key","reasoning":{"summary":"auto"}}
    {"input":[{"content":[{"text":"Hi","type":"input_text"}],"role":"user","type":"message"}],"instructions":"Be brief.","model":"gpt-5.5","prompt_cache_key":"key","reasoning":{"summary":"auto"}}
    {"cache_control":{"type":"ephemeral"},"messages":[{"content":[{"cache_control":{"type":"ephemeral"},"text":"Be brief.","type":"text"}],"role":"system"},{"content":"Hi","role":"user"}],"model":"anthropic/claude-opus-5.5","prompt_cache_key":"key","reasoning":{"enabled":true}}
    {"messages":[{"content":"Be brief.","role":"system"},{"content":"Hi","role":"user"}],"model":"m"}
    "#);
}

#[tokio::test]
async fn the_betas_go_with_the_appended_form_alone_and_beside_the_users_own() {
    let server = Server::start(vec![Answer::stream(say(Wire::Messages, &["Hi"])); 3]).await;
    let model = server
        .provider(Wire::Messages)
        .header("Anthropic-Beta", "mine")
        .model("claude-opus-5-5")
        .unwrap();
    let (appender, tools) = (model.tool_appender().unwrap(), [ToolSpec::new("f", "", json!({}))]);
    let said = Item::User(r#"{"role":"system","defer_loading":true}"#.into());
    for (first, appends) in [(&tools[..], true), (&[], true), (&tools, false)] {
        let (mut out, head) = (Vec::new(), Head { tools: first, ..Head::default() });
        if appends {
            appender.head(head, &mut out)
        } else {
            model.encode(Piece::Head(head), &mut out)
        }
        appender.exchange(std::slice::from_ref(&said), true, first.is_empty(), &mut out);
        appender.tail(&ToolChanges::between(first, &tools), None, &mut out);
        model.send(&[out.into()].into_iter().collect(), &mut |_| {}).await.unwrap();
    }
    let both = "mine,mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15";
    let betas: Vec<_> =
        server.seen().iter().map(|it| it.headers["anthropic-beta"].clone()).collect();
    assert_eq!(betas, [both, both, "mine"]);
}

#[tokio::test]
async fn an_error_that_names_the_appended_form_is_not_put_down_to_the_content() {
    for (tag, is_about_content) in [("tool_removal", false), ("image", true)] {
        let message =
            format!("messages.7.content.0: Input tag found using 'type' does not match: '{tag}'");
        let outcome =
            exchange(Wire::Messages, Answer::new(400, json!({ "error": { "message": message } })))
                .await;
        assert_eq!(outcome.result.unwrap_err().may_be_about_content, is_about_content);
    }
}
