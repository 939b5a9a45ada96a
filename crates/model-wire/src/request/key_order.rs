//! Writes the properties of a JSON Schema in their author's order.
//!
//! A model writes its answer in the order of the schema, so reasons must stay ahead of a verdict.
//! `serde_json` sorts keys unless a program turns on its `preserve_order` feature, which a library
//! must not force. But `required` is a list, so it still shows the order of the properties in it.

use std::collections::HashSet;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// Serializes a value in which every schema has its properties in [their order](property_names).
pub(crate) struct Ordered<'a>(pub(crate) &'a Value);

/// Returns the names of a schema's `properties` in the author's order, as far as it is known.
///
/// If the names are sorted, their order may have been lost. The required ones are then rearranged
/// among themselves to follow `required`.
pub(crate) fn property_names<'a>(
    properties: &'a Map<String, Value>,
    required: &'a Value,
) -> Vec<&'a str> {
    let mut names: Vec<&str> = properties.keys().map(String::as_str).collect();
    let required = required.as_array().into_iter().flatten().filter_map(Value::as_str);
    if !names.is_sorted() || required.clone().is_sorted() {
        return names;
    }
    let mut is_required = HashSet::new();
    let in_order: Vec<_> = required
        .filter(|name| properties.contains_key(*name) && is_required.insert(*name))
        .collect();
    for (slot, name) in names.iter_mut().filter(|name| is_required.contains(**name)).zip(in_order) {
        *slot = name;
    }
    names
}

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(object) => serializer.collect_map(object.iter().map(|(key, value)| {
                let entry = match value.as_object().filter(|_| key == "properties") {
                    Some(properties) => Entry::Properties(properties, &self.0["required"]),
                    None => Entry::Other(value),
                };
                (key, entry)
            })),
            scalar => scalar.serialize(serializer),
        }
    }
}

/// The value of one key in an object.
enum Entry<'a> {
    /// A schema's `properties`, with its `required`.
    Properties(&'a Map<String, Value>, &'a Value),
    Other(&'a Value),
}

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Properties(properties, required) => {
                let names = property_names(properties, required).into_iter();
                serializer.collect_map(names.map(|name| (name, Ordered(&properties[name]))))
            }
            Self::Other(value) => Ordered(value).serialize(serializer),
        }
    }
}
