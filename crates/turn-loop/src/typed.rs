//! An answer of the embedder's own type.

use std::{fmt, marker::PhantomData, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tool_router::{AnswerSchema, SchemaError, decode};

/// The type that a turn's answer must have, for [`Prompt::answer`](crate::Prompt::answer).
///
/// The provider holds the model to its schema where it can, and elsewhere the model answers through
/// the tool `final_answer`. An answer that fails goes back to the model, and the third fails the turn.
#[must_use]
pub struct Typed<T> {
    pub(crate) schema: Result<AnswerSchema, SchemaError>,
    pub(crate) check: Check,
    pub(crate) has_own_check: bool,
    value: PhantomData<fn() -> T>,
}

/// Says what is wrong with an answer that fits the schema.
pub(crate) type Check = Arc<dyn Fn(&Value) -> Result<(), String> + Send + Sync>;

/// Turns the text of an answer into its value.
pub(crate) type Read<T> = fn(&str) -> Result<T, String>;

impl<T: DeserializeOwned + 'static> Typed<T> {
    /// Asks for a `T`, whose doc comments the model sees. A schema past the limits fails the turn.
    #[expect(clippy::new_without_default, reason = "it says less than its type's name does")]
    pub fn new() -> Self
    where
        T: JsonSchema,
    {
        Self::with(AnswerSchema::of::<T>())
    }

    /// Adds a check of your own. Its error is what the model is told.
    pub fn check<E: fmt::Display>(
        self,
        check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.check;
        let both = move |value: &Value| {
            earlier(value)?;
            check(&decode(value.clone())?).map_err(|error| format!("{error:#}"))
        };
        Self { check: Arc::new(both), has_own_check: true, ..self }
    }

    pub(crate) fn read(text: &str) -> Result<T, String> {
        decode(serde_json::from_str(text).map_err(|error| error.to_string())?)
    }

    fn with(schema: Result<AnswerSchema, SchemaError>) -> Self {
        let check = Arc::new(|value: &Value| decode::<T>(value.clone()).map(drop));
        Self { schema, check, has_own_check: false, value: PhantomData }
    }
}

impl Typed<Value> {
    /// Asks for JSON that fits a schema which is known only at run time.
    pub fn from_schema(schema: Value) -> Result<Self, SchemaError> {
        AnswerSchema::new(schema).map(|schema| Self::with(Ok(schema)))
    }
}

impl<T> Clone for Typed<T> {
    fn clone(&self) -> Self {
        Self { schema: self.schema.clone(), check: self.check.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Typed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Typed").field("schema", &self.schema).finish_non_exhaustive()
    }
}
