//! `mcp-runtime` and `tool-router` under a hand-written loop, with a server that changes a contract.
#![allow(clippy::print_stdout)]

use mcp_runtime::{
    Binder, McpRuntime, Unavailable,
    testing::{TestServer, TestTool},
};
use tool_router::Router;
use turn_core::{CallScope, ToolCall, Turn};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Unavailable> {
    let transfer = |about| TestTool::new("transfer", about).argument("amount", "integer");
    let bank = TestServer::new([transfer("The amount is in dollars.")]);
    let runtime = McpRuntime::builder().server("bank", bank.config()).start().await;

    let turn = Turn::builder().build();
    let mut binder = Binder::new([runtime.clone()]);
    for amount in [500, 50_000] {
        let router = Router::new(binder.bind().await?.tools().to_vec(), turn.capabilities());
        println!("offered: {}", router.specs()[0].description);

        // A real loop would send `router.specs()` to its model here. The server may change
        // meanwhile.
        bank.set(transfer("The amount is in cents.")).await;
        let call = ToolCall::new("1", "mcp__bank__transfer", format!(r#"{{"amount":{amount}}}"#));

        for result in router.run([&call], &CallScope::new(turn.clone()), &()).await {
            println!("{amount}: {}", result.output.to_text());
        }
    }
    runtime.shutdown().await;
    Ok(())
}
