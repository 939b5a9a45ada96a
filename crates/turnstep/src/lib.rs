#![doc = include_str!("../README.md")]

#[cfg(feature = "exec")]
pub use exec_env as exec;
pub use exec_env::LocalFolder;
pub use mcp_runtime::{self as mcp, McpRuntime, ServerConfig};
pub use model_wire as wire;
#[cfg(any(feature = "responses", feature = "chat", feature = "messages"))]
pub use model_wire::{HttpModel, Provider, Wire};
pub use step_capture::{self as capture, Step};
pub use tool_router::{self as tools, Json, Tool};
pub use turn_core::*;
pub use turn_loop::*;

/// Stand-ins for the model, an MCP server and an environment, to test an agent offline.
#[cfg(feature = "testing")]
pub mod testing {
    #[cfg(feature = "exec")]
    pub use exec_env::testing::*;
    pub use mcp_runtime::testing::*;
    pub use model_wire::{ScriptedModel, ScriptedRequest};
}
