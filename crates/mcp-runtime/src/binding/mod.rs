//! One revision of all servers, taken for one model request.

mod binder;
mod mentions;
mod snapshot;

pub use self::{
    binder::{Binder, TurnRules},
    snapshot::Binding,
};
