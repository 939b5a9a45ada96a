//! Starts and restarts servers, and publishes their state as revisions.

mod connection_task;
mod context;
mod revision;
mod runtime;
mod server;
mod start;
mod supervisor;

pub(crate) use self::revision::Revision;
#[cfg(test)]
pub(crate) use self::{context::Context, revision::Revisions, server::Definition};
pub use self::{
    runtime::{ConfigSource, McpRuntime, McpRuntimeBuilder},
    server::{Server, ServerState},
};
