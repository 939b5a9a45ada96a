#![doc = include_str!("../README.md")]

mod backlog;
mod binder;
mod binding;
mod call;
mod callers;
mod catalog;
mod config;
mod connection;
mod dial;
mod elicitation;
mod error;
mod exchange;
mod freshness;
mod handshake;
#[cfg(feature = "http")]
mod http;
mod keeper;
mod lines;
mod listing;
mod mend;
mod mentions;
#[cfg(feature = "oauth")]
mod oauth;
mod observed;
mod outbox;
mod output;
mod resources;
mod revision;
mod runtime;
mod stdio;
mod supervisor;
#[cfg(feature = "testing")]
pub mod testing;

pub use binder::Binder;
pub use binding::Binding;
pub use config::{ApprovalMode, ServerConfig, Servers, Stdio};
pub use elicitation::{Answer, Elicitor, Question};
pub use error::Unavailable;
#[cfg(feature = "http")]
pub use http::Http;
#[cfg(feature = "oauth")]
pub use oauth::{Login, LoginError, TokenStore};
pub use revision::{Server, ServerState};
pub use runtime::{ConfigSource, McpRuntime, McpRuntimeBuilder};
