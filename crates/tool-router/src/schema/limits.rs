//! Bounds the validator's work, which references can make grow exponentially.

use serde_json::Value;

use super::{Flaw, Schema, keyword, referent};

/// How many schemas may apply to one value through references and combinators, and how deep.
const MAX_PER_VALUE: usize = 10_000;
const MAX_HEIGHT: usize = 16;
/// The same count, summed over all parts of a schema.
const MAX_IN_ALL: usize = 1_000_000;
/// How many pairs of schema and value one explanation may take.
const MAX_EXPLAINED: usize = 100_000;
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
        self.visit(&self.root, arguments, 1, &mut { MAX_EXPLAINED }).is_some()
    }

    /// How deep `schema` is, unless a part of it is too costly even for a value that has no parts.
    fn levels(&self, schema: &Value, left: &mut usize) -> Option<usize> {
        let mut unused = MAX_PER_VALUE;
        self.visit(schema, &Value::Null, 1, &mut unused)?;
        *left = left.checked_sub(MAX_PER_VALUE - unused)?;
        keyword::children(schema)
            .try_fold(1, |most, (_, it)| Some(most.max(1 + self.levels(it, left)?)))
    }

    /// Pairs every schema with each value that it might apply to, until no visits are left.
    fn visit(&self, schema: &Value, value: &Value, height: usize, left: &mut usize) -> Option<()> {
        *left =
            left.checked_sub(1).filter(|_| height <= MAX_HEIGHT || self.definitions.is_empty())?;
        if let Some(place) = referent(schema) {
            self.visit(&self.definitions[place].schema, value, height + 1, left)?;
        }
        for (keyword, child) in keyword::children(schema) {
            if keyword::applies_in_place(keyword) {
                self.visit(child, value, height + 1, left)?;
            } else if keyword != "properties" {
                let items = value.as_array().into_iter().flatten();
                let members = value.as_object().into_iter().flat_map(|map| map.values());
                items.chain(members).try_for_each(|part| self.visit(child, part, 1, left))?;
            }
        }
        let mut members = value.as_object().into_iter().flatten();
        members.try_for_each(|(name, member)| match schema["properties"].get(name) {
            Some(child) => self.visit(child, member, 1, left),
            None => Some(()),
        })
    }
}
