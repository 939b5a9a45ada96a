//! The codec of each wire.

#[cfg(feature = "chat")]
mod chat;
mod function_tool;
#[cfg(feature = "messages")]
mod messages;
pub(crate) mod ollama;
#[cfg(feature = "responses")]
mod responses;

use crate::{codec::Codec, wire::Wire};

/// Returns the codec for `wire`, or `None` if its Cargo feature is off.
pub(crate) fn codec(wire: Wire) -> Option<&'static dyn Codec> {
    match wire {
        #[cfg(feature = "responses")]
        Wire::Responses => Some(&responses::Responses),
        #[cfg(feature = "chat")]
        Wire::Chat => Some(&chat::Chat),
        #[cfg(feature = "messages")]
        Wire::Messages => Some(&messages::Messages),
        #[allow(unreachable_patterns)]
        _ => None,
    }
}
