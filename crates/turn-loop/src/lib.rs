#![doc = include_str!("../README.md")]

mod act;
mod builder;
mod chunks;
mod compact;
mod conversation;
mod digest;
mod driver;
mod error;
mod event;
mod handle;
mod inbox;
pub mod journal;
mod mask;
mod prompt;
mod replay;
mod run;
mod sample;
mod session;
mod transcript;

pub use builder::SessionBuilder;
pub use error::{TooLate, TurnError};
pub use event::Event;
pub use handle::{Answer, TurnControl, TurnHandle};
pub use prompt::Prompt;
pub use sample::Retries;
pub use session::Session;
