//! Bounds the validator's work, which references can make grow exponentially.
//!
//! The work is estimated in visits. A visit pairs one subschema with one value that it might apply to.

use serde_json::Value;

use super::{Problem, Schema, keyword, reference_index};

/// How many schemas may apply to one value through references and combinators.
const MAX_VISITS_PER_VALUE: usize = 10_000;
/// How deeply the schemas that apply to one value may be nested.
const MAX_DEPTH_PER_VALUE: usize = 16;
/// The limit on the sum of the visits per value, over all subschemas.
const MAX_TOTAL_VISITS: usize = 1_000_000;
/// How many visits it may take to list the errors of one value.
const MAX_ERROR_VISITS: usize = 100_000;
/// How deeply visits may be nested. In a debug build, twice this depth overflows a thread's stack.
const MAX_TOTAL_DEPTH: usize = 256;
/// Iterating over this many entries of a schema or a value counts as one more visit.
const ENTRIES_PER_VISIT: usize = 32;
/// The validator's compiler keeps the root and up to eight definitions on its stack.
const COMPILED_AT_ONCE: usize = 9;
/// How many levels of subschemas those may have in total.
const MAX_COMPILED_LEVELS: usize = 128;

/// How deeply a visit is nested.
#[derive(Clone, Copy)]
struct Depth {
    /// The number of nested schemas that apply to the current value.
    for_value: usize,
    /// The number of nested schemas since the root.
    total: usize,
}

impl Depth {
    const ROOT: Self = Self { for_value: 1, total: 1 };

    /// Returns the depth of a subschema that applies to the same value.
    fn same_value(self) -> Self {
        Self { for_value: self.for_value + 1, total: self.total + 1 }
    }

    /// Returns the depth of a subschema that applies to an item or a property of the value.
    fn child_value(self) -> Self {
        Self { for_value: 1, total: self.total + 1 }
    }
}

impl Schema {
    /// Rejects references that would make the validator loop, take too long or overflow its stack.
    pub(super) fn check_references(&self) -> Result<(), Problem> {
        let definitions = self.definitions.iter().map(|definition| &definition.schema);
        let mut budget = MAX_TOTAL_VISITS;
        let mut levels = Vec::new();
        for schema in definitions.chain([&self.root]) {
            levels.push(self.count_levels(schema, &mut budget).ok_or(Problem::TooComplex)?);
        }
        levels.sort_unstable();
        let compiled: usize = levels.iter().rev().take(COMPILED_AT_ONCE).sum();
        if compiled > MAX_COMPILED_LEVELS { Err(Problem::TooComplex) } else { Ok(()) }
    }

    /// Returns whether all the errors in `value` can be listed quickly.
    ///
    /// The validator caches whether a value is valid, but not its errors. The errors of a recursive
    /// union, such as a filter's `and` and `or`, can therefore double with each level of the value.
    pub(crate) fn can_list_errors(&self, value: &Value) -> bool {
        let mut budget = MAX_ERROR_VISITS;
        self.visit(&self.root, value, Depth::ROOT, &mut budget).is_some()
    }

    /// Returns how many levels of subschemas `schema` has. Returns `None` if one of them is too
    /// expensive even for a scalar value, or if the `budget` of visits runs out.
    fn count_levels(&self, schema: &Value, budget: &mut usize) -> Option<usize> {
        let mut unused = MAX_VISITS_PER_VALUE;
        self.visit(schema, &Value::Null, Depth::ROOT, &mut unused)?;
        *budget = budget.checked_sub(MAX_VISITS_PER_VALUE - unused)?;
        let mut levels = 1;
        for child in keyword::children(schema, |_| true) {
            levels = levels.max(1 + self.count_levels(child, budget)?);
        }
        Some(levels)
    }

    /// Pairs every subschema of `schema` with each part of `value` that it might apply to. Returns
    /// `None` if the `budget` of visits runs out, or if they are nested too deeply.
    fn visit(&self, schema: &Value, value: &Value, depth: Depth, budget: &mut usize) -> Option<()> {
        // Without references, the limit on the schema's own depth is enough.
        let is_too_deep = depth.for_value > MAX_DEPTH_PER_VALUE || depth.total > MAX_TOTAL_DEPTH;
        if is_too_deep && !self.definitions.is_empty() {
            return None;
        }
        let keyword_count = count_entries(schema);
        *budget =
            budget.checked_sub(1 + (keyword_count + count_entries(value)) / ENTRIES_PER_VISIT)?;

        if let Some(index) = reference_index(schema) {
            self.visit(&self.definitions[index].schema, value, depth.same_value(), budget)?;
        }
        for child in keyword::children(schema, keyword::applies_in_place) {
            self.visit(child, value, depth.same_value(), budget)?;
        }
        let items = value.as_array().into_iter().flatten();
        let properties = || value.as_object().into_iter().flatten();
        for part in items.chain(properties().map(|(_, property)| property)) {
            *budget = budget.checked_sub(keyword_count / ENTRIES_PER_VISIT)?;
            for child in keyword::children(schema, may_apply_to_any_part) {
                self.visit(child, part, depth.child_value(), budget)?;
            }
        }
        for (name, property) in properties() {
            if let Some(child) = schema["properties"].get(name) {
                self.visit(child, property, depth.child_value(), budget)?;
            }
        }
        Some(())
    }
}

/// Returns whether a keyword's schemas may apply to any item or property, whatever its name.
fn may_apply_to_any_part(keyword: &str) -> bool {
    !keyword::applies_in_place(keyword) && keyword != "properties"
}

fn count_entries(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Object(map) => map.len(),
        _ => 0,
    }
}
