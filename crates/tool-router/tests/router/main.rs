//! The router, as its callers see it.
#![allow(clippy::unwrap_used)]

mod arguments;
mod names;
mod outputs;
mod running;
mod schemas;
mod search;

use futures::FutureExt;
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

/// Runs one call of a tool that never waits.
fn call(router: &Router, name: &str, arguments: impl ToString) -> ToolOutput {
    let (call, scope) =
        (ToolCall::new("1", name, arguments), CallScope::new(Turn::builder().build()));
    router.run([&call], &scope, &()).now_or_never().unwrap().remove(0).output
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
