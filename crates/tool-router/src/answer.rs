//! The schema for a turn's answer, in the form that a model sees and the form that validates it.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use turn_core::ToolSpec;

use crate::{
    arguments,
    contract::Contract,
    partial_json,
    schema::{Schema, is_not_a_schema},
    typed, violation,
};

/// Providers accept only an object as the answer, so any other value is wrapped under this key.
const WRAPPER: &str = "value";

/// A JSON Schema for an answer, of any type. Clones are cheap.
#[derive(Clone)]
pub struct AnswerSchema {
    contract: Arc<Contract>,
    wire: Arc<Value>,
    is_wrapped: bool,
}

/// The error returned when a schema cannot be used for an answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the answer cannot be asked for, as {0}")]
pub struct SchemaError(String);

impl AnswerSchema {
    /// Parses `schema`, with the same limits as for a tool's schema.
    ///
    /// # Errors
    ///
    /// Fails if `schema` is not a valid JSON Schema, exceeds those limits, or has a reference that
    /// cannot be resolved within it.
    pub fn new(schema: Value) -> Result<Self, SchemaError> {
        let parsed = Schema::parse(&schema).map_err(|problem| SchemaError(problem.to_string()))?;
        if is_not_a_schema(&schema) {
            let why = "what was given is not a JSON Schema: it has no keyword such as `type`";
            return Err(SchemaError(why.to_owned()));
        }
        let mut wire = parsed.into_inlined();
        let is_wrapped = wire["type"] != "object"
            || ["allOf", "anyOf", "oneOf"].iter().any(|union| wire.get(union).is_some());
        if is_wrapped {
            wire = if wire == true { json!({}) } else { wire };
            let properties = json!({ WRAPPER: wire });
            wire = json!({ "type": "object", "properties": properties, "required": [WRAPPER] });
        }
        let contract = Contract::new(ToolSpec::new("", "", schema));
        contract.validator().map_err(|problem| SchemaError(problem.to_owned()))?;
        Ok(Self { contract: contract.into(), wire: wire.into(), is_wrapped })
    }

    /// Derives the schema of `T`, doc comments included.
    ///
    /// # Errors
    ///
    /// Fails if [`new`](Self::new) rejects the generated schema, for example because it is too
    /// large.
    pub fn of<T: JsonSchema>() -> Result<Self, SchemaError> {
        Self::new(typed::schema_of::<T>())
    }

    /// Returns the schema as it was written.
    pub fn schema(&self) -> &Value {
        &self.contract.spec().schema
    }

    /// Returns the schema to show a model. It describes an object, and contains no references.
    pub fn wire(&self) -> &Value {
        &self.wire
    }

    /// Parses and validates what a model wrote for the [`wire`](Self::wire) form.
    ///
    /// # Errors
    ///
    /// Returns a message for the model if `written` is not a single JSON value, is nested too
    /// deeply, has a number that does not fit in 64 bits, or does not fit the schema.
    pub fn read(&self, written: &str) -> Result<Value, String> {
        let json = without_fence(written.trim());
        let value: Value = serde_json::from_str(json)
            .map_err(|error| format!("it is not one JSON value and nothing else ({error})"))?;
        arguments::check_depth(&value)?;
        arguments::check_numbers(json)?;
        let wrapper = value.as_object().filter(|object| self.is_wrapped && object.len() == 1);
        let unwrapped = wrapper.and_then(|wrapper| wrapper.get(WRAPPER)).cloned();
        self.check(unwrapped.unwrap_or(value))
    }

    /// Parses the start of what a model is writing for the [`wire`](Self::wire) form, without validating
    /// it. A string may be unfinished, and anything else that is unfinished is left out. Returns `None`
    /// if there is no value yet.
    pub fn read_partial(&self, written: &str) -> Option<Value> {
        let written = written.trim_start();
        let json =
            written.strip_prefix("```").map_or(written, |rest| rest.trim_start_matches("json"));
        let mut object = partial_json::parse(json).filter(Value::is_object)?;
        if self.is_wrapped { object.get_mut(WRAPPER).map(Value::take) } else { Some(object) }
    }

    /// Returns `value` if it fits the schema.
    ///
    /// # Errors
    ///
    /// Returns a message for the model that says where `value` does not fit.
    pub fn check(&self, value: Value) -> Result<Value, String> {
        if self.contract.validator()?.is_valid(&value) {
            Ok(value)
        } else {
            Err(violation::explain(&self.contract, &value, "it does not fit the schema"))
        }
    }

    /// Converts an answer into a `T`, as a typed tool's arguments are converted. For example, `5.0`
    /// counts as an integer.
    ///
    /// # Errors
    ///
    /// Returns a message for the model if `value` is not a `T`.
    pub fn decode<T: DeserializeOwned>(value: Value) -> Result<T, String> {
        typed::decode(value)
    }
}

impl fmt::Debug for AnswerSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AnswerSchema").field(self.schema()).finish()
    }
}

/// Removes a Markdown code fence, which models often add when the provider does not enforce the schema.
fn without_fence(text: &str) -> &str {
    let inside = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.strip_prefix("json").unwrap_or(inside))
}
