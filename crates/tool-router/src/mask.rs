//! Keeps secrets out of specs. A server may put its own token into a description or a default.

use std::sync::Arc;

use serde_json::Value;
use turn_core::{Secrets, ToolSpec};

/// Gives the same `Arc` if there is nothing to mask.
pub(crate) fn specs(specs: &Arc<[ToolSpec]>, secrets: &Secrets) -> Arc<[ToolSpec]> {
    let leaks =
        |spec: &ToolSpec| secrets.appear_in(&spec.description) || holds(&spec.schema, secrets);
    if !specs.iter().any(leaks) {
        return specs.clone();
    }
    let masked = |spec: &ToolSpec| {
        let (mut description, mut schema) =
            (spec.description.to_string(), Value::clone(&spec.schema));
        secrets.redact(&mut description);
        mask(&mut schema, secrets);
        ToolSpec::new(spec.name.clone(), description, schema)
    };
    specs.iter().map(|spec| if leaks(spec) { masked(spec) } else { spec.clone() }).collect()
}

fn holds(value: &Value, secrets: &Secrets) -> bool {
    match value {
        Value::String(text) => secrets.appear_in(text),
        Value::Array(items) => items.iter().any(|item| holds(item, secrets)),
        Value::Object(fields) => fields.values().any(|field| holds(field, secrets)),
        _ => false,
    }
}

fn mask(value: &mut Value, secrets: &Secrets) {
    match value {
        Value::String(text) => secrets.redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask(field, secrets)),
        _ => {}
    }
}
