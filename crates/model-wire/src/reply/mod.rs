//! The parts of reading a reply that all wires share.

mod builder;
mod charge;
mod citation;
mod mask;
mod stop;
mod think_tags;

use serde::Deserialize;
use turn_core::ModelError;

pub(crate) use self::{
    builder::ReplyBuilder,
    charge::{CacheCounts, Charge, output_tokens},
    citation::citation_parts,
};
use crate::failure;

/// Parses an event's data, or a part of it.
pub(crate) fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, ModelError> {
    serde_json::from_str(data).map_err(|error| {
        if error.is_eof() || data == "[DONE]" {
            failure::ended_early()
        } else {
            failure::malformed(error)
        }
    })
}
