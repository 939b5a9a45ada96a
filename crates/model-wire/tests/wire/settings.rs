//! The effort, the schema for an answer, and the way back from recorded settings.

use model_wire::{HttpModel, Provider, ToolChangeMode, Wire};
use serde_json::{Value, json};
use turn_core::{Head, Model, Request, ToolSpec};

use crate::server::WIRES;

fn provider(wire: Wire) -> Provider {
    Provider::new(wire, "https://models.example/v1")
}

fn body(model: &dyn Model, head: Head<'_>) -> Value {
    serde_json::from_slice(&Request::encode(model, head, &[]).to_vec()).unwrap()
}

fn object(properties: Value) -> Value {
    json!({ "type": "object", "properties": properties })
}

#[test]
fn a_turns_effort_wins_over_the_providers_and_leaves_the_extra_body_beside_it() {
    let extra = json!({ "reasoning": { "summary": "auto" } }).as_object().cloned().unwrap();
    let model = provider(Wire::Responses).extra_body(extra).effort("low").model("m").unwrap();
    let reasoning = |effort| body(&model, Head { effort, ..Head::default() })["reasoning"].take();
    assert_eq!(reasoning(None), json!({ "effort": "low", "summary": "auto" }));
    assert_eq!(reasoning(Some("high")), json!({ "effort": "high", "summary": "auto" }));
}

#[test]
fn structured_output_goes_by_the_models_name_unless_it_is_set() {
    let schema = object(json!({ "a": { "type": "string" } }));
    let takes =
        |provider: Provider, name| provider.model(name).unwrap().takes_answer_schema(&schema);
    assert!(
        takes(provider(Wire::Chat), "gpt-5.4")
            && takes(provider(Wire::Messages), "claude-haiku-4-5")
    );
    assert!(
        !takes(provider(Wire::Chat), "qwen3")
            && !takes(provider(Wire::Messages), "claude-opus-4-1")
    );
    assert!(takes(provider(Wire::Chat).structured_output(true), "qwen3"));
    assert!(!takes(provider(Wire::Chat).structured_output(false), "gpt-5.4"));
}

#[test]
fn no_schema_is_narrowed_so_that_a_right_answer_cannot_be_given() {
    let [openai, anthropic] =
        [HttpModel::openai("gpt-6", "k"), HttpModel::anthropic("claude-opus-5", "k")]
            .map(Result::unwrap);
    let text = json!({ "type": "string" });
    let many: Value = (0..25).map(|n| (n.to_string(), text.clone())).collect();
    for (property, is_strict, is_closed) in [
        (json!({ "oneOf": [text, { "type": "null" }] }), true, true),
        (json!({ "type": "array", "items": text, "minItems": 2 }), true, true),
        (object(json!({ "optional": text })), false, true),
        (object(many), false, false),
        (json!({ "type": "object", "additionalProperties": text }), false, false),
        (json!({ "type": "object" }), false, false),
        (json!({ "type": "array", "prefixItems": [text], "items": text }), false, false),
        (json!({}), false, false),
    ] {
        let schema =
            json!({ "type": "object", "properties": { "a": property }, "required": ["a"] });
        let sent = body(&openai, Head { answer_schema: Some(&schema), ..Head::default() });
        let format = &sent["text"]["format"];
        assert_eq!(
            (format["strict"] == true, format["schema"] != schema),
            (is_strict, is_strict),
            "{schema}"
        );
        assert_eq!(anthropic.takes_answer_schema(&schema), is_closed, "{schema}");
    }
}

#[test]
fn a_model_can_be_given_the_settings_of_another_on_its_wire() {
    for wire in WIRES {
        let extra = json!({ "temperature": 0, "store": null }).as_object().cloned().unwrap();
        let set =
            provider(wire).extra_body(extra).effort("high").tool_changes(ToolChangeMode::Rewrite);
        let set = set
            .structured_output(true)
            .capabilities(|it| (it.images, it.parallel_calls) = (false, false));
        let set =
            set.capabilities(|it| it.max_output_tokens -= usize::from(wire != Wire::Responses));
        let [set, usual] = [set, provider(wire)].map(|it| it.model("m").unwrap());
        for (from, to) in [(&set, &usual), (&usual, &set)] {
            let restored = from.with_settings(&to.settings()).unwrap();
            assert_eq!(restored.capabilities(), to.capabilities());
            assert_eq!(
                (restored.settings(), body(&*restored, Head::default())),
                (to.settings(), body(to, Head::default()))
            );
        }
    }
    let [chat, messages] = [Wire::Chat, Wire::Messages].map(|it| provider(it).model("m").unwrap());
    assert!(chat.with_settings(&messages.settings()).is_none());
}

#[test]
fn an_optional_enum_has_no_type_for_anthropic() {
    let mood = json!({ "type": ["string", "null"], "enum": ["calm", null] });
    let schema = object(json!({ "mood": mood }));
    let model = HttpModel::anthropic("claude-opus-5-6", "k").unwrap();
    let sent = body(&model, Head { answer_schema: Some(&schema), ..Head::default() });
    let properties = &sent["output_config"]["format"]["schema"]["properties"];
    assert_eq!(properties["mood"], json!({ "enum": ["calm", null] }));
}

#[test]
fn properties_keep_their_order_with_or_without_preserve_order() {
    let text = json!({ "type": "string" });
    let inner = json!({
        "type": "object",
        "properties": { "inner_b": text, "inner_a": text },
        "required": ["inner_b", "inner_a"],
    });
    let schema = json!({
        "type": "object",
        "properties": { "reasons": inner, "notes": { "type": ["string", "null"] }, "a_verdict": text },
        "required": ["reasons", "a_verdict"],
    });
    let tools = [ToolSpec::new("f", "", schema.clone())];
    let heads = [
        Head { answer_schema: Some(&schema), ..Head::default() },
        Head { tools: &tools, ..Head::default() },
    ];
    for (wire, head) in WIRES.into_iter().flat_map(|wire| heads.map(|head| (wire, head))) {
        let request = Request::encode(&provider(wire).model("m").unwrap(), head, &[]);
        let sent = String::from_utf8(request.to_vec()).unwrap();
        let names = ["reasons", "inner_b", "inner_a", "notes", "a_verdict"];
        assert!(
            names.map(|name| sent.find(&format!("\"{name}\":")).unwrap()).is_sorted(),
            "{sent}"
        );
    }
}
