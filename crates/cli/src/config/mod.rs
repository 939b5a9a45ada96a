//! The config: its keys, the files that it comes from, and what is built from it.

mod codex;
mod file;
mod keys;
mod layer;
mod loader;
mod model;
mod reload;
mod servers;
mod settings;
mod variables;

pub(crate) use self::{
    layer::Layer,
    loader::{Loaded, Loader},
    reload::Reloader,
    settings::{BuiltinTool, Config, ProviderConfig, RemoteSandbox, ServerEntry, ToolSearch},
};
