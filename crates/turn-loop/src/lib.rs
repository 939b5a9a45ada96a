#![doc = include_str!("../README.md")]

mod agent;
mod error;
mod event;
mod hook;
mod inbox;
pub mod journal;
mod live;
mod mask;
mod partial_answer;
mod record;
mod replay;
mod retries;
mod runner;
mod session;
mod settings;
mod shared_budget;
mod state;
mod trace;
mod typed;
mod whole_texts;

pub use error::{BuildError, TooLate, TurnError};
pub use event::Event;
pub use hook::{CheckedCall, Hook, Ruling};
pub use retries::Retries;
pub use session::{Answer, Continuation, Prompt, Session, SessionBuilder, TurnControl, TurnHandle};
pub use shared_budget::SharedBudget;
pub use state::OpenApproval;
pub use typed::Typed;
