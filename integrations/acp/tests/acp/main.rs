//! The real binary as an editor's child, with a model on loopback.
#![allow(clippy::unwrap_used)]

mod clients;
mod input;
mod leaving;
mod permissions;
mod servers;
mod sessions;
mod support;
mod turns;
