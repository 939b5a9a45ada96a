//! Detects tools that a server provides only for its own user interface, and not for the model.

use rmcp::model::Tool;
use serde_json::Value;

/// Returns whether the model may be offered `tool`.
///
/// The MCP Apps extension lists a tool's audiences in `_meta.ui.visibility`, and the default
/// includes the model. OpenAI's Apps SDK sets `openai/visibility` to `public` or `private`. A
/// malformed value hides the tool.
pub(super) fn is_visible_to_model(tool: &Tool) -> bool {
    let Some(meta) = &tool.meta else { return true };
    let audiences = meta.get("ui").map_or(&Value::Null, |ui| &ui["visibility"]);
    let includes_model = match audiences {
        Value::Null => true,
        Value::Array(audiences) => audiences.iter().any(|audience| audience == "model"),
        audience => audience == "model",
    };
    let is_public =
        meta.get("openai/visibility").is_none_or(|value| value.is_null() || value == "public");
    includes_model && is_public
}
