//! Adapts a JSON Schema for validation and for the model.
//!
//! A schema of any draft is first parsed into an equivalent one of draft 2020-12. The validator
//! enforces that schema in full. The model sees a looser copy that every provider accepts.

mod flatten;
mod inline;
mod keyword;
mod limits;
mod parse;
mod resolve;
mod simplify;
mod size;

use std::collections::HashSet;

use jsonschema::{Draft, Validator};
use serde_json::{Map, Value};

pub(crate) use self::{
    flatten::flatten, keyword::is_not_a_schema, simplify::simplify, size::json_size,
};
use crate::text;

const MAX_BYTES: usize = 256 * 1024;
const MAX_DEPTH: usize = 64;

/// A valid 2020-12 schema. Every reference is `#/$defs/N`, where `N` is an index into `definitions`.
pub(crate) struct Schema {
    root: Value,
    definitions: Vec<Definition>,
    /// The approximate size of the schema as it was written.
    original_bytes: usize,
    /// Whether the schema contains regular expressions, which are checked only when it is compiled.
    pub(crate) has_patterns: bool,
}

/// The target of a reference.
struct Definition {
    name: String,
    schema: Value,
}

/// The reason that a schema cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("its schema is larger than {} KiB", MAX_BYTES / 1024)]
    TooLarge,
    #[error("its schema is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("its schema's references loop, go too deep or multiply too far")]
    TooComplex,
    #[error("its schema cannot match an object")]
    NotAnObject,
    #[error("its schema has an invalid `{keyword}`: {}", text::clip(value, 80))]
    Invalid { keyword: String, value: String },
    #[error("its schema refers to `{}`, which is not part of it", text::clip(.0, 120))]
    Unresolved(String),
    #[error("its schema does not compile: {}", text::clip(.0, 200))]
    Rejected(String),
}

impl Schema {
    /// Parses a schema of any draft, and checks it against the limits.
    pub(crate) fn parse(written: &Value) -> Result<Self, Problem> {
        // The depth is checked first, because all the later steps are recursive.
        let bytes = json_size(written, MAX_DEPTH).ok_or(Problem::TooDeep)?;
        if bytes > MAX_BYTES {
            return Err(Problem::TooLarge);
        }
        let schema = parse::parse(written, bytes)?;
        if !schema.definitions.is_empty() {
            schema.check_references()?;
        }
        Ok(schema)
    }

    /// Builds the validator, which never fetches a reference from the network or the disk.
    pub(crate) fn compile(self) -> Result<Validator, Problem> {
        let Self { mut root, definitions, .. } = self;
        if let Value::Object(root) = &mut root {
            let numbered = definitions.into_iter().enumerate();
            let table = numbered.map(|(index, definition)| (index.to_string(), definition.schema));
            root.insert("$defs".into(), table.collect());
        }
        let options = jsonschema::options().with_draft(Draft::Draft202012).offline();
        options.build(&root).map_err(|error| Problem::Rejected(error.to_string()))
    }

    /// Returns the schema with no references in it.
    pub(crate) fn into_inlined(self) -> Value {
        inline::inline(self)
    }
}

impl Problem {
    fn invalid(keyword: &str, value: &Value) -> Self {
        Self::Invalid { keyword: keyword.to_owned(), value: value.to_string() }
    }
}

type Object = Map<String, Value>;

const DEFINITIONS: &str = "#/$defs/";

/// Returns the index of the definition that `schema` refers to, if it has a reference.
fn reference_index(schema: &Value) -> Option<usize> {
    schema.get("$ref")?.as_str()?.strip_prefix(DEFINITIONS)?.parse().ok()
}

/// Returns whether a schema's `type` includes `kind`, alone or in a list.
fn has_type(schema: &Object, kind: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|listed| listed == kind),
        Some(only) => only == kind,
        None => false,
    }
}

/// Adds a sentence to a schema's description.
fn append_description(schema: &mut Object, sentence: &str) {
    match schema.get_mut("description") {
        Some(Value::String(description)) => description.extend(["\n", sentence]),
        _ => {
            schema.insert("description".into(), sentence.into());
        }
    }
}

/// Adds `item` to the list under `keyword`.
fn append(schema: &mut Object, keyword: &str, item: Value) {
    if let Value::Array(items) = schema.entry(keyword).or_insert_with(|| Value::Array(Vec::new())) {
        items.push(item);
    }
}

/// Removes every value that equals an earlier one.
fn remove_duplicates(values: &mut Vec<Value>) {
    if values.len() > 1 {
        let mut seen = HashSet::with_capacity(values.len());
        values.retain(|value| seen.insert(value.clone()));
    }
}
