use serde_json::Value;

/// What a keyword's value is. Walks go by this alone, so that a property's name or a `default`
/// is never taken for a keyword.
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
    /// It serves references or tooling, and has no use once references are resolved.
    Scaffolding,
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
        | "$schema" | "$vocabulary" | "components" | "definitions" | "id" => Kind::Scaffolding,
        _ => Kind::Other,
    }
}

/// Whether a keyword only describes, and rejects nothing.
pub(super) fn is_annotation(keyword: &str) -> bool {
    matches!(kind(keyword), Kind::Text | Kind::Flag) || matches!(keyword, "default" | "examples")
}

/// Whether `written` would let anything through, and not by design: it is an example, say, or a
/// request's body with the schema inside.
pub(crate) fn is_other_json(written: &Value) -> bool {
    let Some(keys) = written.as_object().map(|it| it.keys()) else { return !written.is_boolean() };
    let is_inert = |key: &&String| is_annotation(key) || kind(key) == Kind::Scaffolding;
    let is_known = |key: &String| {
        let plain = ["$ref", "const", "enum", "pattern", "required", "type", "uniqueItems"];
        kind(key) != Kind::Other || plain.contains(&key.as_str())
    };
    let mut others = keys.filter(|key| !is_inert(key)).peekable();
    others.peek().is_some() && !others.any(is_known)
}

/// Whether a keyword's schemas apply to the same value as their parent, and not to a part of it.
pub(super) fn applies_in_place(keyword: &str) -> bool {
    matches!(
        keyword,
        "allOf" | "anyOf" | "dependentSchemas" | "else" | "if" | "not" | "oneOf" | "then"
    )
}

/// The schemas directly inside one that has been read, under the keywords that `counts` accepts.
pub(super) fn children(schema: &Value, counts: fn(&str) -> bool) -> impl Iterator<Item = &Value> {
    schema.as_object().into_iter().flatten().filter(move |it| counts(it.0)).flat_map(
        |(keyword, value)| {
            let (list, map) = match (kind(keyword), value) {
                (Kind::Schema, _) => (std::slice::from_ref(value), None),
                (Kind::SchemaList, Value::Array(list)) => (&list[..], None),
                (Kind::SchemaMap, Value::Object(map)) => (&[][..], Some(map.values())),
                _ => (&[][..], None),
            };
            list.iter().chain(map.into_iter().flatten())
        },
    )
}

/// The schemas in one keyword's value.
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
