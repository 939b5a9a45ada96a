#![doc = include_str!("../README.md")]

mod chat;
mod chats;
mod draft;
mod error;
mod last_items;
mod live;
mod message;
mod request;
mod response;
mod store;
mod tool_part;
mod transcribed;

pub use self::{
    chats::{AiSdk, Chats},
    error::ChatError,
    request::MAX_REQUEST_BYTES,
    response::{Body, Response},
    store::{ChatKey, ChatStore, FolderStore},
};
