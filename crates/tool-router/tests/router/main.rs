//! Tests the router through its public API.
#![allow(clippy::unwrap_used)]

mod aliases;
mod arguments;
mod coercion;
mod free_form;
#[cfg(feature = "images")]
mod images;
mod names;
mod outputs;
mod results;
mod running;
mod schemas;
mod search;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tool_router::{Router, Tool};
use turn_core::{CallScope, Capabilities, ToolCall, ToolOutput, ToolSpec, Turn};

/// Creates a tool that returns its arguments.
fn echo(name: &str, schema: Value) -> Tool {
    Tool::dynamic(ToolSpec::new(name, "", schema), |args, _| async { Value::Object(args) })
}

fn router(tools: impl IntoIterator<Item = Tool>) -> Router {
    Router::new(tools, &Capabilities::default())
}

/// Calls the tool `name` with JSON `arguments`, and returns its output.
fn call(router: &Router, name: &str, arguments: impl ToString) -> ToolOutput {
    run_call(router, &ToolCall::new("1", name, arguments))
}

fn run_call(router: &Router, call: &ToolCall) -> ToolOutput {
    let scope = CallScope::new(Turn::builder().build());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(router.run([call], &scope, &())).remove(0).output
}

/// Returns a proptest configuration that runs the same cases every time.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Formats a schema with sorted keys, since their order depends on the features of `serde_json`.
fn sorted(schema: &Value) -> String {
    let mut schema = schema.clone();
    schema.sort_all_objects();
    schema.to_string()
}
