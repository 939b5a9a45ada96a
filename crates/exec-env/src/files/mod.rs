//! Reads and writes files on this machine without being misled by symbolic links.

pub(crate) mod attributes;
mod digest;
pub(crate) mod folder;
mod names;
mod resolve;
mod stamp;
pub(crate) mod transaction;
pub(crate) mod unfinished;

pub use self::stamp::FileStamp;
pub(crate) use self::{
    digest::sha256,
    names::{identity, is_within, may_be_within},
    resolve::{Resolved, links_in, resolve, resolve_with},
    stamp::LAG,
    transaction::action_of,
};
