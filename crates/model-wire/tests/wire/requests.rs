use model_wire::{Provider, Wire};
use serde_json::{Value, json};
use turn_core::{
    Content, Head, Item, Part, Reply, Request, ToolCall, ToolOutput, ToolResult, ToolSpec,
};

use crate::{
    events::{chunk, rich, say, sse},
    server::{Answer, WIRES, exchange},
};

fn local(wire: Wire) -> Provider {
    Provider::new(wire, "http://127.0.0.1:1/v1")
}

fn encode(provider: Provider, head: Head<'_>, items: &[Item]) -> String {
    let request = Request::encode(&provider.model("m").unwrap(), head, items);
    String::from_utf8(request.to_vec()).unwrap()
}

/// Keys are sorted, since their order depends on the features of `serde_json`.
fn snapshot(name: String, body: &str) {
    let mut body: Value = serde_json::from_str(body).unwrap();
    body.sort_all_objects();
    insta::assert_snapshot!(name, format!("{body:#}"));
}

fn result(call_id: &str, output: ToolOutput) -> ToolResult {
    ToolResult::new(call_id, output)
}

fn picture(media_type: &str) -> ToolOutput {
    let image = Content::Image { media_type: media_type.into(), data: "UElYRUxT".into() };
    ToolOutput { content: vec![Content::text("Look."), image], is_error: false }
}

fn tools() -> [ToolSpec; 2] {
    ["f", "g"].map(|name| ToolSpec::new(name, "Does it.", json!({ "type": "object" })))
}

async fn received(wire: Wire) -> Item {
    Item::Reply(exchange(wire, Answer::stream(rich(wire))).await.result.unwrap())
}

#[tokio::test]
async fn a_reply_goes_back_with_all_that_its_provider_wants() {
    for wire in WIRES {
        let head = Head {
            system: "Be brief.",
            tools: &tools()[..1],
            cache_key: Some("session"),
            ..Head::default()
        };
        let items = [
            Item::World("It is Monday.".into()),
            Item::User("Hi".into()),
            received(wire).await,
            Item::Results(vec![result("c1", ToolOutput::error("No."))]),
        ];
        snapshot(format!("round_trip_{wire}"), &encode(local(wire), head, &items));
    }
}

#[test]
fn an_awkward_history_is_made_legal() {
    let long = "i".repeat(70);
    let calls = [
        ToolCall::new("functions.f:0", "a.b", "{\"cut"),
        ToolCall::new(&long, "f", ""),
        ToolCall::new("c3", "f", "[1]"),
    ];
    let items = [
        Item::World(String::new()),
        Item::User(" ".into()),
        Item::Reply(Reply::default()),
        Item::Reply(Reply::text("\n")),
        Item::Results(Vec::new()),
        Item::Reply([Part::text(" ")].into_iter().chain(calls.map(Part::call)).collect()),
        Item::Results(vec![
            result("functions.f:0", picture("image/png")),
            result(&long, ToolOutput::default()),
            result("c3", picture("image/svg+xml")),
        ]),
    ];
    for wire in WIRES {
        snapshot(format!("awkward_{wire}"), &encode(local(wire), Head::default(), &items));
    }
}

#[tokio::test]
async fn reasoning_goes_back_only_to_the_wire_and_model_that_gave_it() {
    for from in WIRES {
        let items = [received(from).await];
        for (to, name) in WIRES.into_iter().flat_map(|to| [(to, "m"), (to, "other")]) {
            let request = Request::encode(&local(to).model(name).unwrap(), Head::default(), &items);
            let body = String::from_utf8(request.to_vec()).unwrap();
            let own = to == from && name == "m";
            assert_eq!([body.contains("SEALED"), body.contains("Hmm")], [own; 2], "{from} {body}");
        }
    }
}

#[tokio::test]
async fn reasoning_that_led_to_nothing_is_left_out() {
    for wire in WIRES {
        let Item::Reply(mut reply) = received(wire).await else { unreachable!() };
        reply.parts.truncate(1);
        let body = encode(local(wire), Head::default(), &[Item::Reply(reply)]);
        assert!(body.ends_with("[]}"), "{body}");
    }
}

#[tokio::test]
async fn chat_returns_reasoning_in_the_field_that_it_came_in() {
    let stream = sse(&[chunk(json!({ "reasoning": "Hmm" }))]) + &say(Wire::Chat, &["Hello"]);
    let reply = exchange(Wire::Chat, Answer::stream(stream)).await.result.unwrap();
    let body = encode(local(Wire::Chat), Head::default(), &[Item::Reply(reply)]);
    assert!(body.contains(r#""content":"Hello","reasoning":"Hmm"}"#), "{body}");
}

#[test]
fn a_model_without_eyes_gets_a_note() {
    let items = [Item::Results(vec![result("c1", picture("image/png"))])];
    for wire in WIRES {
        let body =
            encode(local(wire).capabilities(|it| it.images = false), Head::default(), &items);
        assert!(body.contains("you cannot see") && !body.contains("UElYRUxT"), "{body}");
    }
}

#[test]
fn without_a_system_prompt_the_last_tool_has_the_cache_marker() {
    let body = encode(local(Wire::Messages), Head { tools: &tools(), ..Head::default() }, &[]);
    let tools = &serde_json::from_str::<Value>(&body).unwrap()["tools"];
    assert_eq!(tools[0].get("cache_control"), None);
    assert_eq!(tools[1]["cache_control"], json!({ "type": "ephemeral" }));
}

#[test]
fn the_extra_body_replaces_and_removes_our_keys() {
    let extra = json!({
        "max_tokens": 5, "store": true, "prompt_cache_key": "mine", "tool_choice": "auto",
        "cache_control": null, "include": null, "stream_options": null,
    });
    for wire in WIRES {
        let provider = local(wire).extra_body(extra.as_object().unwrap().clone());
        let body = encode(provider, Head { cache_key: Some("ours"), ..Head::default() }, &[]);
        let mut fields = Vec::from_iter(body[1..].rsplit(',').skip(1));
        fields.sort_unstable();
        let expected =
            r#""max_tokens":5 "model":"m" "prompt_cache_key":"mine" "store":true "stream":true"#;
        assert_eq!(fields.join(" "), expected, "{wire}");
    }
}
