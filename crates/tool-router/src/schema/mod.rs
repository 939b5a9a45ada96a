//! A schema is read once into plain 2020-12 with the same meaning. The validator enforces that
//! form in full, and the wire gets a looser copy that every provider takes.

mod flatten;
mod inline;
mod keyword;
mod limits;
mod read;
mod resolve;
mod shape;

use std::collections::HashSet;

use jsonschema::{Draft, Validator};
use serde_json::{Map, Value};

pub(crate) use self::{keyword::is_other_json, shape::Shape};
use crate::text;

const MAX_BYTES: usize = 256 * 1024;
const MAX_DEPTH: usize = 64;

/// A sound 2020-12 schema in which every reference is `#/$defs/N`, for a place in `definitions`.
pub(crate) struct Schema {
    root: Value,
    definitions: Vec<Definition>,
    /// The shape of the schema as it was written.
    pub(crate) shape: Shape,
    /// Only compiling it can tell whether its patterns compile.
    pub(crate) has_patterns: bool,
}

/// What a reference points to.
struct Definition {
    name: String,
    schema: Value,
}

/// Why a schema cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("its schema is larger than {} KiB", MAX_BYTES / 1024)]
    TooLarge,
    #[error("its schema is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("its schema's references loop, go too deep or multiply too far")]
    TooTangled,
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
    pub(crate) fn read(written: &Value) -> Result<Self, Flaw> {
        // Everything after this recurses, and may do so only because the depth is known.
        let shape = Shape::of(written, MAX_DEPTH).ok_or(Flaw::TooDeep)?;
        if shape.bytes > MAX_BYTES {
            return Err(Flaw::TooLarge);
        }
        let schema = read::read(written, shape)?;
        if !schema.definitions.is_empty() {
            schema.check_references()?;
        }
        Ok(schema)
    }

    pub(crate) fn compile(self) -> Result<Validator, Flaw> {
        let Self { mut root, definitions, .. } = self;
        if let Value::Object(root) = &mut root {
            let numbered = definitions.into_iter().enumerate();
            let table = numbered.map(|(place, it)| (place.to_string(), it.schema));
            root.insert("$defs".into(), table.collect());
        }
        let options = jsonschema::options().with_draft(Draft::Draft202012).offline();
        options.build(&root).map_err(|error| Flaw::Rejected(error.to_string()))
    }

    pub(crate) fn into_wire(self) -> Result<Value, Flaw> {
        flatten::flatten(self.inlined()).map(Value::Object).ok_or(Flaw::NotAnObject)
    }

    pub(crate) fn inlined(self) -> Value {
        inline::inline(self)
    }
}

impl Flaw {
    fn invalid(keyword: &str, value: &Value) -> Self {
        Self::Invalid { keyword: keyword.to_owned(), value: value.to_string() }
    }
}

type Object = Map<String, Value>;

const DEFINITIONS: &str = "#/$defs/";

/// The place of the definition that a schema refers to.
fn referent(schema: &Value) -> Option<usize> {
    schema.get("$ref")?.as_str()?.strip_prefix(DEFINITIONS)?.parse().ok()
}

/// Whether a schema's `type` names `kind`, alone or in a list.
fn has_type(schema: &Object, kind: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|it| it == kind),
        other => other.is_some_and(|it| it == kind),
    }
}

/// Adds a sentence to a schema's description.
fn remark(schema: &mut Object, sentence: &str) {
    match schema.get_mut("description") {
        Some(Value::String(description)) => description.extend(["\n", sentence]),
        _ => _ = schema.insert("description".into(), sentence.into()),
    }
}

/// Adds `item` to the list under `keyword`.
fn append(schema: &mut Object, keyword: &str, item: Value) {
    if let Value::Array(items) = schema.entry(keyword).or_insert_with(|| Value::Array(Vec::new())) {
        items.push(item);
    }
}

/// Keeps the first of each value.
fn remove_repeats(values: &mut Vec<Value>) {
    if values.len() > 1 {
        let mut seen = HashSet::with_capacity(values.len());
        let mut firsts =
            values.iter().map(|value| seen.insert(value)).collect::<Vec<_>>().into_iter();
        values.retain(|_| firsts.next() == Some(true));
    }
}
