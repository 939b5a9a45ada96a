//! Narrows an answer's schema to the part of JSON Schema that providers can hold a model to.
//!
//! The answer is checked against the whole schema afterwards, so a limit that a provider does not
//! take becomes words. A shape that it cannot express gives no schema at all.

use serde_json::{Map, Value, json};

use super::key_order;

/// OpenAI's limit.
const MAX_DEPTH: usize = 10;
/// Anthropic's limits, over a whole schema.
const MOST_OPTIONAL: usize = 24;
const MOST_UNIONS: usize = 16;

const KEPT: [&str; 5] = ["const", "description", "enum", "required", "type"];
const SHAPES: [&str; 4] = ["allOf", "patternProperties", "prefixItems", "unevaluatedProperties"];

/// For OpenAI's strict mode, in which every property is required.
fn strict(schema: &Value) -> Option<Value> {
    Narrowing { requires_all: true, ..Narrowing::default() }.narrow(schema, 0)
}

/// For Anthropic's `output_config.format`.
pub(crate) fn for_anthropic(schema: &Value) -> Option<Value> {
    let mut narrowing = Narrowing::default();
    let narrowed = narrowing.narrow(schema, 0);
    narrowed.filter(|_| narrowing.optional <= MOST_OPTIONAL && narrowing.unions <= MOST_UNIONS)
}

/// The `format` of both of OpenAI's wires, which take any schema outside strict mode.
pub(crate) fn for_openai(schema: &Value) -> Value {
    let strict = strict(schema);
    json!({ "name": "answer", "strict": strict.is_some(), "schema": strict.as_ref().unwrap_or(schema) })
}

#[derive(Default)]
struct Narrowing {
    requires_all: bool,
    optional: usize,
    unions: usize,
}

impl Narrowing {
    fn narrow(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let (mut narrowed, mut limits) = (Map::new(), Map::new());
        for (keyword, value) in schema.as_object().filter(|_| depth <= MAX_DEPTH)? {
            let (keyword, value) = match keyword.as_str() {
                "properties" => {
                    let each = value.as_object()?.iter();
                    let each = each.map(|(name, it)| Some((name, self.narrow(it, depth + 1)?)));
                    ("properties", each.collect::<Option<_>>()?)
                }
                "anyOf" | "oneOf" => {
                    let each = value.as_array()?.iter().map(|it| self.narrow(it, depth + 1));
                    ("anyOf", each.collect::<Option<_>>()?)
                }
                "items" => ("items", self.narrow(value, depth + 1)?),
                "additionalProperties" if *value == false => continue,
                keyword if keyword == "additionalProperties" || SHAPES.contains(&keyword) => {
                    return None;
                }
                keyword if KEPT.contains(&keyword) => (keyword, value.clone()),
                keyword => {
                    limits.insert(keyword.to_owned(), value.clone());
                    continue;
                }
            };
            narrowed.insert(keyword.to_owned(), value);
        }
        let mut narrowed = Value::from(narrowed);
        if !limits.is_empty() {
            let description = narrowed["description"].as_str().unwrap_or_default();
            narrowed["description"] =
                format!("{description} {}", Value::from(limits)).trim().into();
        }
        let is_a_union = narrowed.get("anyOf").is_some();
        let has_literals = narrowed.get("enum").is_some() || narrowed.get("const").is_some();
        if has_literals && !is_a_union && !self.requires_all && !narrowed["type"].is_string() {
            // Anthropic rejects literals beside a list of types, and needs no type for them.
            narrowed.as_object_mut()?.retain(|keyword, _| keyword != "type");
            return Some(narrowed);
        }
        self.unions += usize::from(is_a_union || narrowed["type"].is_array());
        match narrowed.get("type") {
            Some(_) if !is_a_union && has_type(&narrowed, "object") => self.close(narrowed),
            Some(_) if !is_a_union => Some(narrowed),
            None if is_a_union && narrowed.get("properties").is_none() => Some(narrowed),
            _ => None,
        }
    }

    /// An object with no properties stands for any, which closing it would forbid.
    fn close(&mut self, mut object: Value) -> Option<Value> {
        let properties = object["properties"].as_object().filter(|it| !it.is_empty())?;
        let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
        if !required.iter().all(|name| name.as_str().is_some_and(|it| properties.contains_key(it)))
        {
            return None;
        }
        let mut optional = properties.iter().filter(|it| !required.iter().any(|name| name == it.0));
        self.optional += optional.clone().count();
        if self.requires_all {
            // A model that has to fill in a property must be able to leave it empty.
            optional.all(|(_, schema)| has_type(schema, "null")).then_some(())?;
            object["required"] = key_order::property_names(properties, &object["required"]).into();
        }
        object["additionalProperties"] = false.into();
        Some(object)
    }
}

fn has_type(schema: &Value, kind: &str) -> bool {
    let list = |keyword| schema[keyword].as_array().into_iter().flatten();
    schema["type"] == kind
        || list("type").any(|it| it == kind)
        || list("anyOf").any(|it| has_type(it, kind))
}
