use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value;
use turn_core::ToolSpec;

use crate::{schema::Schema, text};

/// A longer description is cut, since it is paid for in every request.
const MAX_DESCRIPTION_BYTES: usize = 32 * 1024;

/// A spec and all that follows from it, each part worked out once and only when it is needed.
pub(crate) struct Contract {
    spec: ToolSpec,
    wire: OnceLock<Result<Wire, String>>,
    validator: OnceLock<Result<Validator, String>>,
    size: OnceLock<Option<usize>>,
    digest: OnceLock<String>,
}

struct Wire {
    description: Arc<str>,
    schema: Arc<Value>,
}

impl Contract {
    pub(crate) fn new(spec: ToolSpec) -> Self {
        let (wire, validator, size, digest) = Default::default();
        Self { spec, wire, validator, size, digest }
    }

    pub(crate) fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// The spec to advertise under `name`, or the reason that there can be none.
    pub(crate) fn wire_spec(&self, name: Arc<str>) -> Result<ToolSpec, &str> {
        let wire = self.wire.get_or_init(|| self.adapt()).as_ref().map_err(String::as_str)?;
        Ok(ToolSpec::new(name, wire.description.clone(), wire.schema.clone()))
    }

    pub(crate) fn validator(&self) -> Result<&Validator, &str> {
        // Most tools are never called, so reading the schema again is cheaper than keeping it.
        let compile = || Schema::read(&self.spec.schema)?.compile();
        let validator = self.validator.get_or_init(|| compile().map_err(|flaw| flaw.to_string()));
        validator.as_ref().map_err(String::as_str)
    }

    /// The bytes of the wire form with an empty name.
    pub(crate) fn nameless_size(&self) -> Option<usize> {
        let measure = || serde_json::to_vec(&self.wire_spec(Arc::default()).ok()?).ok();
        *self.size.get_or_init(|| measure().map(|json| json.len()))
    }

    /// A digest of the spec as it was written, whatever the order of its keys.
    pub(crate) fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let mut schema = Value::clone(&self.spec.schema);
            schema.sort_all_objects();
            text::digest([&*self.spec.name, &*self.spec.description, &*schema.to_string()])
        })
    }

    fn adapt(&self) -> Result<Wire, String> {
        let ToolSpec { description, schema: written, .. } = &self.spec;
        let schema = Schema::read(written).map_err(|flaw| flaw.to_string())?;
        if schema.has_patterns {
            Schema::read(written).and_then(Schema::compile).map_err(|flaw| flaw.to_string())?;
        }
        let adapted = schema.into_wire().map_err(|flaw| flaw.to_string())?;
        let schema = if adapted == **written { written.clone() } else { Arc::new(adapted) };
        let description = match description.len() {
            0..=MAX_DESCRIPTION_BYTES => description.clone(),
            _ => text::cut(description, MAX_DESCRIPTION_BYTES).into(),
        };
        Ok(Wire { description, schema })
    }
}
