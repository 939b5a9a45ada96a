//! Reads and writes files on this machine without being misled by symbolic links.

pub(crate) mod attributes;
mod digest;
pub(crate) mod folder;
mod resolve;
mod stamp;
pub(crate) mod transaction;
pub(crate) mod unfinished;

pub use self::stamp::FileStamp;
pub(crate) use self::{
    digest::sha256,
    resolve::{Resolved, links_in, resolve},
    stamp::LAG,
    transaction::action_of,
};
