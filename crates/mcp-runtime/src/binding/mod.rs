//! Bindings, which are snapshots of all servers that are taken for one model request.

mod binder;
mod mentions;
mod snapshot;

pub use self::{
    binder::{Binder, TurnRules},
    snapshot::Binding,
};
