//! Changes to text, with no I/O: the patch format, and finding and changing lines.

mod apply;
mod indent;
mod locate;
mod patch;
mod replace;
mod rewrite;
mod text;
mod unknown_encoding;

pub(crate) use apply::apply;
pub(crate) use patch::{Change, parse};
pub(crate) use replace::replace;
pub(crate) use rewrite::rewrite;
pub(crate) use text::{Text, is_binary};
