//! The models as a caller sees them, against servers on loopback.
#![allow(clippy::unwrap_used)]

mod arguments;
mod builtin_providers;
mod charges;
mod connection;
mod events;
mod failures;
mod free_form;
mod histories;
mod keys;
mod known_models;
mod limits;
mod local_servers;
mod other_providers;
mod profiles;
mod properties;
mod provider;
mod replies;
mod requests;
mod scripted;
mod server;
mod settings;
mod think_tags;
mod web_search;
