//! The rules that a history must follow for each model, whichever models wrote it.

use model_wire::{Provider, Wire};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};
use turn_core::{Attachment, Content, Head, Item, Part, Reply, ToolCall, ToolOutput, ToolResult};

use crate::{
    events::{call, chunk, sse, stop},
    server::{Answer, Server, ask, encode_as_a_loop_does},
};

fn messages(wire: Wire, model: &str, items: &[Item]) -> Vec<Value> {
    let model = Provider::new(wire, "https://gateway.example/v1").model(model).unwrap();
    let body: Value =
        serde_json::from_slice(&encode_as_a_loop_does(&model, Head::default(), items).to_vec())
            .unwrap();
    body.get("input").unwrap_or(&body["messages"]).as_array().unwrap().clone()
}

fn roles(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|it| it["role"].as_str().or(it["type"].as_str()).unwrap()).collect()
}

fn calling(id: &str, output: ToolOutput) -> Vec<Item> {
    let reply = [Part::call(ToolCall::new(id, "f", "{}"))].into_iter().collect();
    vec![Item::Reply(reply), Item::Results(vec![ToolResult::new(id, output)])]
}

fn world(text: &str) -> Item {
    Item::World(text.to_owned())
}

fn user(text: &str) -> Item {
    Item::User(text.to_owned())
}

/// Receives a reply from the model `name` on Chat, and returns it with a result for its call.
async fn exchange_with(name: &str, stream: String) -> Vec<Item> {
    let server = Server::start([Answer::stream(stream + &stop(Wire::Chat))]).await;
    let reply = ask(&server.provider(Wire::Chat).model(name).unwrap()).await.result.unwrap();
    let result = ToolResult::new(&reply.calls().next().unwrap().id, ToolOutput::text("Done."));
    vec![user("Hi"), Item::Reply(reply), Item::Results(vec![result])]
}

#[test]
fn an_update_is_a_system_message_where_one_can_be_appended_and_otherwise_joins_its_neighbour() {
    let items = [
        vec![world("Monday"), user("Hi")],
        calling("c1", ToolOutput::text("Done.")),
        vec![world("Tuesday")],
    ]
    .concat();
    for (wire, model, expected) in [
        (Wire::Chat, "qwen3", "user assistant tool"),
        (Wire::Chat, "gpt-5.2", "system user assistant tool system"),
        (Wire::Responses, "m", "user function_call function_call_output"),
        (
            Wire::Responses,
            "gpt-6.2-sol",
            "developer user function_call function_call_output developer",
        ),
        (Wire::Messages, "claude-sonnet-5", "user assistant user"),
        (Wire::Messages, "anthropic/claude-opus-5.6", "user assistant user"),
        (Wire::Messages, "claude-opus-5-6", "user system assistant user system"),
    ] {
        assert_eq!(roles(&messages(wire, model, &items)).join(" "), expected, "{model}");
    }
    let inline = messages(Wire::Chat, "qwen3", &items);
    assert_eq!(
        [&inline[0]["content"], &inline[2]["content"]],
        ["Monday\n\nHi", "Done.\n\nTuesday"]
    );
}

#[test]
fn an_update_between_two_user_messages_keeps_its_place() {
    let items = [user("Old"), world("The above is old."), user("New"), world("Monday")];
    let sent = messages(Wire::Messages, "claude-opus-5-6", &items);
    assert_eq!(roles(&sent), ["user", "system"]);
    assert_eq!(sent[0]["content"][1]["text"], "The above is old.");
}

#[tokio::test]
async fn a_call_id_goes_back_unchanged_only_to_the_model_that_made_it() {
    let items = exchange_with("m", call(Wire::Chat, "functions.f:0", "{}")).await;
    let id_for = |model| {
        let sent = messages(Wire::Chat, model, &items);
        assert_eq!(sent[1]["tool_calls"][0]["id"], sent[2]["tool_call_id"]);
        assert_eq!(sent[1]["tool_calls"][0].get("extra_content"), None);
        sent[2]["tool_call_id"].as_str().unwrap().to_owned()
    };
    assert_eq!(
        ["m", "anthropic/claude-sonnet-4.5", "devstral-small-2"].map(id_for),
        ["functions.f:0", "functions_f_0_4be0e962e9dcd7b8", "0ah9octuf"]
    );
}

#[tokio::test]
async fn gemini_gets_its_own_signature_back_and_a_stand_in_for_other_calls() {
    let signed = json!({ "google": { "thought_signature": "SIGNED" } });
    let fragment = json!({ "id": "c1", "function": { "name": "f" }, "extra_content": signed });
    let items =
        exchange_with("gemini-3.5-flash", sse(&[chunk(json!({ "tool_calls": [fragment] }))])).await;
    let signature = |model| {
        messages(Wire::Chat, model, &items)[1]["tool_calls"][0]["extra_content"]["google"]["thought_signature"].clone()
    };
    assert_eq!(
        ["gemini-3.5-flash", "gemini-4-neon", "gemini-2.5-pro"].map(signature),
        [json!("SIGNED"), json!("skip_thought_signature_validator"), Value::Null]
    );
}

#[tokio::test]
async fn the_same_model_at_another_provider_gets_none_of_the_first_ones_data() {
    let details = json!([{ "type": "reasoning.encrypted", "data": "SEALED" }]);
    let thinking = sse(&[chunk(json!({ "reasoning_details": details }))]);
    let items = exchange_with("m", thinking + &call(Wire::Chat, "c1", "{}")).await;
    let gets_the_data = |provider: Provider| {
        let request = encode_as_a_loop_does(&provider.model("m").unwrap(), Head::default(), &items);
        String::from_utf8(request.to_vec()).unwrap().contains("SEALED")
    };
    let same = Provider::new(Wire::Chat, "https://gateway.example/v1");
    assert_eq!([same.clone(), same.named("other")].map(gets_the_data), [true, false]);
}

#[tokio::test]
async fn a_think_block_goes_back_in_its_tags_only_to_the_model_that_wrote_it() {
    let thinking = sse(&[chunk(json!({ "content": "<think>Look first.</think>" }))]);
    let items = exchange_with("m", thinking + &call(Wire::Chat, "c1", "{}")).await;
    let content = |model| messages(Wire::Chat, model, &items)[1]["content"].clone();
    assert_eq!(["m", "other"].map(content), [json!("<think>Look first.</think>\n\n"), Value::Null]);
}

/// Any history that a session or an embedder can produce.
fn any_history() -> impl Strategy<Value = Vec<Item>> {
    let image = Content::Image { media_type: "image/png".into(), data: "AAAA".into() };
    let entries = vec![
        vec![user("Hi")],
        vec![world("Monday")],
        vec![Item::Attachments(vec![Attachment::new("a.png", "image/png", "AAAA")]), user("See.")],
        vec![Item::Reply(Reply::text("Hello"))],
        vec![Item::Reply(Reply::default())],
        calling("a.b:0", ToolOutput::text("Done.")),
        calling("c2", ToolOutput { content: vec![image], is_error: false }),
    ];
    prop::collection::vec(select(entries), 1..10).prop_map(|entries| entries.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 256,
        rng_seed: RngSeed::Fixed(27),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn roles_alternate_for_an_unknown_chat_template(items in any_history()) {
        let sent = messages(Wire::Chat, "m", &items);
        let speakers = sent.iter().filter(|it| it["role"] != "tool" && it.get("tool_calls").is_none());
        for (index, message) in speakers.enumerate() {
            prop_assert_eq!(&message["role"], ["user", "assistant"][index % 2], "{:?}", roles(&sent));
        }
        prop_assert!(sent.last().is_none_or(|last| last["role"] != "assistant"));
    }

    #[test]
    fn a_system_message_follows_a_user_turn_and_precedes_a_reply(items in any_history()) {
        let sent = messages(Wire::Messages, "claude-opus-5-6", &items);
        let roles = roles(&sent);
        for index in (0..roles.len()).filter(|&index| roles[index] == "system") {
            prop_assert!(index > 0 && roles[index - 1] == "user", "{roles:?}");
            prop_assert!(roles.get(index + 1).is_none_or(|next| *next == "assistant"), "{roles:?}");
        }
    }

    #[test]
    fn no_update_or_prompt_is_lost(
        items in any_history(),
        (wire, model) in select(vec![
            (Wire::Chat, "m"),
            (Wire::Responses, "m"),
            (Wire::Responses, "gpt-6.2-sol"),
            (Wire::Messages, "m"),
            (Wire::Messages, "claude-opus-5-6"),
        ]),
    ) {
        let sent = json!(messages(wire, model, &items)).to_string();
        for (item, text) in [(world("Monday"), "Monday"), (user("Hi"), "Hi")] {
            prop_assert_eq!(sent.matches(text).count(), items.iter().filter(|it| **it == item).count());
        }
    }
}
