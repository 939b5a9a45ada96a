#![doc = include_str!("../README.md")]

mod decode;
mod display;

pub use decode::{JsonError, decode_text, parse_json};
pub use display::{error_chain, escape_controls, escape_controls_in_json};
