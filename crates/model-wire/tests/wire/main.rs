//! The models as a caller sees them, against servers on loopback.
#![allow(clippy::unwrap_used)]

mod connection;
mod events;
mod failures;
mod keys;
mod known_models;
mod limits;
mod local_servers;
mod other_providers;
mod properties;
mod provider;
mod replies;
mod requests;
mod scripted;
mod server;
mod settings;
