//! Narrows an answer's schema to the subset of JSON Schema that providers can enforce.
//!
//! The answer is validated against the whole schema afterwards, so a constraint that a provider
//! does not support is moved into the description. If a provider cannot express the schema's
//! structure, there is no narrowed schema at all.

use serde_json::{Map, Value, json};

use super::key_order;

/// OpenAI's limit on how deeply a schema is nested.
const MAX_DEPTH: usize = 10;
/// Anthropic's limit on the optional properties in a whole schema.
const MAX_OPTIONAL_PROPERTIES: usize = 24;
/// Anthropic's limit on the unions in a whole schema.
const MAX_UNIONS: usize = 16;

/// Keywords that are copied unchanged.
const SUPPORTED_KEYWORDS: [&str; 5] = ["const", "description", "enum", "required", "type"];
/// Keywords that describe a structure that providers cannot express.
const UNSUPPORTED_STRUCTURAL_KEYWORDS: [&str; 4] =
    ["allOf", "patternProperties", "prefixItems", "unevaluatedProperties"];

/// Narrows `schema` for OpenAI's strict mode, in which every property is required.
fn for_openai_strict(schema: &Value) -> Option<Value> {
    Narrower { requires_all: true, ..Narrower::default() }.narrow(schema, 0)
}

/// Narrows `schema` for Anthropic's `output_config.format`.
pub(crate) fn for_anthropic(schema: &Value) -> Option<Value> {
    let mut narrower = Narrower::default();
    let narrowed = narrower.narrow(schema, 0)?;
    let is_within_limits =
        narrower.optional_count <= MAX_OPTIONAL_PROPERTIES && narrower.union_count <= MAX_UNIONS;
    is_within_limits.then_some(narrowed)
}

/// Returns the `format` for both of OpenAI's wires. A schema that does not fit strict mode is sent
/// unchanged, because they accept any schema outside that mode.
pub(crate) fn for_openai(schema: &Value) -> Value {
    let strict = for_openai_strict(schema);
    json!({ "name": "answer", "strict": strict.is_some(), "schema": strict.as_ref().unwrap_or(schema) })
}

/// Narrows one schema, and counts the features that Anthropic limits.
#[derive(Default)]
struct Narrower {
    /// Whether every property must be listed as required.
    requires_all: bool,
    optional_count: usize,
    union_count: usize,
}

impl Narrower {
    /// Returns the narrowed form of `schema`, or `None` if the provider cannot express it.
    fn narrow(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        let (mut narrowed, mut constraints) = (Map::new(), Map::new());
        for (keyword, value) in schema.as_object()? {
            let (keyword, value) = match keyword.as_str() {
                "properties" => {
                    let mut properties = Map::new();
                    for (name, property) in value.as_object()? {
                        properties.insert(name.clone(), self.narrow(property, depth + 1)?);
                    }
                    ("properties", properties.into())
                }
                "anyOf" | "oneOf" => {
                    let mut variants = Vec::new();
                    for variant in value.as_array()? {
                        variants.push(self.narrow(variant, depth + 1)?);
                    }
                    ("anyOf", variants.into())
                }
                "items" => ("items", self.narrow(value, depth + 1)?),
                "additionalProperties" if *value == false => continue,
                keyword
                    if keyword == "additionalProperties"
                        || UNSUPPORTED_STRUCTURAL_KEYWORDS.contains(&keyword) =>
                {
                    return None;
                }
                keyword if SUPPORTED_KEYWORDS.contains(&keyword) => (keyword, value.clone()),
                keyword => {
                    constraints.insert(keyword.to_owned(), value.clone());
                    continue;
                }
            };
            narrowed.insert(keyword.to_owned(), value);
        }
        let mut narrowed = Value::from(narrowed);
        if !constraints.is_empty() {
            constraints.sort_keys();
            let description = narrowed["description"].as_str().unwrap_or_default();
            narrowed["description"] =
                format!("{description} {}", Value::from(constraints)).trim().into();
        }
        let is_a_union = narrowed.get("anyOf").is_some();
        let has_literals = narrowed.get("enum").is_some() || narrowed.get("const").is_some();
        if has_literals && !is_a_union && !self.requires_all && !narrowed["type"].is_string() {
            // Anthropic rejects literals beside a list of types, and needs no type for them.
            narrowed.as_object_mut()?.retain(|keyword, _| keyword != "type");
            return Some(narrowed);
        }
        if is_a_union || narrowed["type"].is_array() {
            self.union_count += 1;
        }
        match narrowed.get("type") {
            Some(_) if !is_a_union && has_type(&narrowed, "object") => self.close_object(narrowed),
            Some(_) if !is_a_union => Some(narrowed),
            None if is_a_union && narrowed.get("properties").is_none() => Some(narrowed),
            _ => None,
        }
    }

    /// Forbids additional properties in `object`.
    ///
    /// Returns `None` for an object with no properties. Such a schema stands for any object, and
    /// closing it would forbid that.
    fn close_object(&mut self, mut object: Value) -> Option<Value> {
        let properties = object["properties"].as_object().filter(|it| !it.is_empty())?;
        let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
        if !required.iter().all(|name| name.as_str().is_some_and(|it| properties.contains_key(it)))
        {
            return None;
        }
        let mut optional = properties.iter().filter(|it| !required.iter().any(|name| name == it.0));
        self.optional_count += optional.clone().count();
        if self.requires_all {
            // A model that has to fill in a property must be able to leave it empty.
            if !optional.all(|(_, schema)| has_type(schema, "null")) {
                return None;
            }
            object["required"] = key_order::property_names(properties, &object["required"]).into();
        }
        object["additionalProperties"] = false.into();
        Some(object)
    }
}

/// Returns whether `schema` names the type `kind`, alone or in a union.
fn has_type(schema: &Value, kind: &str) -> bool {
    let list = |keyword| schema[keyword].as_array().into_iter().flatten();
    schema["type"] == kind
        || list("type").any(|it| it == kind)
        || list("anyOf").any(|it| has_type(it, kind))
}
