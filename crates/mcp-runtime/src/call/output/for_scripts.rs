//! Gives a script the `CallToolResult` of its call.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};
use tool_router::{ScriptValue, content_blocks};
use turn_core::{CallContext, ToolOutput};

use super::blob;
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

/// Text that the server sent in base64 is decoded, because a secret in it could not be masked otherwise.
fn block_to_json(block: &ContentBlock) -> Value {
    let mut block = json!(block);
    if let Some(text) = decoded(&block, "data") {
        return json!({ "type": "text", "text": text });
    }
    let resource_text = decoded(&block["resource"], "blob");
    if let Some(resource) = block.get_mut("resource").and_then(Value::as_object_mut) {
        resource.remove("_meta");
        if let Some(text) = resource_text {
            resource.remove("blob");
            resource.insert("text".to_owned(), text.into());
        }
    }
    if let Some(fields) = block.as_object_mut() {
        fields.remove("_meta");
    }
    block
}

fn decoded(object: &Value, key: &str) -> Option<String> {
    blob::decode_text(object["mimeType"].as_str(), object[key].as_str()?)
}

fn from_output(output: &ToolOutput) -> Value {
    json!({ "content": content_blocks(output) })
}
