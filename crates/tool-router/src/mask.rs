//! Keeps secrets out of specs, and their mask out of calls.

use std::sync::Arc;

use serde_json::Value;
use turn_core::{Secrets, ToolSpec};

/// A server may put its own token into a description or a default. This gives the same `Arc` if
/// there is nothing to mask.
pub(crate) fn specs(specs: &Arc<[ToolSpec]>, secrets: &Secrets) -> Arc<[ToolSpec]> {
    let is_leak = |text: &str| secrets.appear_in(text);
    let leaks = |spec: &ToolSpec| is_leak(&spec.description) || any_text(&spec.schema, &is_leak);
    if !specs.iter().any(leaks) {
        return specs.clone();
    }
    let masked = |spec: &ToolSpec| {
        let (mut description, mut schema) =
            (spec.description.to_string(), Value::clone(&spec.schema));
        secrets.redact(&mut description);
        secrets.redact_value(&mut schema);
        ToolSpec::new(spec.name.clone(), description, schema)
    };
    specs.iter().map(|spec| if leaks(spec) { masked(spec) } else { spec.clone() }).collect()
}

/// A model that copies what it was shown would put the mask where the secret belongs.
pub(crate) fn check(arguments: &Value, secrets: &Secrets) -> Result<(), String> {
    let mask = Secrets::MASK;
    if secrets.has_masked() && any_text(arguments, &|text| text.contains(mask)) {
        return Err(format!(
            "it holds `{mask}`, which you were shown in the place of a secret. The real value is \
             still there, so leave it be, or copy it from its file without spelling it out"
        ));
    }
    Ok(())
}

fn any_text(value: &Value, is_sought: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => is_sought(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, is_sought)),
        Value::Object(fields) => fields.values().any(|field| any_text(field, is_sought)),
        _ => false,
    }
}
