#![doc = include_str!("../README.md")]
// The wires share helpers, and only all three together use every one.
#![cfg_attr(
    not(all(feature = "responses", feature = "chat", feature = "messages")),
    allow(dead_code, unused_imports)
)]

// Each module imports only from those above it.

mod wire;

#[cfg(feature = "http")]
mod error;

#[cfg(feature = "http")]
mod profile;

#[cfg(feature = "http")]
mod failure;

#[cfg(feature = "http")]
mod request;

#[cfg(feature = "http")]
mod reply;

#[cfg(feature = "http")]
mod codec;

#[cfg(feature = "http")]
mod wires;

#[cfg(feature = "http")]
mod transport;

#[cfg(feature = "http")]
mod provider;

#[cfg(feature = "http")]
mod model;

#[cfg(feature = "testing")]
mod scripted;

#[cfg(feature = "testing")]
pub use self::scripted::{ScriptedModel, ScriptedRequest};
pub use self::wire::Wire;
#[cfg(feature = "http")]
pub use self::{
    error::{ProfileError, ProviderError},
    model::HttpModel,
    profile::ModelProfiles,
    provider::{Provider, ToolChangeMode},
};
