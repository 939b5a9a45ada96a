//! A map whose values are looked up by their type.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

/// A map that holds at most one value of each type. Clones are cheap and share the values, but an
/// insertion into one clone does not affect the others.
#[derive(Debug, Clone, Default)]
pub struct Extensions(Arc<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Extensions {
    /// Inserts `value`, replacing any existing value of the same type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        Arc::make_mut(&mut self.0).insert(TypeId::of::<T>(), Arc::new(value));
    }

    /// Inserts every value from `other`, replacing existing values of the same types.
    pub fn extend(&mut self, other: Self) {
        for (type_id, value) in other.0.iter() {
            Arc::make_mut(&mut self.0).insert(*type_id, value.clone());
        }
    }

    /// Returns the value of type `T`, if there is one.
    pub fn get<T: Any>(&self) -> Option<&T> {
        let value: &dyn Any = self.0.get(&TypeId::of::<T>())?.as_ref();
        value.downcast_ref()
    }
}
