//! Classifies JSON Schema's keywords, and finds the subschemas in their values.

use serde_json::Value;

/// The kind of value that a keyword has. Every traversal relies on this, so that a property's name or
/// the content of a `default` is never mistaken for a keyword.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Schema,
    SchemaList,
    SchemaMap,
    Count,
    Number,
    /// An annotation that must be a string.
    Text,
    /// An annotation that must be a boolean.
    Flag,
    /// A keyword for references or tooling, which is not needed once references are resolved.
    Structural,
    Other,
}

pub(super) fn kind(keyword: &str) -> Kind {
    match keyword {
        "additionalProperties"
        | "contains"
        | "contentSchema"
        | "else"
        | "if"
        | "items"
        | "not"
        | "propertyNames"
        | "then"
        | "unevaluatedItems"
        | "unevaluatedProperties" => Kind::Schema,
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Kind::SchemaList,
        "dependentSchemas" | "patternProperties" | "properties" => Kind::SchemaMap,
        "maxContains" | "maxItems" | "maxLength" | "maxProperties" | "minContains" | "minItems"
        | "minLength" | "minProperties" => Kind::Count,
        "exclusiveMaximum" | "exclusiveMinimum" | "maximum" | "minimum" | "multipleOf" => {
            Kind::Number
        }
        "contentEncoding" | "contentMediaType" | "description" | "format" | "title" => Kind::Text,
        "deprecated" | "readOnly" | "writeOnly" => Kind::Flag,
        "$anchor" | "$comment" | "$defs" | "$dynamicAnchor" | "$id" | "$recursiveAnchor"
        | "$schema" | "$vocabulary" | "components" | "definitions" | "id" => Kind::Structural,
        _ => Kind::Other,
    }
}

/// Returns whether a keyword only describes a value, and does not constrain it.
pub(super) fn is_annotation(keyword: &str) -> bool {
    matches!(kind(keyword), Kind::Text | Kind::Flag) || matches!(keyword, "default" | "examples")
}

/// Returns whether `written` is probably other JSON that was mistaken for a schema, such as an example
/// or a request's body. As a schema, it would accept any value.
pub(crate) fn is_not_a_schema(written: &Value) -> bool {
    let Some(object) = written.as_object() else { return !written.is_boolean() };
    let is_inert = |key: &&String| is_annotation(key) || kind(key) == Kind::Structural;
    let is_known = |key: &String| {
        let plain = ["$ref", "const", "enum", "pattern", "required", "type", "uniqueItems"];
        kind(key) != Kind::Other || plain.contains(&key.as_str())
    };
    let mut others = object.keys().filter(|key| !is_inert(key)).peekable();
    others.peek().is_some() && !others.any(is_known)
}

/// Returns whether a keyword's schemas apply to the same value as their parent, and not to a part of it.
pub(super) fn applies_in_place(keyword: &str) -> bool {
    matches!(
        keyword,
        "allOf" | "anyOf" | "dependentSchemas" | "else" | "if" | "not" | "oneOf" | "then"
    )
}

/// Returns the direct subschemas of a parsed `schema`, under the keywords that `include` accepts.
pub(super) fn children(schema: &Value, include: fn(&str) -> bool) -> impl Iterator<Item = &Value> {
    let keywords = schema.as_object().into_iter().flatten();
    keywords.filter(move |(keyword, _)| include(keyword)).flat_map(|(keyword, value)| {
        let (list, map) = match (kind(keyword), value) {
            (Kind::Schema, _) => (std::slice::from_ref(value), None),
            (Kind::SchemaList, Value::Array(list)) => (&list[..], None),
            (Kind::SchemaMap, Value::Object(map)) => (&[][..], Some(map.values())),
            _ => (&[][..], None),
        };
        list.iter().chain(map.into_iter().flatten())
    })
}

/// Returns the subschemas in one keyword's value.
pub(super) fn children_mut<'a>(
    keyword: &str,
    value: &'a mut Value,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let (list, map) = match (kind(keyword), value) {
        (Kind::Schema, value) => (std::slice::from_mut(value), None),
        (Kind::SchemaList, Value::Array(list)) => (&mut list[..], None),
        (Kind::SchemaMap, Value::Object(map)) => (&mut [][..], Some(map.values_mut())),
        _ => (&mut [][..], None),
    };
    list.iter_mut().chain(map.into_iter().flatten())
}
