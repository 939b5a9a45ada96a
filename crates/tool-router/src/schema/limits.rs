//! Bounds the validator's work, which references can make grow exponentially.

use serde_json::{Map, Value};

use super::{Flaw, Schema, keyword, referent};

/// How many schemas may apply to one value through references and combinators, and how deep.
const MAX_PER_VALUE: usize = 10_000;
const MAX_HEIGHT: usize = 16;
/// The same count, summed over all parts of a schema.
const MAX_IN_ALL: usize = 1_000_000;
/// How many pairs of schema and value one explanation may take.
const MAX_EXPLAINED: usize = 100_000;
/// How deep it may go. In a debug build, twice as much takes all of a thread's stack.
const MAX_EXPLAINED_DEPTH: usize = 256;
/// Going through this many keys of a schema or a value counts as one more.
const KEYS_A_VISIT: usize = 32;
/// The validator's compiler keeps the root and up to eight definitions on its stack.
const COMPILED_AT_ONCE: usize = 9;
/// How many levels of schemas those may have between them.
const MAX_COMPILED_LEVELS: usize = 128;

impl Schema {
    /// Refuses references that would make the validator loop, explode or run out of stack.
    pub(super) fn check_references(&self) -> Result<(), Flaw> {
        let (bodies, mut left) = (self.definitions.iter().map(|it| &it.schema), MAX_IN_ALL);
        let levels = bodies.chain([&self.root]).map(|body| self.levels(body, &mut left));
        let mut levels: Vec<_> = levels.collect::<Option<_>>().ok_or(Flaw::TooTangled)?;
        levels.sort_unstable();
        let compiled: usize = levels.iter().rev().take(COMPILED_AT_ONCE).sum();
        if compiled > MAX_COMPILED_LEVELS { Err(Flaw::TooTangled) } else { Ok(()) }
    }

    /// Whether every way in which `arguments` break the schema can be listed in little time.
    ///
    /// The validator remembers its verdicts but not its errors, so the errors of a recursive union,
    /// such as a filter's `and` and `or`, can double with each level of the arguments.
    pub(crate) fn can_explain(&self, arguments: &Value) -> bool {
        self.visit(&self.root, arguments, (1, 1), &mut { MAX_EXPLAINED }).is_some()
    }

    /// How deep `schema` is, unless a part of it is too costly even for a value that has no parts.
    fn levels(&self, schema: &Value, left: &mut usize) -> Option<usize> {
        let mut unused = MAX_PER_VALUE;
        self.visit(schema, &Value::Null, (1, 1), &mut unused)?;
        *left = left.checked_sub(MAX_PER_VALUE - unused)?;
        keyword::children(schema, |_| true)
            .try_fold(1, |most, it| Some(most.max(1 + self.levels(it, left)?)))
    }

    /// Pairs every schema with each value that it might apply to, until no visits are left. The
    /// `height` counts the schemas above this one for the same value, and the `depth` all of them.
    fn visit(
        &self,
        schema: &Value,
        value: &Value,
        (height, depth): (usize, usize),
        left: &mut usize,
    ) -> Option<()> {
        let width = |it: &Value| it.as_object().map_or(it.as_array().map_or(0, Vec::len), Map::len);
        let keys = [schema, value].map(width);
        let is_low =
            height <= MAX_HEIGHT && depth <= MAX_EXPLAINED_DEPTH || self.definitions.is_empty();
        *left = left.checked_sub(1 + (keys[0] + keys[1]) / KEYS_A_VISIT).filter(|_| is_low)?;
        if let Some(place) = referent(schema) {
            self.visit(&self.definitions[place].schema, value, (height + 1, depth + 1), left)?;
        }
        for child in keyword::children(schema, keyword::applies_in_place) {
            self.visit(child, value, (height + 1, depth + 1), left)?;
        }
        let (items, members) = (value.as_array().into_iter().flatten(), value.as_object());
        for part in items.chain(members.into_iter().flat_map(Map::values)) {
            let is_of_any_part = |it: &str| !keyword::applies_in_place(it) && it != "properties";
            *left = left.checked_sub(keys[0] / KEYS_A_VISIT)?;
            keyword::children(schema, is_of_any_part)
                .try_for_each(|it| self.visit(it, part, (1, depth + 1), left))?;
        }
        let mut members = value.as_object().into_iter().flatten();
        members.try_for_each(|(name, member)| match schema["properties"].get(name) {
            Some(child) => self.visit(child, member, (1, depth + 1), left),
            None => Some(()),
        })
    }
}
