//! Replaces references with their targets, because some providers do not support references.

use serde_json::{Value, json};

use super::{
    Definition, Object, Schema, append, append_description, has_type, json_size, keyword,
    reference_index,
};

/// The bytes that inlining may add to a small schema. A large schema may grow by twice its size.
const BUDGET_BYTES: usize = 32 * 1024;
/// References that are nested deeper than this many schemas are not followed.
const MAX_LEVEL: usize = 16;

/// Returns the root with every reference replaced by its target, or by a description of the target.
///
/// If the budget runs out, inlining starts again and follows fewer nested references. That shortens all
/// branches equally, so the first arguments cannot use up the budget of the last.
pub(super) fn inline(schema: Schema) -> Value {
    let Schema { mut root, definitions, original_bytes, .. } = schema;
    let budget = BUDGET_BYTES.max(2 * original_bytes);
    let expand = |root: &mut Value, max_hops| {
        Inliner { definitions: &definitions, enclosing: Vec::new(), max_hops, budget }
            .expand(root, 0)
    };
    if !definitions.is_empty() {
        for max_hops in [MAX_LEVEL, 8, 6, 4, 3, 2, 1] {
            let mut attempt = root.clone();
            if expand(&mut attempt, max_hops).is_some() {
                return attempt;
            }
        }
    }
    // This follows no reference and spends none of the budget, so it cannot fail.
    expand(&mut root, 0);
    root
}

struct Inliner<'a> {
    definitions: &'a [Definition],
    /// The definitions that are being inlined around the current schema.
    enclosing: Vec<usize>,
    /// How many references may be followed, one inside another.
    max_hops: usize,
    /// How many more bytes may be added.
    budget: usize,
}

impl Inliner<'_> {
    /// Inlines the references in `schema`. Returns `None` if the budget runs out.
    fn expand(&mut self, schema: &mut Value, level: usize) -> Option<()> {
        let index = reference_index(schema);
        let Value::Object(schema) = schema else { return Some(()) };

        for (keyword, value) in schema.iter_mut() {
            for child in keyword::children_mut(keyword, value) {
                // Some providers accept a boolean schema only where older drafts allowed one.
                if *child == true && keyword != "additionalProperties" {
                    *child = json!({});
                }
                self.expand(child, level + 1)?;
            }
        }
        if let Some(index) = index {
            schema.remove("$ref");
            match self.follow(index, level)? {
                Ok(target) => merge(schema, target),
                Err(why) => summarise(schema, &self.definitions[index], why),
            }
        }
        if has_type(schema, "array") && !schema.contains_key("items") {
            schema.insert("items".into(), json!({}));
        }
        Some(())
    }

    /// Returns the expanded target of a reference, or the reason that it is not inlined. Returns `None`
    /// if the budget runs out.
    fn follow(&mut self, index: usize, level: usize) -> Option<Result<Value, &'static str>> {
        if self.enclosing.contains(&index) {
            return Some(Err("with the same shape as the one that encloses it"));
        }
        if self.enclosing.len() >= self.max_hops || level > MAX_LEVEL {
            return Some(Err("whose details are left out for length"));
        }
        let target = &self.definitions[index].schema;
        self.budget = self.budget.checked_sub(json_size(target, usize::MAX)?)?;

        let mut target = target.clone();
        self.enclosing.push(index);
        self.expand(&mut target, level)?;
        self.enclosing.pop();
        Some(Ok(target))
    }
}

/// Adds the keywords of `target` to the `schema` that referred to it, which keeps its own annotations.
/// If any other keyword conflicts, the target goes into an `allOf` instead.
fn merge(schema: &mut Object, target: Value) {
    let conflicts = |(keyword, value): (&String, &Value)| {
        !keyword::is_annotation(keyword) && schema.get(keyword).is_some_and(|own| own != value)
    };
    match target {
        Value::Bool(true) => {}
        Value::Object(target) if !target.iter().any(conflicts) => {
            for (keyword, value) in target {
                schema.entry(keyword).or_insert(value);
            }
        }
        target => append(schema, "allOf", target),
    }
}

/// Describes a definition that is not inlined, by its type and a sentence that ends with `why`.
fn summarise(schema: &mut Object, definition: &Definition, why: &str) {
    if let Some(kind) = definition.schema.get("type") {
        schema.entry("type").or_insert_with(|| kind.clone());
    }
    append_description(schema, &format!("A value of `{}`, {why}.", definition.name));
}
