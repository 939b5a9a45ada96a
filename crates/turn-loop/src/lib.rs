#![doc = include_str!("../README.md")]

mod error;
mod event;
mod hook;
mod inbox;
pub mod journal;
mod live;
mod mask;
mod plan;
mod record;
mod replay;
mod run;
mod session;
mod setup;
mod state;
mod terms;
mod trace;
mod typed;

pub use error::{BuildError, TooLate, TurnError};
pub use event::Event;
pub use hook::{CheckedCall, Hook, Ruling};
pub use run::Retries;
pub use session::{Continuation, Prompt, Session, SessionBuilder, TurnControl, TurnHandle};
pub use state::{Answer, OpenApproval};
pub use typed::Typed;
