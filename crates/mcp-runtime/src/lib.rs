#![doc = include_str!("../README.md")]

// Each group imports only from the groups above it. `.ci/crates` checks this.
mod error;
#[cfg(feature = "http")]
mod http_client;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;

mod config;

#[cfg(feature = "oauth")]
mod oauth;

mod transport;

mod call;

mod catalog;

mod life_cycle;

mod binding;

pub use binding::{Binder, Binding, TurnRules};
pub use call::{Answer, Elicitor, Field, Question};
#[cfg(feature = "http")]
pub use config::Http;
#[cfg(feature = "oauth")]
pub use config::TokenStore;
pub use config::{ApprovalMode, ServerConfig, Servers, Stdio};
pub use error::Unavailable;
pub use life_cycle::{ConfigSource, McpRuntime, McpRuntimeBuilder, Server, ServerState};
#[cfg(feature = "oauth")]
pub use oauth::{Login, LoginError};
