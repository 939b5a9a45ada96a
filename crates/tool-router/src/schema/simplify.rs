//! Removes the keywords of a derived schema that describe Rust types and tell a model nothing.

use serde_json::{Value, json};

use super::{Object, keyword};

/// The formats that `schemars` uses for Rust's numbers, without their widths.
const NUMBER_FORMATS: [&str; 4] = ["int", "uint", "float", "double"];

/// Simplifies `schema` and every schema inside it. The schema must contain no references.
pub(crate) fn simplify(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    remove_number_format(schema);

    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for (name, property) in properties {
            if let Value::Object(property) = property
                && !required.iter().any(|required| required == name)
            {
                remove_null(property);
            }
        }
    }
    for (keyword, value) in schema {
        for child in keyword::children_mut(keyword, value) {
            simplify(child);
        }
    }
}

/// Removes a format such as `uint32`, and the minimum of 0 that every unsigned type has.
fn remove_number_format(schema: &mut Object) {
    let Some(format) = schema.get("format").and_then(Value::as_str) else { return };
    let format = format.trim_end_matches(|character: char| character.is_ascii_digit());
    if !NUMBER_FORMATS.contains(&format) {
        return;
    }
    if format == "uint" && schema.get("minimum") == Some(&json!(0)) {
        schema.remove("minimum");
    }
    schema.remove("format");
}

/// Stops advertising `null` for an optional property, since the model can omit the property instead.
fn remove_null(schema: &mut Object) {
    if schema.get("default") == Some(&Value::Null) {
        schema.remove("default");
    }
    remove_choice(schema, "enum", &Value::Null);
    if let Some(only_type) = remove_choice(schema, "type", &json!("null")) {
        schema.insert("type".into(), only_type);
    }
    if let Some(Value::Object(only_schema)) =
        remove_choice(schema, "anyOf", &json!({ "type": "null" }))
    {
        schema.remove("anyOf");
        for (keyword, value) in only_schema {
            schema.entry(keyword).or_insert(value);
        }
    }
}

/// Removes `unwanted` from the list under `keyword`, unless it is the only choice. If exactly one
/// choice remains, returns it.
fn remove_choice(schema: &mut Object, keyword: &str, unwanted: &Value) -> Option<Value> {
    let choices = schema.get_mut(keyword)?.as_array_mut().filter(|choices| choices.len() > 1)?;
    choices.retain(|choice| choice != unwanted);
    (choices.len() == 1).then(|| choices[0].clone())
}
