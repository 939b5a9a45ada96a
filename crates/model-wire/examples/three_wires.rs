//! A scripted model calls a tool, and the conversation is then written for each wire.
#![allow(clippy::print_stdout)]

use model_wire::{Provider, ScriptedModel, Wire};
use serde_json::json;
use turn_core::{Head, Item, Model, Request, ToolOutput, ToolResult, ToolSpec};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tools = [ToolSpec::new("clock", "Tells the time.", json!({ "type": "object" }))];
    let head = Head { system: "Be brief.", tools: &tools, ..Head::default() };
    let mut items = vec![Item::User("What time is it?".into())];

    let model = ScriptedModel::new().call("clock", json!({}));
    let reply = model.send(&Request::encode(&model, head, &items), &mut drop).await?;
    let results = reply
        .calls()
        .map(|call| ToolResult::new(call.id.clone(), ToolOutput::text("noon")))
        .collect();
    items.extend([Item::Reply(reply), Item::Results(results)]);

    for wire in [Wire::Responses, Wire::Chat, Wire::Messages] {
        let model = Provider::new(wire, "http://127.0.0.1:8080/v1").model("smollm2")?;
        let request = Request::encode(&model, head, &items);
        println!("{wire}:\n{}\n", String::from_utf8(request.to_vec())?);
    }
    Ok(())
}
