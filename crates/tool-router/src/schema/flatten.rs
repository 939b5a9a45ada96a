//! Merges the combinators at the root of a schema into one object, because providers reject them there.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::{Object, append, append_description, has_type, remove_duplicates};
use crate::text;

/// Converts `schema`, which must have no references, into one object schema with `properties`.
/// Returns `None` if no object can match it.
pub(crate) fn flatten(schema: Value) -> Option<Object> {
    let mut root = match schema {
        Value::Object(root) => root,
        Value::Bool(true) => Object::new(),
        _ => return None,
    };
    if !can_match_object(&mut root) {
        return None;
    }
    root.insert("type".into(), "object".into());
    root.entry("properties").or_insert_with(|| json!({}));

    for part in take_list(&mut root, "allOf").into_iter().flatten() {
        merge_into(&mut root, flatten(part)?);
    }
    for keyword in ["anyOf", "oneOf"] {
        if let Some(alternatives) = take_list(&mut root, keyword) {
            merge_into(
                &mut root,
                merge_alternatives(alternatives.into_iter().filter_map(flatten).collect())?,
            );
        }
    }
    if let Some(Value::Array(names)) = root.get_mut("required") {
        remove_duplicates(names);
    }
    Some(root)
}

/// Returns whether an object can match `root`. This also removes `const`, `enum` and `not`, which
/// providers reject at the root too.
fn can_match_object(root: &mut Object) -> bool {
    (!root.contains_key("type") || has_type(root, "object"))
        && root.remove("const").is_none_or(|value| value.is_object())
        && take_list(root, "enum").is_none_or(|values| values.iter().any(Value::is_object))
        && root.remove("not").is_none_or(|not| not != json!({}))
}

/// Adds the constraints of `part` to those of `root`.
fn merge_into(root: &mut Object, mut part: Object) {
    for (name, schema) in take_properties(&mut part) {
        let slot = &mut root["properties"][name];
        *slot = match slot.take() {
            own if own.is_null() || own == schema => schema,
            Value::Object(mut own) => {
                append(&mut own, "allOf", schema);
                own.into()
            }
            // The schema `false` rejects everything, so no constraint can be added to it.
            other => other,
        };
    }
    for name in take_list(&mut part, "required").into_iter().flatten() {
        append(root, "required", name);
    }
    if let Some(Value::String(description)) = part.remove("description") {
        append_description(root, &description);
    }
    for (keyword, value) in part {
        root.entry(keyword).or_insert(value);
    }
}

/// Returns one object schema that allows every alternative. Its description lists what each requires.
fn merge_alternatives(mut alternatives: Vec<Object>) -> Option<Object> {
    if alternatives.len() < 2 {
        return alternatives.pop();
    }
    let forms: Vec<_> = alternatives.iter().map(describe).collect();
    let mut always_required: Vec<_> = required(&alternatives[0]).map(str::to_owned).collect();

    let mut choices = Object::new();
    for mut alternative in alternatives {
        let own: HashSet<_> = required(&alternative).collect();
        always_required.retain(|name| own.contains(name.as_str()));
        for (name, schema) in take_properties(&mut alternative) {
            append(&mut choices, &name, schema);
        }
    }
    let properties = choices.into_iter().map(|(name, schemas)| {
        let Value::Array(mut schemas) = schemas else { return (name, schemas) };
        remove_duplicates(&mut schemas);
        (name, if schemas.len() == 1 { schemas.remove(0) } else { json!({ "anyOf": schemas }) })
    });
    let description = format!("Use one of these forms (`?` is optional):\n{}", forms.join("\n"));
    Some(Object::from_iter([
        ("description".into(), description.into()),
        ("properties".into(), properties.collect()),
        ("required".into(), always_required.into()),
    ]))
}

/// Describes an alternative in a line such as `- {kind: "circle", radius, colour?} Draws a circle.`
fn describe(alternative: &Object) -> String {
    let mut fields: BTreeMap<&str, String> =
        required(alternative).map(|name| (name, name.to_owned())).collect();
    for (name, schema) in alternative["properties"].as_object().into_iter().flatten() {
        let field = fields.entry(name).or_insert_with(|| format!("{name}?"));
        let only_option = schema["enum"]
            .as_array()
            .filter(|options| options.len() == 1)
            .map(|options| &options[0]);
        if let Some(tag) = schema.get("const").or(only_option).filter(|tag| is_scalar(tag)) {
            *field = format!("{field}: {tag}");
        }
    }
    let fields = fields.into_values().collect::<Vec<_>>().join(", ");
    let description = alternative.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = text::clip(description, 1024).replace('\n', "\n  ");
    format!("- {{{fields}}} {description}").trim_end().to_owned()
}

fn is_scalar(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

fn required(schema: &Object) -> impl Iterator<Item = &str> {
    schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn take_list(schema: &mut Object, keyword: &str) -> Option<Vec<Value>> {
    match schema.remove(keyword)? {
        Value::Array(list) => Some(list),
        _ => None,
    }
}

fn take_properties(schema: &mut Object) -> Object {
    match schema.remove("properties") {
        Some(Value::Object(properties)) => properties,
        _ => Object::new(),
    }
}
