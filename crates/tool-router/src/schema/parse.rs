//! Converts a schema of any draft into draft 2020-12, and checks each keyword.

use std::{collections::HashMap, ptr};

use serde_json::{Number, Value};

use super::{
    DEFINITIONS, Definition, MAX_BYTES, MAX_DEPTH, Object, Problem, Schema, append, has_type,
    json_size,
    keyword::{self, Kind},
    remove_duplicates,
    resolve::{Located, Resolver},
};
use crate::text;

/// Parses `written`, whose size is `original_bytes`.
///
/// A mistake that has only one interpretation is corrected. Anything else that a validator would reject
/// is an error.
pub(super) fn parse(written: &Value, original_bytes: usize) -> Result<Schema, Problem> {
    let draft = written.get("$schema").and_then(Value::as_str).unwrap_or_default();
    let mut parser = Parser {
        root: written,
        resolver: Resolver::new(written),
        reference_hides_siblings: draft.contains("draft-0"),
        targets: Vec::new(),
        target_indexes: HashMap::new(),
        has_patterns: false,
    };
    let root = parser.schema("schema", Located { schema: written, base: written })?;

    // The targets are queued, so that a chain of references does not use the stack. One target may
    // contain another, so together they can be much larger than the original schema.
    let mut definitions = Vec::new();
    let mut bytes = 0;
    while let Some((name, target)) = parser.targets.get(definitions.len()).cloned() {
        bytes += json_size(target.schema, MAX_DEPTH).unwrap_or(0);
        if bytes > 4 * MAX_BYTES {
            return Err(Problem::TooComplex);
        }
        definitions.push(Definition { name, schema: parser.schema("$ref", target)? });
    }
    Ok(Schema { root, definitions, original_bytes, has_patterns: parser.has_patterns })
}

struct Parser<'a> {
    root: &'a Value,
    resolver: Resolver<'a>,
    /// Up to draft 7, the keywords beside a `$ref` are ignored.
    reference_hides_siblings: bool,
    /// The name and the location of each schema that a reference points to.
    targets: Vec<(String, Located<'a>)>,
    /// The index of each entry of `targets`, keyed by its schema's address in memory.
    target_indexes: HashMap<*const Value, usize>,
    has_patterns: bool,
}

impl<'a> Parser<'a> {
    /// Parses the schema `at`. An error names `parent_keyword`, the keyword that contains the schema.
    fn schema(&mut self, parent_keyword: &str, at: Located<'a>) -> Result<Value, Problem> {
        let written = match at.schema {
            Value::Object(written) => written,
            Value::Bool(_) => return Ok(at.schema.clone()),
            other if is_empty(other) => return Ok(Object::new().into()),
            other => return Err(Problem::invalid(parent_keyword, other)),
        };
        let ignores_siblings = self.reference_hides_siblings && written.contains_key("$ref");

        let mut schema = Object::new();
        for (keyword, value) in written {
            let is_unset = value.is_null() && !matches!(keyword.as_str(), "const" | "default");
            if !is_unset
                && (!ignores_siblings || keyword == "$ref" || keyword::is_annotation(keyword))
            {
                self.keyword(keyword, value, at, &mut schema)?;
            }
        }
        if !ignores_siblings {
            convert_legacy_flags(written, &mut schema);
        }
        Ok(schema.into())
    }

    /// Parses one keyword of the schema `at`, and adds its 2020-12 equivalent to `schema`.
    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        at: Located<'a>,
        schema: &mut Object,
    ) -> Result<(), Problem> {
        let invalid = || Problem::invalid(keyword, value);
        let is_tuple = || at.schema["items"].as_array().is_some_and(|items| !items.is_empty());

        let (keyword, value) = match (keyword, keyword::kind(keyword), value) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", ..) => {
                // Outside an embedded resource, a dynamic reference acts like a plain one.
                let is_static = keyword == "$ref" || ptr::eq(at.base, self.root);
                let reference =
                    value.as_str().filter(|_| is_static && !schema.contains_key("$ref"));
                ("$ref", self.reference(reference.ok_or_else(invalid)?, at)?)
            }
            ("items", _, Value::Array(list)) if is_tuple() => {
                ("prefixItems", self.list(keyword, list, at)?)
            }
            ("additionalItems", ..) if is_tuple() => {
                ("items", self.schema(keyword, at.enter(value))?)
            }
            ("dependencies" | "dependentRequired", _, Value::Object(map)) => {
                return self.dependencies(keyword, map, at, schema);
            }
            ("pattern", _, Value::String(_)) => {
                self.has_patterns = true;
                (keyword, value.clone())
            }
            ("required" | "exclusiveMinimum" | "exclusiveMaximum", _, Value::Bool(_))
            | ("additionalItems" | "nullable", ..)
            | (_, Kind::Structural, _) => return Ok(()),
            ("required", ..) => (keyword, parse_names(value).ok_or_else(invalid)?),
            ("dependencies" | "dependentRequired", ..) | (_, Kind::SchemaList, _)
                if is_empty(value) =>
            {
                return Ok(());
            }
            ("type", ..) => match parse_types(value).ok_or_else(invalid)? {
                Value::Null => return Ok(()),
                types => (keyword, types),
            },
            ("enum" | "examples", _, Value::Array(_))
            | ("uniqueItems", _, Value::Bool(_))
            | (_, Kind::Text, Value::String(_))
            | (_, Kind::Flag, Value::Bool(_)) => (keyword, value.clone()),
            ("examples", ..) | (_, Kind::Text | Kind::Flag, _) => return Ok(()),
            ("dependencies" | "dependentRequired" | "enum" | "pattern" | "uniqueItems", ..) => {
                return Err(invalid());
            }
            (_, Kind::Schema, _) => (keyword, self.schema(keyword, at.enter(value))?),
            (_, Kind::SchemaList, Value::Array(list)) => (keyword, self.list(keyword, list, at)?),
            (_, Kind::SchemaMap, Value::Object(map)) => (keyword, self.map(keyword, map, at)?),
            (_, Kind::SchemaMap, _) if is_empty(value) => (keyword, Object::new().into()),
            (_, Kind::SchemaList | Kind::SchemaMap, _) => return Err(invalid()),
            (_, Kind::Count | Kind::Number, _) => {
                (keyword, parse_number(keyword, value).ok_or_else(invalid)?.into())
            }
            (_, Kind::Other, _) => (keyword, value.clone()),
        };
        schema.insert(keyword.to_owned(), value);
        Ok(())
    }

    fn list(
        &mut self,
        keyword: &str,
        list: &'a [Value],
        at: Located<'a>,
    ) -> Result<Value, Problem> {
        list.iter().map(|schema| self.schema(keyword, at.enter(schema))).collect()
    }

    fn map(&mut self, keyword: &str, map: &'a Object, at: Located<'a>) -> Result<Value, Problem> {
        self.has_patterns |= keyword == "patternProperties";
        map.iter()
            .map(|(name, schema)| Ok((name, self.schema(keyword, at.enter(schema))?)))
            .collect()
    }

    /// Splits draft 7's `dependencies` into `dependentRequired` and `dependentSchemas`.
    fn dependencies(
        &mut self,
        keyword: &str,
        map: &'a Object,
        at: Located<'a>,
        schema: &mut Object,
    ) -> Result<(), Problem> {
        for (name, value) in map {
            let (keyword, value) = match parse_names(value) {
                Some(names) => ("dependentRequired", names),
                None => ("dependentSchemas", self.schema(keyword, at.enter(value))?),
            };
            schema.entry(keyword).or_insert(Value::Null)[name] = value;
        }
        Ok(())
    }

    /// Queues the target of `reference` if it is new, and returns the reference as `#/$defs/N`.
    fn reference(&mut self, reference: &str, at: Located<'a>) -> Result<Value, Problem> {
        let target = self.resolver.resolve(reference, at.base);
        let target = target.ok_or_else(|| Problem::Unresolved(reference.to_owned()))?;
        let index = *self.target_indexes.entry(target.schema).or_insert_with(|| {
            let name = reference.rsplit(['/', '#']).next().filter(|name| !name.is_empty());
            self.targets.push((text::clip(name.unwrap_or("arguments"), 60).into(), target));
            self.targets.len() - 1
        });
        Ok(format!("{DEFINITIONS}{index}").into())
    }
}

/// Converts the boolean flags of drafts 3 and 4 and of OpenAPI, each of which modifies another keyword.
fn convert_legacy_flags(written: &Object, schema: &mut Object) {
    let is_set = |flag: &str| written.get(flag) == Some(&Value::Bool(true));

    for (flag, limit) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if is_set(flag)
            && let Some(limit) = schema.remove(limit)
        {
            schema.insert(flag.into(), limit);
        }
    }
    if is_set("nullable") && !has_type(schema, "null") {
        match schema.get_mut("type") {
            Some(Value::Array(kinds)) => kinds.push("null".into()),
            Some(kind) => *kind = vec![kind.take(), "null".into()].into(),
            None => {}
        }
    }
    let properties = written.get("properties").and_then(Value::as_object).into_iter().flatten();
    let mut flagged: Vec<_> =
        properties.filter(|(_, property)| property["required"] == true).collect();
    flagged.sort_unstable_by_key(|(name, _)| *name);
    for (name, _) in flagged {
        append(schema, "required", name.as_str().into());
    }
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        remove_duplicates(names);
    }
}

/// Returns whether `value` is `{}`, `[]` or `null`. Some languages write an empty map as `[]`, and an
/// unset field as `null`.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        other => other.is_null(),
    }
}

/// Parses one name or a list of names, and returns a list without duplicates.
fn parse_names(value: &Value) -> Option<Value> {
    let mut names = parse_strings(value)?.into_iter().map(Value::from).collect();
    remove_duplicates(&mut names);
    Some(names.into())
}

/// Returns the value of `type` in its standard spelling, or `null` if it allows any type.
fn parse_types(value: &Value) -> Option<Value> {
    const SPELLINGS: [&[&str]; 8] = [
        &["string", "str"],
        &["object", "dict"],
        &["integer", "int"],
        &["number", "float", "double"],
        &["boolean", "bool"],
        &["array", "list"],
        &["null"],
        &["any", ""],
    ];
    let mut kinds = Vec::new();
    for written in parse_strings(value)? {
        let is_this_type = |spellings: &&[&str]| {
            spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(written))
        };
        let kind = SPELLINGS.into_iter().find(is_this_type)?[0];
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    Some(match kinds[..] {
        _ if kinds.is_empty() || kinds.contains(&"any") => Value::Null,
        [kind] if value.is_string() => kind.into(),
        _ => kinds.into(),
    })
}

fn parse_strings(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::String(one) => Some(vec![one]),
        Value::Array(list) => list.iter().map(Value::as_str).collect(),
        other => is_empty(other).then(Vec::new),
    }
}

/// Parses the value of a numeric keyword, which may have been written in quotes.
fn parse_number(keyword: &str, value: &Value) -> Option<Number> {
    let number: Number = value.as_number().cloned().or_else(|| value.as_str()?.parse().ok())?;
    let float = number.as_f64()?;
    match keyword::kind(keyword) {
        Kind::Count if number.is_u64() => Some(number),
        Kind::Count => (float >= 0.0 && float.fract() == 0.0).then(|| (float as u64).into()),
        _ => (keyword != "multipleOf" || float > 0.0).then_some(number),
    }
}
