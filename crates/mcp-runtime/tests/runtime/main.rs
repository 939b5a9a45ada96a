//! The runtime against real `rmcp` servers.
#![allow(clippy::unwrap_used)]

mod calls;
mod child;
mod drift;
#[cfg(feature = "http")]
mod http;
mod interleaving;
mod life_cycle;
mod listings;
#[cfg(feature = "oauth")]
mod oauth;
mod processes;
mod questions;
#[cfg(feature = "http")]
mod reference;
#[cfg(feature = "http")]
mod results;
mod support;
#[cfg(feature = "http")]
mod web_server;
