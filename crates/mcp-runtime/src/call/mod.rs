//! Takes a call over one connection to its result.

mod connection;
mod elicitation;
mod exchange;
mod output;
pub(crate) mod resources;
mod target;

pub use self::elicitation::{Answer, Elicitor, Question};
pub(crate) use self::{
    connection::{Connection, Link},
    target::Target,
};
