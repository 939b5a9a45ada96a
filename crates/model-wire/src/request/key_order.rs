//! Writes the properties of a JSON Schema in their author's order.
//!
//! A model writes its answer in the order of the schema, so reasons must stay ahead of a verdict.
//! `serde_json` sorts keys unless a program turns on its `preserve_order` feature, which a library
//! must not force. But `required` is a list, so it still shows the order of the properties in it.

use std::{collections::HashSet, sync::LazyLock};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

/// Whether the program has turned on `preserve_order`. A library cannot test for a dependency's
/// feature at compile time.
static KEYS_KEEP_THEIR_ORDER: LazyLock<bool> = LazyLock::new(|| {
    let map = Map::from_iter(["b", "a"].map(|key| (key.to_owned(), Value::Null)));
    !map.keys().is_sorted()
});

/// Serializes a value in which every schema has its properties in [their order](property_names).
pub(crate) struct Ordered<'a>(pub(crate) &'a Value);

/// Returns the names of a schema's `properties` in the author's order, as far as it is known.
pub(crate) fn property_names<'a>(
    properties: &'a Map<String, Value>,
    required: &'a Value,
) -> Vec<&'a str> {
    if *KEYS_KEEP_THEIR_ORDER {
        properties.keys().map(String::as_str).collect()
    } else {
        names_following_required(properties, required)
    }
}

/// Returns the names of `properties`, with the required ones rearranged to follow `required`.
fn names_following_required<'a>(
    properties: &'a Map<String, Value>,
    required: &'a Value,
) -> Vec<&'a str> {
    let mut names: Vec<&str> = properties.keys().map(String::as_str).collect();
    let required = required.as_array().into_iter().flatten().filter_map(Value::as_str);
    if required.clone().is_sorted() {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// This calls the function directly, because a build of the whole workspace has `preserve_order`.
    #[test]
    fn required_restores_the_order_of_sorted_properties() {
        let properties = Map::from_iter(["a", "b", "c"].map(|name| (name.to_owned(), json!({}))));
        let required = json!(["c", "missing", "a", "c"]);
        assert_eq!(names_following_required(&properties, &required), ["c", "b", "a"]);
    }
}
