//! Resolves references within one schema, including those that use `$id` and anchors.

use std::{cell::OnceCell, collections::HashMap, ptr};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::keyword::{self, Kind};

/// A longer `$id` is ignored, since every address below it would repeat it.
const MAX_ID_BYTES: usize = 512;

/// Finds the target of a reference. It never looks outside the schema.
pub(super) struct Resolver<'a> {
    root: &'a Value,
    /// Few schemas use `$id` or anchors, so they are indexed only when a reference needs them.
    identifiers: OnceCell<Identifiers<'a>>,
}

/// A subschema, together with the resource that its references are relative to.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) schema: &'a Value,
    pub(super) base: &'a Value,
}

/// The subschemas that have an `$id` or an anchor.
#[derive(Default)]
struct Identifiers<'a> {
    /// The resources, keyed by their absolute addresses.
    resources: HashMap<String, &'a Value>,
    /// The anchored subschemas, keyed by their resource and the anchor's name.
    anchors: HashMap<(*const Value, &'a str), &'a Value>,
    /// The absolute address of each resource.
    addresses: HashMap<*const Value, String>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, identifiers: OnceCell::new() }
    }

    pub(super) fn resolve(&self, reference: &str, base: &'a Value) -> Option<Located<'a>> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
        if address.is_empty() {
            // Some generators put an `$id` on every definition, but still write references from the root.
            return self.find(base, &fragment).or_else(|| self.find(self.root, &fragment));
        }
        let address = self.identifiers().absolute(address, base);
        self.find(self.identifiers().resources.get(&address)?, &fragment)
    }

    /// Finds the subschema of `base` that `fragment` names, which is an anchor or a JSON pointer.
    fn find(&self, base: &'a Value, fragment: &str) -> Option<Located<'a>> {
        if !fragment.is_empty() && !fragment.starts_with('/') {
            let schema = *self.identifiers().anchors.get(&(ptr::from_ref(base), fragment))?;
            return Some(Located { schema, base });
        }
        let mut current = Located { schema: base, base };
        for segment in fragment.split('/').skip(1) {
            current = current.enter(current.schema.pointer(&format!("/{segment}"))?);
        }
        Some(current)
    }

    fn identifiers(&self) -> &Identifiers<'a> {
        self.identifiers.get_or_init(|| {
            let mut identifiers = Identifiers::default();
            identifiers.collect(self.root, self.root);
            identifiers
        })
    }
}

impl<'a> Located<'a> {
    /// Returns the location of the subschema `schema`. If it has an address, it is its own resource.
    pub(super) fn enter(self, schema: &'a Value) -> Self {
        Self { schema, base: if address(schema).is_some() { schema } else { self.base } }
    }
}

impl<'a> Identifiers<'a> {
    /// Records the identifiers in `schema`, which belongs to the resource `base`.
    fn collect(&mut self, schema: &'a Value, mut base: &'a Value) {
        if let Some(address) = address(schema) {
            let address = self.absolute(address, base);
            self.resources.entry(address.clone()).or_insert(schema);
            self.addresses.insert(schema, address);
            base = schema;
        }
        let named = ["$anchor", "$dynamicAnchor"].map(|keyword| schema.get(keyword)?.as_str());
        let old_style = id(schema).and_then(|id| id.strip_prefix('#'));
        for anchor in named.into_iter().flatten().chain(old_style) {
            self.anchors.entry((base, anchor)).or_insert(schema);
        }

        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let is_map = keyword::kind(keyword) == Kind::SchemaMap
                || matches!(keyword.as_str(), "$defs" | "definitions" | "dependencies");
            match value {
                _ if matches!(keyword.as_str(), "const" | "default" | "enum" | "examples") => {}
                Value::Object(map) if is_map => {
                    map.values().for_each(|child| self.collect(child, base))
                }
                Value::Array(list) => list.iter().for_each(|child| self.collect(child, base)),
                _ => self.collect(value, base),
            }
        }
    }

    /// Returns `address` in absolute form. A relative address starts from the folder of `base`.
    fn absolute(&self, address: &str, base: &Value) -> String {
        let parent = self.addresses.get(&ptr::from_ref(base)).filter(|_| !address.contains(':'));
        match parent.and_then(|parent| parent.rsplit_once('/')) {
            Some((folder, _)) => format!("{folder}/{}", address.trim_start_matches("./")),
            None => address.to_owned(),
        }
    }
}

fn id(schema: &Value) -> Option<&str> {
    schema.get("$id").or_else(|| schema.get("id"))?.as_str().filter(|id| id.len() <= MAX_ID_BYTES)
}

/// Returns a schema's `$id` without its fragment, unless that leaves nothing.
fn address(schema: &Value) -> Option<&str> {
    id(schema)?.split('#').next().filter(|address| !address.is_empty())
}
