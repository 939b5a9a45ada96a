//! The config's keys, and the files and overrides that set them.

mod codex;
mod file;
mod keys;
mod layer;
pub(crate) mod mcp_json;
mod placeholders;
pub(crate) mod tool_lists;
mod typos;
mod variables;

pub use self::layer::Override;
pub(crate) use self::{
    codex::merge,
    file::ConfigFile,
    keys::{
        AuthCommand, BuiltinTool, CodeMode, PassedVariable, PriceEntry, ProviderConfig,
        RemoteSandbox, ServerEntry, Settings, TRANSPORT_HINT, ToolSearch, WebSearch,
    },
    layer::Layer,
};
