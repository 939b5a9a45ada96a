//! Gives a script the `CallToolResult` of its call.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};
use tool_router::{ScriptValue, content_blocks};
use turn_core::{CallContext, Content, ToolOutput};

use super::{blob, convert_block};
use crate::transport::json::numbers;

pub(super) fn offer(result: &CallToolResult, call: &CallContext) {
    ScriptValue::offer(call, || numbers::to_string(&to_json(result)), from_output);
}

/// Returns the result without its `_meta`, which is not meant for the model and which no hook sees.
fn to_json(result: &CallToolResult) -> Value {
    let content: Value = result.content.iter().map(block_to_json).collect();
    let mut json = json!({ "content": content });
    if let Some(structured) = &result.structured_content {
        json["structuredContent"] = structured.clone();
    }
    if result.is_error == Some(true) {
        json["isError"] = true.into();
    }
    json
}

/// Returns a block as the server sent it, unless it holds base64 other than a picture. Nobody could mask a
/// secret in that, so text is decoded, and anything else is only described, as it is for the model.
pub(super) fn block_to_json(block: &ContentBlock) -> Value {
    let mut json = json!(block);
    if let Some(resource) = json.get_mut("resource").and_then(Value::as_object_mut) {
        resource.remove("_meta");
        let [media_type, blob] = ["mimeType", "blob"].map(|key| resource.get(key)?.as_str());
        if let Some(text) = blob.and_then(|blob| blob::decode_text(media_type, blob)) {
            resource.remove("blob");
            resource.insert("text".to_owned(), text.into());
        }
    }
    if json["data"].is_string() || json["resource"]["blob"].is_string() {
        let shown = convert_block(block);
        if !shown.iter().any(|part| matches!(part, Content::Image { .. })) {
            let text = ToolOutput { content: shown, is_error: false }.to_text();
            return json!({ "type": "text", "text": text });
        }
    }
    if let Some(fields) = json.as_object_mut() {
        fields.remove("_meta");
    }
    json
}

fn from_output(output: &ToolOutput) -> Value {
    json!({ "content": content_blocks(output) })
}
