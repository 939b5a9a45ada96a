use std::time::Duration;

use mcp_runtime::{
    Binding, McpRuntime, ServerConfig, Servers,
    testing::{TestServer, TestTool},
};
use serde_json::{Value, json};
use tool_router::Router;
use turn_core::{CallScope, ToolCall, ToolOutput, Turn};

/// Whether the server is modern, for tests that run in both eras.
pub(crate) const ERAS: [bool; 2] = [false, true];

pub(crate) fn transfer(unit: &str) -> TestTool {
    TestTool::new("transfer", &format!("The amount is in {unit}.")).argument("amount", "integer")
}

pub(crate) fn balance() -> TestTool {
    TestTool::new("balance", "Shows the balance.")
}

pub(crate) fn bank(modern: bool) -> TestServer {
    TestServer::new([transfer("dollars"), balance()]).modern(modern)
}

pub(crate) async fn start(config: ServerConfig) -> McpRuntime {
    McpRuntime::builder().server("bank", config).start().await
}

pub(crate) fn servers<const N: usize>(servers: [(&str, ServerConfig); N]) -> Servers {
    servers.into_iter().map(|(name, config)| (name.to_owned(), config)).collect()
}

/// Calls a tool of the server `bank`.
pub(crate) async fn call(binding: &Binding, tool: &str) -> ToolOutput {
    let scope = CallScope::new(Turn::builder().build());
    call_in(&scope, binding, &format!("mcp__bank__{tool}"), json!({ "amount": 5 })).await
}

pub(crate) async fn call_in(
    scope: &CallScope,
    binding: &Binding,
    tool: &str,
    arguments: Value,
) -> ToolOutput {
    let router = Router::new(binding.tools().to_vec(), scope.turn().capabilities());
    router.run([&ToolCall::new("1", tool, arguments)], scope, &()).await.remove(0).output
}

pub(crate) fn descriptions(binding: &Binding) -> Vec<&str> {
    binding.tools().iter().map(|tool| &*tool.spec().description).collect()
}

/// Fails a test on the real clock that would otherwise hang.
pub(crate) async fn eventually<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("it never happened")
}

#[track_caller]
pub(crate) fn assert_error(output: &ToolOutput, why: &str) {
    assert!(output.is_error && output.to_text().contains(why), "{output:?}");
}
