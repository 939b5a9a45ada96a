//! Sends a call over one connection, and converts its result.

mod connection;
mod deadline;
mod elicitation;
mod exchange;
mod form;
mod output;
pub(crate) mod resources;
mod target;

pub(crate) use self::{
    connection::{Connection, Link},
    target::CallTarget,
};
pub use self::{
    elicitation::{Answer, Elicitor, Question},
    form::Field,
};
