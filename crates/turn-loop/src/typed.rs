//! An answer of the embedder's own type.

use std::{fmt, marker::PhantomData, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tool_router::{AnswerSchema, SchemaError};

/// The type that a turn's answer must have, for [`Prompt::answer`](crate::Prompt::answer).
///
/// Where it can, the provider holds the model to the type's schema. Elsewhere the model answers through
/// the tool `final_answer`. An answer that does not fit goes back to the model, and the third such
/// answer fails the turn.
#[must_use]
pub struct Typed<T> {
    pub(crate) schema: Result<AnswerSchema, SchemaError>,
    pub(crate) check: Check,
    pub(crate) has_own_check: bool,
    value: PhantomData<fn() -> T>,
}

/// Checks an answer that fits the schema, and returns what is wrong with it.
pub(crate) type Check = Arc<dyn Fn(&Value) -> Result<(), String> + Send + Sync>;

/// How a turn's handle reads its answer.
pub(crate) struct Reader<T> {
    /// Converts the text of the answer into its value.
    pub(crate) read: fn(&str) -> Result<T, String>,
    /// The answer's schema, if it is typed.
    pub(crate) schema: Option<AnswerSchema>,
}

impl Reader<()> {
    pub(crate) fn untyped() -> Self {
        Self { read: |_| Ok(()), schema: None }
    }
}

impl<T: DeserializeOwned + 'static> Typed<T> {
    /// Asks for a `T`. The model sees its doc comments. If its schema is too large, the turn fails.
    #[expect(
        clippy::new_without_default,
        reason = "`Typed::default()` would not say what it asks for"
    )]
    pub fn new() -> Self
    where
        T: JsonSchema,
    {
        Self::with_schema(AnswerSchema::of::<T>())
    }

    /// Adds a check of your own. The model is shown its error, and answers again.
    pub fn check<E: fmt::Display>(
        self,
        check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let earlier = self.check;
        let both = move |value: &Value| {
            earlier(value)?;
            check(&AnswerSchema::decode(value.clone())?).map_err(|error| format!("{error:#}"))
        };
        Self { check: Arc::new(both), has_own_check: true, ..self }
    }

    pub(crate) fn reader(&self) -> Reader<T> {
        let read = |text: &str| {
            AnswerSchema::decode(serde_json::from_str(text).map_err(|error| error.to_string())?)
        };
        Reader { read, schema: self.schema.clone().ok() }
    }

    fn with_schema(schema: Result<AnswerSchema, SchemaError>) -> Self {
        let check = Arc::new(|value: &Value| AnswerSchema::decode::<T>(value.clone()).map(drop));
        Self { schema, check, has_own_check: false, value: PhantomData }
    }
}

impl Typed<Value> {
    /// Asks for JSON that fits a schema which is known only at run time.
    ///
    /// # Errors
    ///
    /// Fails if `schema` is not a JSON Schema, or passes the limits on a tool's schema.
    pub fn from_schema(schema: Value) -> Result<Self, SchemaError> {
        AnswerSchema::new(schema).map(|schema| Self::with_schema(Ok(schema)))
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
