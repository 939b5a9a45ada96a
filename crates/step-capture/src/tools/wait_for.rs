//! The tool through which the model waits for something that is still starting.

use std::sync::Arc;

use mcp_runtime::{McpRuntime, Server, ServerState};
use schemars::JsonSchema;
use serde::Deserialize;
use tool_router::Tool;
use turn_core::{CallContext, Readiness};

use crate::world::describe_server_state;

/// Returns the `wait_for` tool, which can wait for the servers in `runtimes` and for the Turn's
/// environments.
pub(crate) fn wait_for(runtimes: Vec<McpRuntime>) -> Tool {
    let description = "Waits for an MCP server or an environment that is still starting. \
                 You can use it in your next reply.";
    Tool::typed("wait_for", description, move |args, context| wait(runtimes.clone(), args, context))
        .without_checkpoint()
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
    if let Some((environment, _)) =
        context.turn().environments().find(|(environment, _)| environment.name() == name)
    {
        environment.started().await;
        return match environment.readiness() {
            Readiness::Ready => ready(),
            Readiness::Failed(reason) => Err(format!("`{name}` failed: {reason}")),
            _ => Err(format!("`{name}` is still starting.")),
        };
    }
    let find =
        |servers: &[Arc<Server>]| servers.iter().find(|server| server.name() == name).cloned();
    // If two runtimes have a server with this name, the later one is in use.
    for runtime in runtimes.iter().rev() {
        let started = |servers: &[_]| {
            find(servers).is_none_or(|server| server.state() != ServerState::Starting)
        };
        match find(&runtime.wait_until(started).await) {
            Some(server) if server.state() == ServerState::Ready => return ready(),
            Some(server) => return Err(format!("`{name}`: {}", describe_server_state(&server))),
            None => {}
        }
    }
    Err("No server or environment has that name.".to_owned())
}
