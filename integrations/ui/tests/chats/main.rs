//! Tests `Chats` with requests that the real client would not send, and with models that misbehave.
//! The tests in `../client` cover what it does send.
#![allow(clippy::unwrap_used)]

mod life_cycle;
mod streams;
mod support;
mod untrusted;
