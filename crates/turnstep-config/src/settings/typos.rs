//! Tells a typo from another program's key. People paste Codex configs, so only a typo is an error.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::keys::Settings;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Settings>().into()
});

/// A key that the config does not have.
pub(super) struct Stray {
    pub(super) path: Vec<String>,
    /// What was most likely meant, if this is a mistake.
    pub(super) advice: Option<String>,
}

pub(super) fn strays(config: &Value) -> Vec<Stray> {
    let mut strays = Vec::new();
    walk(config, &SCHEMA, &mut Vec::new(), &mut strays);
    strays
}

fn walk(value: &Value, schema: &Value, path: &mut Vec<String>, strays: &mut Vec<Stray>) {
    // A type that contains itself cannot be inlined, so its schema is a reference.
    let target = schema["$ref"].as_str().and_then(|it| SCHEMA.pointer(it.strip_prefix('#')?));
    let schema = target.unwrap_or(schema);
    let known = schema["properties"].as_object();
    for (key, value) in value.as_object().into_iter().flatten() {
        path.push(key.clone());
        match known.map(|known| (known, known.get(key))) {
            Some((_, Some(inner))) => walk(value, inner, path, strays),
            Some((known, None)) => {
                let near = known.keys().filter_map(|it| Some((distance(key, it)?, it))).min();
                let advice =
                    near.map(|(_, meant)| format!("did you mean `{meant}`?")).or_else(|| {
                        let is_top_level = Settings::has_key(key);
                        is_top_level
                            .then(|| "it belongs at the top, before the first [table]".to_owned())
                    });
                strays.push(Stray { path: path.clone(), advice });
            }
            None => walk(value, &schema["additionalProperties"], path, strays),
        }
        path.pop();
    }
}

/// How far `key` is from `known`, if it is near enough to be a slip.
fn distance(key: &str, known: &str) -> Option<usize> {
    let bare = |key: &str| key.replace(['_', '-'], "").to_lowercase();
    let (key, known) = (bare(key), bare(known));
    let allowed = if known.len() < 8 { 1 } else { 2 };
    let is_like_in_length = key.len().abs_diff(known.len()) <= allowed;
    is_like_in_length
        .then(|| strsim::osa_distance(&key, &known))
        .filter(|&distance| distance <= allowed)
}

impl Settings {
    pub(crate) fn has_key(key: &str) -> bool {
        SCHEMA["properties"].get(key).is_some()
    }
}
