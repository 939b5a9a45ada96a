use model_wire::{HttpModel, Provider, ProviderError, Wire};
use serde_json::json;
use turn_core::Model;

fn local(wire: Wire) -> Provider {
    Provider::new(wire, "http://127.0.0.1:1/v1")
}

#[test]
fn mistakes_are_found_when_the_model_is_made() {
    let chat = || local(Wire::Chat);
    let extra = |key: &str| chat().extra_body([(key.into(), json!(1))].into_iter().collect());
    let providers = [
        chat().with_base_url("localhost:8080"),
        chat().with_base_url(""),
        chat().api_key("hidden\nhidden"),
        chat().api_key("hidden\u{200b}"),
        chat().header("Authorization: hidden", ""),
        chat().secret_header("x-a", "hidden\r\nx-b: c"),
        chat().header("Content-Length", "1"),
        extra("messages"),
        extra("stream"),
        extra("tools"),
    ];
    insta::assert_snapshot!(providers.map(|it| it.model("m").unwrap_err().to_string()).join("\n"));
    assert_eq!(chat().model(" ").unwrap_err(), ProviderError::NoModel);
}

#[test]
fn capabilities_follow_the_wire_unless_they_were_set() {
    let of = |provider: Provider| {
        let capabilities = provider.model("m").unwrap().capabilities();
        (capabilities.max_tools, capabilities.binds_reasoning)
    };
    assert_eq!(of(local(Wire::Chat)), (Some(128), false));
    assert_eq!(of(local(Wire::Chat).with_wire(Wire::Messages)), (None, true));
    let few = local(Wire::Messages).capabilities(|it| it.max_tools = Some(9));
    assert_eq!(of(few.with_wire(Wire::Chat)), (Some(9), false));
}

#[test]
fn the_built_in_providers_are_known_by_name() {
    let rows = Provider::BUILTIN.iter().map(|name| {
        let provider = Provider::builtin(name).unwrap();
        format!("{name} {} {} {:?}", provider.wire(), provider.base_url(), provider.env_key())
    });
    insta::assert_snapshot!(Vec::from_iter(rows).join("\n"));
    assert!(Provider::builtin("other").is_none());
    assert_eq!(HttpModel::openai("m", "a\nb").unwrap_err(), ProviderError::Key);
}
