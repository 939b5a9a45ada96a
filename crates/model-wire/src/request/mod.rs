//! The parts of a request that all wires share.
//!
//! A wire's encoder receives a [`Target`], which describes the model, and a list of
//! [messages](message::Message) that the [`legal`] pass has already fitted to that model.

pub(crate) mod answer_schema;
pub(crate) mod call_id;
mod convert;
pub(crate) mod json;
pub(crate) mod key_order;
pub(crate) mod legal;
pub(crate) mod message;
mod target;

pub(crate) use self::{
    convert::IN_THINK_TAGS,
    target::{Field, Origin, Target},
};
