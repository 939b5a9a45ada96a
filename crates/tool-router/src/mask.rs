//! Masks secrets in specs, and refuses calls that contain the mask.

use std::sync::Arc;

use serde_json::Value;
use turn_core::{Secrets, ToolSpec};

/// Masks `secrets` in `specs`, because a server may put its own token into a description or a default.
/// Returns the same `Arc` if there is nothing to mask.
pub(crate) fn specs(specs: &Arc<[ToolSpec]>, secrets: &Secrets) -> Arc<[ToolSpec]> {
    let has_secret = |text: &str| secrets.appear_in(text);
    let leaks =
        |spec: &ToolSpec| has_secret(&spec.description) || any_string(&spec.schema, &has_secret);
    if !specs.iter().any(leaks) {
        return specs.clone();
    }
    specs
        .iter()
        .map(|spec| if leaks(spec) { masked(spec, secrets) } else { spec.clone() })
        .collect()
}

fn masked(spec: &ToolSpec, secrets: &Secrets) -> ToolSpec {
    let mut description = spec.description.to_string();
    secrets.redact(&mut description);
    let mut masked = spec.clone();
    masked.description = description.into();
    secrets.redact_value(Arc::make_mut(&mut masked.schema));
    masked
}

/// Masks `secrets` in a JSON text, including those that its escapes would hide from a plain search.
pub(crate) fn json(json: &mut String, secrets: &Secrets) {
    if json.contains('\\')
        && let Ok(mut value) = serde_json::from_str::<Value>(json)
        && any_string(&value, &|text| secrets.appear_in(text))
    {
        secrets.redact_value(&mut value);
        *json = value.to_string();
    }
    secrets.redact_json(json);
}

/// Checks that `arguments` do not contain the mask. A model that copies what it was shown would
/// otherwise write the mask over the secret.
pub(crate) fn check(arguments: &Value, secrets: &Secrets) -> Result<(), String> {
    let mask = Secrets::MASK;
    if secrets.has_masked() && any_string(arguments, &|text| text.contains(mask)) {
        return Err(format!(
            "it contains `{mask}`, which you were shown in the place of a secret. The real value is \
             still there. Leave it unchanged, or use a command that copies it from its file"
        ));
    }
    Ok(())
}

/// Returns whether any string inside `value` satisfies `predicate`. Keys are not checked.
fn any_string(value: &Value, predicate: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => predicate(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, predicate)),
        Value::Object(fields) => fields.values().any(|field| any_string(field, predicate)),
        _ => false,
    }
}
