#![doc = include_str!("../README.md")]

#[cfg(feature = "http")]
// The wires share helpers, and only all three together use every one.
#[cfg_attr(
    not(all(feature = "responses", feature = "chat", feature = "messages")),
    allow(dead_code)
)]
mod http;
#[cfg(feature = "testing")]
mod scripted;
mod wire;

#[cfg(feature = "http")]
pub use http::{HttpModel, Provider, ProviderError, ToolChangeMode};
#[cfg(feature = "testing")]
pub use scripted::{ScriptedModel, ScriptedRequest};
pub use wire::Wire;
