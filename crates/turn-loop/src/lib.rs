#![doc = include_str!("../README.md")]

mod error;
mod event;
mod inbox;
pub mod journal;
mod live;
mod mask;
mod record;
mod replay;
mod run;
mod session;
mod setup;
mod state;

pub use error::{TooLate, TurnError};
pub use event::Event;
pub use run::Retries;
pub use session::{Prompt, Session, SessionBuilder, TurnControl, TurnHandle};
pub use state::Answer;
