use serde_json::{Value, json};

use super::{Definition, Object, Schema, Shape, append, has_type, keyword, referent, remark};

/// What inlining may add to a small schema. A large one may grow by twice its size.
const BUDGET_BYTES: usize = 32 * 1024;
/// References below this many levels of schemas are not followed.
const MAX_LEVEL: usize = 16;

/// The root with every reference replaced by its target, or by a description of it.
///
/// If the budget runs out, all branches are made shallower alike, so that the first arguments do
/// not take everything from the last.
pub(super) fn inline(schema: Schema) -> Value {
    let Schema { mut root, definitions, shape, .. } = schema;
    let budget = BUDGET_BYTES.max(2 * shape.bytes);
    let expand = |root: &mut Value, max_hops| {
        Inliner { definitions: &definitions, open: Vec::new(), max_hops, budget }.expand(root, 0)
    };
    if !definitions.is_empty() {
        for max_hops in [MAX_LEVEL, 8, 6, 4, 3, 2, 1] {
            let mut attempt = root.clone();
            if expand(&mut attempt, max_hops).is_some() {
                return attempt;
            }
        }
    }
    // With no hops nothing is spent, so this cannot fail.
    expand(&mut root, 0);
    root
}

struct Inliner<'a> {
    definitions: &'a [Definition],
    /// The definitions that are being inlined around the present schema.
    open: Vec<usize>,
    max_hops: usize,
    budget: usize,
}

impl Inliner<'_> {
    /// Gives `None` once the budget is spent.
    fn expand(&mut self, schema: &mut Value, level: usize) -> Option<()> {
        let place = referent(schema);
        let Value::Object(schema) = schema else { return Some(()) };

        for (keyword, value) in schema.iter_mut() {
            for child in keyword::children_mut(keyword, value) {
                // Some providers take a boolean only where older drafts did.
                if *child == true && keyword != "additionalProperties" {
                    *child = json!({});
                }
                self.expand(child, level + 1)?;
            }
        }
        if let Some(place) = place {
            schema.remove("$ref");
            match self.follow(place, level)? {
                Ok(target) => merge(schema, target),
                Err(why) => summarise(schema, &self.definitions[place], why),
            }
        }
        if has_type(schema, "array") && !schema.contains_key("items") {
            schema.insert("items".into(), json!({}));
        }
        Some(())
    }

    /// The expanded target of a reference, or what to say of it instead.
    fn follow(&mut self, place: usize, level: usize) -> Option<Result<Value, &'static str>> {
        if self.open.contains(&place) {
            return Some(Err("with the same shape as the one that encloses it"));
        }
        if self.open.len() >= self.max_hops || level > MAX_LEVEL {
            return Some(Err("whose details are left out for length"));
        }
        let target = &self.definitions[place].schema;
        self.budget = self.budget.checked_sub(Shape::of(target, usize::MAX)?.bytes)?;

        let mut target = target.clone();
        self.open.push(place);
        self.expand(&mut target, level)?;
        self.open.pop();
        Some(Ok(target))
    }
}

/// Puts a target's keywords beside those of its reference, whose own annotations win.
fn merge(schema: &mut Object, target: Value) {
    let clashes = |(keyword, value): (&String, &Value)| {
        !keyword::is_annotation(keyword) && schema.get(keyword).is_some_and(|own| own != value)
    };
    match target {
        Value::Bool(true) => {}
        Value::Object(target) if !target.iter().any(clashes) => {
            for (keyword, value) in target {
                schema.entry(keyword).or_insert(value);
            }
        }
        target => append(schema, "allOf", target),
    }
}

fn summarise(schema: &mut Object, definition: &Definition, why: &str) {
    if let Some(kind) = definition.schema.get("type") {
        schema.entry("type").or_insert_with(|| kind.clone());
    }
    remark(schema, &format!("A value of `{}`, {why}.", definition.name));
}
