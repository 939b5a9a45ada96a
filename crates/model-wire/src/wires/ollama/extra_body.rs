//! Translates an extra body that was written for one of the three wires into Ollama's own keys.

use serde_json::{Map, Value, json};

use crate::profile::MAX_OUTPUT_KEYS;

/// The keys that the other APIs take at the top level, and Ollama's own API under `options`.
const SAMPLING: [&str; 6] =
    ["frequency_penalty", "presence_penalty", "seed", "temperature", "top_k", "top_p"];

/// Returns `extra_body` in Ollama's form, with a request for a context window of `window` tokens.
pub(crate) fn translate(extra_body: &Map<String, Value>, window: usize) -> Map<String, Value> {
    let mut options =
        extra_body.get("options").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut body = Map::new();
    for (key, value) in extra_body.clone() {
        let (table, key, value) = match &*key {
            key if SAMPLING.contains(&key) => (&mut options, key, value),
            key if MAX_OUTPUT_KEYS.contains(&key) => (&mut options, "num_predict", value),
            "stop" | "stop_sequences" if value.is_string() => {
                (&mut options, "stop", json!([value]))
            }
            "stop" | "stop_sequences" => (&mut options, "stop", value),
            "reasoning_effort" => (&mut body, "think", think(&value)),
            "reasoning" => (&mut body, "think", think(&value["effort"])),
            "thinking" => (&mut body, "think", (value["type"] != "disabled").into()),
            "response_format" => (&mut body, "format", format(&value)),
            "text" => (&mut body, "format", format(&value["format"])),
            key => (&mut body, key, value),
        };
        if !value.is_null() {
            table.insert(key.to_owned(), value);
        }
    }
    options.insert("num_ctx".to_owned(), window.into());
    body.insert("options".to_owned(), options.into());
    body
}

fn think(effort: &Value) -> Value {
    if effort == "none" { false.into() } else { effort.clone() }
}

fn format(format: &Value) -> Value {
    match format["type"].as_str() {
        Some("json_object") => "json".into(),
        _ => format.get("json_schema").unwrap_or(format)["schema"].clone(),
    }
}
