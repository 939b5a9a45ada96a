use std::{collections::HashMap, ptr};

use serde_json::{Number, Value};

use super::{
    DEFINITIONS, Definition, Flaw, MAX_BYTES, MAX_DEPTH, Object, Schema, Shape, append, has_type,
    keyword::{self, Kind},
    remove_repeats,
    resolve::{Located, Resolver},
};
use crate::text;

/// Rewrites a schema of any draft as 2020-12, and checks every keyword on the way.
///
/// A slip with one plain meaning is read as meant. Anything else that a validator would reject is a flaw.
pub(super) fn read(written: &Value, shape: Shape) -> Result<Schema, Flaw> {
    let draft = written.get("$schema").and_then(Value::as_str).unwrap_or_default();
    let mut reader = Reader {
        root: written,
        resolver: Resolver::new(written),
        reference_hides_siblings: draft.contains("draft-0"),
        targets: Vec::new(),
        places: HashMap::new(),
        has_patterns: false,
    };
    let root = reader.schema("schema", Located { schema: written, base: written })?;

    // Targets wait in a queue, so that a chain of references takes no stack. One may lie inside
    // another, so together they can be much larger than what was written.
    let (mut definitions, mut bytes) = (Vec::new(), 0);
    while let Some((name, target)) = reader.targets.get(definitions.len()).cloned() {
        bytes += Shape::of(target.schema, MAX_DEPTH).map_or(0, |shape| shape.bytes);
        if bytes > 4 * MAX_BYTES {
            return Err(Flaw::TooTangled);
        }
        definitions.push(Definition { name, schema: reader.schema("$ref", target)? });
    }
    Ok(Schema { root, definitions, shape, has_patterns: reader.has_patterns })
}

struct Reader<'a> {
    root: &'a Value,
    resolver: Resolver<'a>,
    /// Up to draft 7, the keywords beside a `$ref` have no force.
    reference_hides_siblings: bool,
    targets: Vec<(String, Located<'a>)>,
    places: HashMap<*const Value, usize>,
    has_patterns: bool,
}

impl<'a> Reader<'a> {
    fn schema(&mut self, under: &str, at: Located<'a>) -> Result<Value, Flaw> {
        let written = match at.schema {
            Value::Object(written) => written,
            Value::Bool(_) => return Ok(at.schema.clone()),
            nothing if says_nothing(nothing) => return Ok(Object::new().into()),
            other => return Err(Flaw::invalid(under, other)),
        };
        let hidden = self.reference_hides_siblings && written.contains_key("$ref");

        let mut schema = Object::new();
        for (keyword, value) in written {
            let is_unset = value.is_null() && !matches!(keyword.as_str(), "const" | "default");
            if !is_unset && (!hidden || keyword == "$ref" || keyword::is_annotation(keyword)) {
                self.keyword(keyword, value, at, &mut schema)?;
            }
        }
        if !hidden {
            carry_over_flags(written, &mut schema);
        }
        Ok(schema.into())
    }

    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        at: Located<'a>,
        schema: &mut Object,
    ) -> Result<(), Flaw> {
        let invalid = || Flaw::invalid(keyword, value);
        let is_tuple = || at.schema["items"].as_array().is_some_and(|items| !items.is_empty());

        let (keyword, value) = match (keyword, keyword::kind(keyword), value) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", ..) => {
                // Outside an embedded resource, a dynamic reference has only its static meaning.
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
            | (_, Kind::Scaffolding, _) => return Ok(()),
            ("required", ..) => (keyword, names(value).ok_or_else(invalid)?),
            ("dependencies" | "dependentRequired", ..) | (_, Kind::SchemaList, _)
                if says_nothing(value) =>
            {
                return Ok(());
            }
            ("type", ..) => match types(value).ok_or_else(invalid)? {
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
            (_, Kind::SchemaMap, _) if says_nothing(value) => (keyword, Object::new().into()),
            (_, Kind::SchemaList | Kind::SchemaMap, _) => return Err(invalid()),
            (_, Kind::Count | Kind::Number, _) => {
                (keyword, bound(keyword, value).ok_or_else(invalid)?.into())
            }
            (_, Kind::Other, _) => (keyword, value.clone()),
        };
        schema.insert(keyword.to_owned(), value);
        Ok(())
    }

    fn list(&mut self, keyword: &str, list: &'a [Value], at: Located<'a>) -> Result<Value, Flaw> {
        list.iter().map(|schema| self.schema(keyword, at.enter(schema))).collect()
    }

    fn map(&mut self, keyword: &str, map: &'a Object, at: Located<'a>) -> Result<Value, Flaw> {
        self.has_patterns |= keyword == "patternProperties";
        map.iter()
            .map(|(name, schema)| Ok((name, self.schema(keyword, at.enter(schema))?)))
            .collect()
    }

    /// Draft 7 had one keyword for what are now two.
    fn dependencies(
        &mut self,
        keyword: &str,
        map: &'a Object,
        at: Located<'a>,
        schema: &mut Object,
    ) -> Result<(), Flaw> {
        for (name, value) in map {
            let (keyword, value) = match names(value) {
                Some(names) => ("dependentRequired", names),
                None => ("dependentSchemas", self.schema(keyword, at.enter(value))?),
            };
            schema.entry(keyword).or_insert(Value::Null)[name] = value;
        }
        Ok(())
    }

    fn reference(&mut self, reference: &str, at: Located<'a>) -> Result<Value, Flaw> {
        let target = self.resolver.resolve(reference, at.base);
        let target = target.ok_or_else(|| Flaw::Unresolved(reference.to_owned()))?;
        let place = *self.places.entry(target.schema).or_insert_with(|| {
            let name = reference.rsplit(['/', '#']).next().filter(|name| !name.is_empty());
            self.targets.push((text::clip(name.unwrap_or("arguments"), 60).into(), target));
            self.targets.len() - 1
        });
        Ok(format!("{DEFINITIONS}{place}").into())
    }
}

/// Restates the flags of drafts 3 and 4 and of OpenAPI, each of which changes another keyword.
fn carry_over_flags(written: &Object, schema: &mut Object) {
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
    let mut flagged: Vec<_> = properties.filter(|(_, it)| it["required"] == true).collect();
    flagged.sort_unstable_by_key(|(name, _)| *name);
    for (name, _) in flagged {
        append(schema, "required", name.as_str().into());
    }
    if let Some(Value::Array(names)) = schema.get_mut("required") {
        remove_repeats(names);
    }
}

/// Some languages write an empty map as `[]` and an unset field as `null`.
fn says_nothing(value: &Value) -> bool {
    match value {
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        other => other.is_null(),
    }
}

/// One name or a list of them, as a list with no repeats.
fn names(value: &Value) -> Option<Value> {
    let mut names = strings(value)?.into_iter().map(Value::from).collect();
    remove_repeats(&mut names);
    Some(names.into())
}

/// The value of `type` in its proper spelling, or `null` if it allows anything.
fn types(value: &Value) -> Option<Value> {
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
    for written in strings(value)? {
        let is_it =
            |spellings: &&[&str]| spellings.iter().any(|it| it.eq_ignore_ascii_case(written));
        let kind = SPELLINGS.into_iter().find(is_it)?[0];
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

fn strings(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::String(one) => Some(vec![one]),
        Value::Array(list) => list.iter().map(Value::as_str).collect(),
        other => says_nothing(other).then(Vec::new),
    }
}

/// The value of a numeric keyword, which may have been written in quotes.
fn bound(keyword: &str, value: &Value) -> Option<Number> {
    let number: Number = value.as_number().cloned().or_else(|| value.as_str()?.parse().ok())?;
    let float = number.as_f64()?;
    match keyword::kind(keyword) {
        Kind::Count if number.is_u64() => Some(number),
        Kind::Count => (float >= 0.0 && float.fract() == 0.0).then(|| (float as u64).into()),
        _ => (keyword != "multipleOf" || float > 0.0).then_some(number),
    }
}
