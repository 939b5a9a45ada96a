//! A tool's spec, and the values that are computed from it on first use.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value;
use turn_core::ToolSpec;

use crate::{
    schema::{self, Problem, Schema},
    text,
};

/// A longer description is truncated, because every request pays for it.
const MAX_DESCRIPTION_BYTES: usize = 32 * 1024;

/// A spec, with its advertised form, its validator and its digest. Each is computed at most once.
pub(crate) struct Contract {
    spec: ToolSpec,
    /// Whether the schema was derived from a Rust type.
    is_derived: bool,
    wire: OnceLock<Result<WireForm, String>>,
    validator: OnceLock<Result<Validator, String>>,
    size: OnceLock<Option<usize>>,
    digest: OnceLock<String>,
}

/// The description and schema that the model sees.
struct WireForm {
    description: Arc<str>,
    schema: Arc<Value>,
}

impl Contract {
    pub(crate) fn new(spec: ToolSpec) -> Self {
        Self {
            spec,
            is_derived: false,
            wire: OnceLock::new(),
            validator: OnceLock::new(),
            size: OnceLock::new(),
            digest: OnceLock::new(),
        }
    }

    /// Creates the contract for a spec whose schema was derived from a Rust type. The model sees a
    /// [simplified](schema::simplify) schema, but the validator and the digest use the original.
    pub(crate) fn derived(spec: ToolSpec) -> Self {
        Self { is_derived: true, ..Self::new(spec) }
    }

    pub(crate) fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// Returns the spec to advertise under `name`, or the reason that the schema is unusable.
    pub(crate) fn wire_spec(&self, name: Arc<str>) -> Result<ToolSpec, &str> {
        let build = || self.build_wire_form().map_err(|problem| problem.to_string());
        let wire = self.wire.get_or_init(build).as_ref().map_err(String::as_str)?;
        Ok(ToolSpec::new(name, wire.description.clone(), wire.schema.clone()))
    }

    pub(crate) fn validator(&self) -> Result<&Validator, &str> {
        // Most tools are never called, so parsing the schema again is cheaper than keeping it.
        let compile = || Schema::parse(&self.spec.schema)?.compile();
        let validator =
            self.validator.get_or_init(|| compile().map_err(|problem| problem.to_string()));
        validator.as_ref().map_err(String::as_str)
    }

    /// Returns the size in bytes of the advertised spec as JSON, with an empty name.
    pub(crate) fn nameless_size(&self) -> Option<usize> {
        *self.size.get_or_init(|| {
            let spec = self.wire_spec(Arc::default()).ok()?;
            Some(serde_json::to_vec(&spec).ok()?.len())
        })
    }

    /// Returns a digest of the spec as it was written. The order of the schema's keys has no effect.
    pub(crate) fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let mut schema = Value::clone(&self.spec.schema);
            schema.sort_all_objects();
            text::digest([&*self.spec.name, &*self.spec.description, &*schema.to_string()])
        })
    }

    /// Returns the name of the tool's argument, if it has exactly one and that is a string.
    pub(crate) fn only_string_argument(&self) -> Option<String> {
        let spec = self.wire_spec(Arc::default()).ok()?;
        let properties = spec.schema["properties"].as_object()?;
        let (name, schema) = properties.iter().next()?;
        (properties.len() == 1 && schema["type"] == "string").then(|| name.clone())
    }

    fn build_wire_form(&self) -> Result<WireForm, Problem> {
        let ToolSpec { description, schema: original, .. } = &self.spec;
        let parsed = Schema::parse(original)?;
        if parsed.has_patterns {
            // A tool with an invalid pattern must be dropped now, and not fail at its first call.
            Schema::parse(original)?.compile()?;
        }
        let mut adapted = parsed.into_inlined();
        if self.is_derived {
            schema::simplify(&mut adapted);
        }
        let adapted = Value::Object(schema::flatten(adapted).ok_or(Problem::NotAnObject)?);
        let schema = if adapted == **original { original.clone() } else { Arc::new(adapted) };
        let description = if description.len() <= MAX_DESCRIPTION_BYTES {
            description.clone()
        } else {
            text::cut(description, MAX_DESCRIPTION_BYTES).into()
        };
        Ok(WireForm { description, schema })
    }
}
