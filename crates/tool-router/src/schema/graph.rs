use serde_json::Value;

use super::{Flaw, Schema, keyword, referent};

/// How many schemas may apply to one value through references and combinators.
const MAX_SCHEMAS_PER_VALUE: usize = 10_000;
/// How deep those may nest.
const MAX_HEIGHT: usize = 16;
/// The validator's compiler keeps the root and up to eight definitions on its stack.
const COMPILED_AT_ONCE: usize = 9;
/// How many levels of schemas those may have between them.
const MAX_COMPILED_LEVELS: usize = 128;

/// Refuses references that would make the validator loop, explode or run out of stack.
pub(super) fn check(schema: &Schema) -> Result<(), Flaw> {
    if schema.definitions.is_empty() {
        return Ok(());
    }
    let bodies = || schema.definitions.iter().map(|it| &it.schema).chain([&schema.root]);
    let mut depths: Vec<_> = bodies().map(levels).collect();
    depths.sort_unstable();
    if depths.iter().rev().take(COMPILED_AT_ONCE).sum::<usize>() > MAX_COMPILED_LEVELS {
        return Err(Flaw::TooTangled);
    }
    let mut graph = Graph { schema, marks: vec![Mark::Unseen; schema.definitions.len()] };
    bodies().try_for_each(|body| graph.check_all(body))
}

fn levels(schema: &Value) -> usize {
    1 + keyword::children(schema).map(|(_, child)| levels(child)).max().unwrap_or(0)
}

struct Graph<'a> {
    schema: &'a Schema,
    marks: Vec<Mark>,
}

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    Open,
    Done(Cost),
}

/// What applying a schema to one value takes, leaving the value's parts aside.
#[derive(Clone, Copy)]
struct Cost {
    schemas: usize,
    height: usize,
}

impl Graph<'_> {
    fn check_all(&mut self, schema: &Value) -> Result<(), Flaw> {
        self.cost(schema, 0)?;
        keyword::children(schema).try_for_each(|(_, child)| self.check_all(child))
    }

    fn cost(&mut self, schema: &Value, depth: usize) -> Result<Cost, Flaw> {
        if depth > MAX_HEIGHT {
            return Err(Flaw::TooTangled);
        }
        let mut total = Cost { schemas: 1, height: 1 };
        let mut add = |cost: Cost| {
            total.schemas = total.schemas.saturating_add(cost.schemas);
            total.height = total.height.max(cost.height + 1);
        };
        if let Some(place) = referent(schema) {
            add(self.definition_cost(place, depth + 1)?);
        }
        for (_, child) in keyword::children(schema).filter(|it| keyword::applies_in_place(it.0)) {
            add(self.cost(child, depth + 1)?);
        }
        if total.schemas > MAX_SCHEMAS_PER_VALUE || total.height > MAX_HEIGHT {
            return Err(Flaw::TooTangled);
        }
        Ok(total)
    }

    fn definition_cost(&mut self, place: usize, depth: usize) -> Result<Cost, Flaw> {
        let definition = &self.schema.definitions[place];
        match self.marks[place] {
            Mark::Done(cost) => Ok(cost),
            Mark::Open => Err(Flaw::Circular(definition.name.clone())),
            Mark::Unseen => {
                self.marks[place] = Mark::Open;
                let cost = self.cost(&definition.schema, depth)?;
                self.marks[place] = Mark::Done(cost);
                Ok(cost)
            }
        }
    }
}
