//! Measures a JSON value, within a limit on its depth.

use serde_json::Value;

/// The approximate bytes of punctuation around one value or key.
const OVERHEAD: usize = 3;

/// Returns the approximate size of `value` as compact JSON, in bytes.
///
/// Returns `None` if arrays and objects are nested more than `max_depth` levels deep. The recursion
/// stops there, so this is safe to call on any value.
pub(crate) fn json_size(value: &Value, max_depth: usize) -> Option<usize> {
    let mut bytes = OVERHEAD;
    match value {
        Value::String(text) => bytes += text.len(),
        Value::Array(items) => {
            let max_depth = max_depth.checked_sub(1)?;
            for item in items {
                bytes += json_size(item, max_depth)?;
            }
        }
        Value::Object(map) => {
            let max_depth = max_depth.checked_sub(1)?;
            for (key, value) in map {
                bytes += key.len() + OVERHEAD + json_size(value, max_depth)?;
            }
        }
        _ => {}
    }
    Some(bytes)
}
