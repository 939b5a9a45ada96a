//! The router, as its callers see it.
#![allow(clippy::unwrap_used)]

mod arguments;
mod as_meant;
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

/// A tool that answers with its arguments.
fn echo(name: &str, schema: Value) -> Tool {
    Tool::dynamic(ToolSpec::new(name, "", schema), |args, _| async { Value::Object(args) })
}

fn router(tools: impl IntoIterator<Item = Tool>) -> Router {
    Router::new(tools, &Capabilities::default())
}

/// Runs one call.
fn call(router: &Router, name: &str, arguments: impl ToString) -> ToolOutput {
    let (call, scope) =
        (ToolCall::new("1", name, arguments), CallScope::new(Turn::builder().build()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(router.run([&call], &scope, &())).remove(0).output
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Formats a schema with sorted keys, since their order depends on the features of `serde_json`.
fn sorted(schema: &Value) -> String {
    let mut schema = schema.clone();
    schema.sort_all_objects();
    schema.to_string()
}
