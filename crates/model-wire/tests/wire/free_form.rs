//! Free-form tools, which take raw text on Responses and JSON everywhere else.

use insta::assert_snapshot;
use model_wire::{HttpModel, Provider, Wire};
use serde_json::{Value, json};
use turn_core::{
    FreeForm, Head, Item, Model, Part, Reply, Request, ToolCall, ToolChanges, ToolOutput,
    ToolResult, ToolSpec,
};

use crate::{
    events::{item, sse, stop},
    server::{Answer, exchange},
};

const TEXT: &str = "say \"hi\"\n";

fn model(wire: Wire, name: &str) -> HttpModel {
    Provider::new(wire, "https://gateway.test/v1").model(name).unwrap()
}

fn tool(name: &str, free_form: Option<FreeForm>) -> ToolSpec {
    let mut spec = ToolSpec::new(name, "Does it.", json!({ "type": "object" }));
    spec.free_form = free_form;
    spec
}

fn tools() -> [ToolSpec; 3] {
    [
        tool("any", Some(FreeForm::default())),
        tool("json", None),
        tool("patch", Some(FreeForm::lark("start: /.+/"))),
    ]
}

/// Returns a reply that calls one tool in both forms, and its results.
fn history() -> [Item; 2] {
    let calls = [
        ToolCall::free_form("c1", "patch", TEXT),
        ToolCall::new("c2", "patch", json!({ "input": TEXT })),
    ];
    let results = ["c1", "c2"].map(|id| ToolResult::new(id, ToolOutput::text("Done.")));
    [Item::Reply(calls.map(Part::call).into_iter().collect()), Item::Results(results.into())]
}

fn encode(model: &HttpModel, tools: &[ToolSpec], items: &[Item]) -> Value {
    parse(&Request::encode(model, Head { tools, ..Head::default() }, items).to_vec())
}

/// Keys are sorted, since their order depends on the features of `serde_json`.
fn parse(body: &[u8]) -> Value {
    let mut body: Value = serde_json::from_slice(body).unwrap();
    body.sort_all_objects();
    body
}

fn lines(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|entry| format!("{entry}\n")).collect()
}

#[test]
fn gpt_gets_custom_tools_and_each_call_in_the_form_that_it_was_made() {
    let model = model(Wire::Responses, "gpt-5.1");
    let body = encode(&model, &tools(), &history());
    assert_snapshot!(lines(&body["tools"]) + &lines(&body["input"]), @r#"
    {"description":"Does it.","name":"any","type":"custom"}
    {"description":"Does it.","name":"json","parameters":{"type":"object"},"strict":false,"type":"function"}
    {"description":"Does it.","format":{"definition":"start: /.+/","syntax":"lark","type":"grammar"},"name":"patch","type":"custom"}
    {"call_id":"c1","input":"say \"hi\"\n","name":"patch","type":"custom_tool_call"}
    {"arguments":"{\"input\":\"say \\\"hi\\\"\\n\"}","call_id":"c2","name":"patch","type":"function_call"}
    {"call_id":"c1","output":"Done.","type":"custom_tool_call_output"}
    {"call_id":"c2","output":"Done.","type":"function_call_output"}
    "#);
    // The history is encoded in the same way once the tool is gone.
    assert_eq!(encode(&model, &[], &history())["input"], body["input"]);
}

#[test]
fn other_models_and_wires_get_json() {
    let json_tools = tools().map(|spec| tool(&spec.name, None));
    let mut json_history = history();
    let Item::Reply(Reply { parts, .. }) = &mut json_history[0] else { unreachable!() };
    parts[0] = Part::call(ToolCall::new("c1", "patch", json!({ "input": TEXT })));

    for (wire, name) in [
        (Wire::Responses, "gpt-4.1"),
        (Wire::Responses, "gpt-5-chat-latest"),
        (Wire::Responses, "gpt-oss-120b"),
        (Wire::Responses, "openai/gpt-6.2-sol"),
        (Wire::Responses, "unknown"),
        (Wire::Chat, "gpt-6.2-sol"),
        (Wire::Messages, "claude-opus-5-6"),
    ] {
        let model = model(wire, name);
        let expected = encode(&model, &json_tools, &json_history);
        assert_eq!(encode(&model, &tools(), &history()), expected, "{name}");
    }
}

#[test]
fn a_call_whose_text_was_removed_is_sent_as_json_with_its_result() {
    let mut history = history();
    let Item::Reply(Reply { parts, .. }) = &mut history[0] else { unreachable!() };
    let Part::Call { call, .. } = &mut parts[0] else { unreachable!() };
    call.arguments = "{}".to_owned();
    assert!(
        !encode(&model(Wire::Responses, "gpt-5.1"), &[], &history).to_string().contains("custom")
    );
}

#[test]
fn appended_tools_are_custom_too() {
    let model = model(Wire::Responses, "gpt-6.2-sol");
    let appender = model.tool_appender().unwrap();
    let tools = tools();
    let (before, after) = (&tools[..2], &tools[1..]);
    let mut body = Vec::new();
    appender.head(Head { tools: before, ..Head::default() }, &mut body);
    appender.exchange(&[Item::User("Hi".into())], true, true, &mut body);
    appender.tail(&ToolChanges::between(before, after), Some(after), &mut body);

    let body = parse(&body);
    assert_eq!(body["input"][0]["tools"][0]["type"], "custom");
    assert_eq!(body["input"][3]["tools"][0]["format"]["syntax"], "lark");
    assert_snapshot!(body["tool_choice"]["tools"], @r#"[{"name":"json","type":"function"},{"name":"patch","type":"custom"}]"#);
}

#[tokio::test]
async fn a_streamed_call_is_decoded_only_once_it_is_finished() {
    let call = |input| json!({ "type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": input });
    let start = sse(&[
        json!({ "type": "response.output_item.added", "item": call("") }),
        json!({ "type": "response.custom_tool_call_input.delta", "delta": TEXT }),
    ]);
    let end = stop(Wire::Responses);

    let stream = [&*start, &sse(&[item(call(TEXT))]), &end].concat();
    let outcome = exchange(Wire::Responses, Answer::stream(stream)).await;
    assert_eq!(outcome.text, "");
    let reply = outcome.result.unwrap();
    assert_eq!(reply.parts, [Part::call(ToolCall::free_form("c1", "patch", TEXT))]);
    // A journal stores the reply as JSON.
    assert_eq!(serde_json::from_value::<Reply>(json!(reply)).unwrap(), reply);

    assert!(exchange(Wire::Responses, Answer::stream(start + &end)).await.result.is_err());
}
