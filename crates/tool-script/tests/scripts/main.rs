//! Runs scripts against a router, without a session.
#![allow(clippy::unwrap_used)]

mod calls;
mod globals;
mod limits;
mod replay;
mod support;
