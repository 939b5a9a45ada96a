//! Derives a schema from a Rust type, and decodes arguments into that type.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Converts validated arguments into a handler's type, or returns the reason that it cannot.
pub(crate) type Decode<A> = fn(Value) -> Result<A, String>;

/// Returns the schema of an argument type, and the function that decodes it.
pub(crate) fn describe<A: DeserializeOwned + JsonSchema>() -> (Value, Decode<A>) {
    let schema = schema_of::<A>();
    // A unit type is `null` to serde, but a call's arguments are always an object.
    if schema["type"] == "null" {
        return (json!({ "properties": {}, "type": "object" }), |_| decode(Value::Null));
    }
    (schema, decode)
}

/// Derives the schema of `A`, with nested types inlined.
pub(crate) fn schema_of<A: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    schema.to_value()
}

/// Converts JSON that matches the schema of `A` into an `A`. An error includes the path of the value.
pub(crate) fn decode<A: DeserializeOwned>(mut arguments: Value) -> Result<A, String> {
    A::deserialize(&arguments).or_else(|_| {
        // JSON Schema counts `5.0` as an integer, and serde does not.
        make_whole_numbers_integers(&mut arguments);
        serde_path_to_error::deserialize(&arguments).map_err(|error| error.to_string())
    })
}

fn make_whole_numbers_integers(value: &mut Value) {
    /// Above this value, a float cannot represent every integer.
    const MAX_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(map) => map.values_mut().for_each(make_whole_numbers_integers),
        Value::Number(number) if number.is_f64() => {
            if let Some(float) = number.as_f64()
                && float.fract() == 0.0
                && float.abs() <= MAX_EXACT
            {
                *number = (float as i64).into();
            }
        }
        _ => {}
    }
}
