use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

/// A store that holds one value of each type. Clones are cheap, and share the values.
#[derive(Debug, Clone, Default)]
pub struct Extensions(Arc<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Extensions {
    /// Stores `value` in the place of any other of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        Arc::make_mut(&mut self.0).insert(TypeId::of::<T>(), Arc::new(value));
    }

    /// Stores each value of `other`.
    pub fn extend(&mut self, other: Self) {
        for (kind, value) in other.0.iter() {
            Arc::make_mut(&mut self.0).insert(*kind, value.clone());
        }
    }

    /// The value of this type, if one was stored.
    pub fn get<T: Any>(&self) -> Option<&T> {
        let value: &dyn Any = self.0.get(&TypeId::of::<T>())?.as_ref();
        value.downcast_ref()
    }
}
