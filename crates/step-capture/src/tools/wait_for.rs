//! The tool through which the model waits for something that is still starting.

use std::sync::Arc;

use mcp_runtime::{McpRuntime, Server, ServerState};
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{CallContext, Readiness};

use crate::world::state_of;

pub(crate) fn wait_for(runtimes: Vec<McpRuntime>) -> Tool {
    let about = "Waits for an MCP server or an environment that is still starting. \
                 What it offers is there from your next reply on.";
    Tool::typed("wait_for", about, move |args, context| wait(runtimes.clone(), args, context))
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// The name of the server or environment.
    name: String,
}

async fn wait(
    runtimes: Vec<McpRuntime>,
    args: Wait,
    context: CallContext,
) -> Result<String, String> {
    let name = args.name.as_str();
    let ready = || Ok(format!("`{name}` is ready."));
    if let Some((environment, _)) = context.turn().environments().find(|(it, _)| it.name() == name)
    {
        environment.started().await;
        return match environment.readiness() {
            Readiness::Ready => ready(),
            Readiness::Failed(reason) => Err(format!("`{name}` failed: {reason}")),
            _ => Err(format!("`{name}` is still starting.")),
        };
    }
    let find = |servers: &[Arc<Server>]| servers.iter().find(|it| it.name() == name).cloned();
    for runtime in runtimes.iter().rev() {
        let started = |all: &[_]| find(all).is_none_or(|it| it.state() != ServerState::Starting);
        match find(&runtime.wait_until(started).await) {
            Some(server) if server.state() == ServerState::Ready => return ready(),
            Some(server) => return Err(format!("`{name}`: {}", state_of(&server))),
            None => {}
        }
    }
    Err("No server or environment has that name.".to_owned())
}
