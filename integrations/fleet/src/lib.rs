#![doc = include_str!("../README.md")]

mod error;
mod events;
mod fleet;
mod inbox;
mod request;
mod session;
mod worker;
mod workflow;

pub use error::FleetError;
pub use events::{Events, Followed};
pub use fleet::Fleet;
pub use request::{Decisions, Message};
pub use session::{FleetSession, Sending};
pub use temporalio_client;
pub use turnstep_postgres as postgres;
pub use worker::{Assignment, Worker};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/fleet.md")]
struct Docs;
