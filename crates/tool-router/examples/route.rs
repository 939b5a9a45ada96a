//! Adapts a tool that has an illegal name and a union at its root, searches for it, and calls it.
#![allow(clippy::print_stdout)]

use serde_json::json;
use tool_router::{Router, Tool, ToolIndex};
use turn_core::{CallScope, ToolCall, ToolSpec, Turn};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let schema = json!({ "oneOf": [
        { "properties": { "city": { "type": "string" } }, "required": ["city"] },
        { "properties": { "postcode": { "type": "integer" } }, "required": ["postcode"] },
    ]});
    let spec = ToolSpec::new("weather.getForecast", "Tomorrow's weather.", schema);
    let forecast = Tool::dynamic(spec, |_, _| async { "Sunny." }).namespace("met");
    let clock = Tool::typed("clock", "The time of day.", |(), _| async { "Noon." });

    let turn = Turn::builder().build();
    let found = ToolIndex::new(&[clock, forecast]).search("forecast for Oslo", 1);
    let router = Router::new(found, turn.capabilities());
    let spec = &router.specs()[0];
    println!("{} {:#}", spec.name, spec.schema);

    let calls = [r#"{"city": "Oslo"}"#, "{}"].map(|json| ToolCall::new(json, &*spec.name, json));
    for result in router.run(&calls, &CallScope::new(turn), &()).await {
        println!("\n{} returns: {}", result.call_id, result.output.to_text());
    }
}
