//! Edits text in memory: parses the patch format, and finds and changes lines. Nothing here does
//! I/O.

mod apply;
pub(crate) mod diff;
mod indent;
mod locate;
mod patch;
mod replace;
mod rewrite;
mod text;
mod unknown_encoding;

pub(crate) use apply::apply;
pub(crate) use patch::{Change, parse};
pub(crate) use replace::{Occurrences, replace};
pub(crate) use rewrite::rewrite;
pub(crate) use text::{Text, is_binary};
