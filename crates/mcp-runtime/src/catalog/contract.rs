//! A tool's definition, and the fingerprint by which changes to it are detected.

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use turn_core::ToolSpec;

use crate::{config::Hints, transport::Fingerprint};

/// Everything that a server says about one tool.
pub(crate) struct Contract {
    pub(crate) spec: ToolSpec,
    pub(crate) fingerprint: Fingerprint,
    /// The size of the definition as JSON, in bytes.
    pub(crate) size: usize,
    pub(super) hints: Hints,
}

impl Contract {
    pub(crate) fn new(tool: rmcp::model::Tool) -> Self {
        let schema = Value::Object(Arc::unwrap_or_clone(tool.input_schema));
        let rest =
            json!([tool.name, tool.title, tool.description, tool.output_schema, tool.annotations]);
        // The model sees the schema in the server's order, but the fingerprint ignores that order.
        let mut sorted = Value::from(vec![schema.clone(), rest]);
        sorted.sort_all_objects();
        let bytes = serde_json::to_vec(&sorted).unwrap_or_default();

        let annotations = tool.annotations.unwrap_or_default();
        let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
        Self {
            spec: ToolSpec::new(&*tool.name, description, schema),
            fingerprint: Sha256::digest(&bytes).into(),
            size: bytes.len(),
            hints: Hints {
                read_only: annotations.read_only_hint == Some(true),
                destructive: annotations.destructive_hint,
                open_world: annotations.open_world_hint != Some(false),
            },
        }
    }
}
