use std::{cell::OnceCell, collections::HashMap, ptr};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::keyword::{self, Kind};

/// A longer `$id` is ignored, since every address below it would repeat it.
const MAX_ID_BYTES: usize = 512;

/// Finds what a reference points to, and looks nowhere but in the written schema.
pub(super) struct Resolver<'a> {
    root: &'a Value,
    /// Few schemas use `$id` or anchors, so these are gathered only when a reference does.
    labels: OnceCell<Labels<'a>>,
}

/// A written schema, with the resource that its own references start from.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) schema: &'a Value,
    pub(super) base: &'a Value,
}

#[derive(Default)]
struct Labels<'a> {
    resources: HashMap<String, &'a Value>,
    anchors: HashMap<(*const Value, &'a str), &'a Value>,
    addresses: HashMap<*const Value, String>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, labels: OnceCell::new() }
    }

    pub(super) fn resolve(&self, reference: &str, base: &'a Value) -> Option<Located<'a>> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
        if address.is_empty() {
            // Generators that give every definition an `$id` still point from the root.
            return self.find(base, &fragment).or_else(|| self.find(self.root, &fragment));
        }
        let address = self.labels().absolute(address, base);
        self.find(self.labels().resources.get(&address)?, &fragment)
    }

    fn find(&self, base: &'a Value, fragment: &str) -> Option<Located<'a>> {
        if !fragment.is_empty() && !fragment.starts_with('/') {
            let schema = *self.labels().anchors.get(&(ptr::from_ref(base), fragment))?;
            return Some(Located { schema, base });
        }
        fragment.split('/').skip(1).try_fold(Located { schema: base, base }, |at, segment| {
            Some(at.enter(at.schema.pointer(&format!("/{segment}"))?))
        })
    }

    fn labels(&self) -> &Labels<'a> {
        self.labels.get_or_init(|| {
            let mut labels = Labels::default();
            labels.gather(self.root, self.root);
            labels
        })
    }
}

impl<'a> Located<'a> {
    /// Steps into a part of this schema, which is a resource of its own if it has an address.
    pub(super) fn enter(self, schema: &'a Value) -> Self {
        Self { schema, base: if address(schema).is_some() { schema } else { self.base } }
    }
}

impl<'a> Labels<'a> {
    fn gather(&mut self, schema: &'a Value, mut base: &'a Value) {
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
                Value::Object(map) if is_map => map.values().for_each(|it| self.gather(it, base)),
                Value::Array(list) => list.iter().for_each(|it| self.gather(it, base)),
                _ => self.gather(value, base),
            }
        }
    }

    /// Completes an address that is relative to the folder of `base`.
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

fn address(schema: &Value) -> Option<&str> {
    id(schema)?.split('#').next().filter(|address| !address.is_empty())
}
