//! Detects tools that can only be called as a task, which this client does not support.
//!
//! Only protocol version 2025-11-25 has `execution.taskSupport`, and `rmcp` drops that field. It
//! keeps a tool's `_meta`, so the information is moved there before `rmcp` parses the list.

use serde_json::{Value, json};

const META_KEY: &str = "turnstep/needsTask";

/// Marks each task-only tool if `message` is a list of tools. Other messages are unchanged.
pub(super) fn mark_task_only_tools(message: String) -> String {
    if !message.contains("\"taskSupport\"") {
        return message;
    }
    let Ok(mut parsed) = serde_json::from_str::<Value>(&message) else { return message };
    let Some(Value::Array(tools)) = parsed.pointer_mut("/result/tools") else { return message };
    for tool in tools.iter_mut().filter(|tool| tool["execution"]["taskSupport"] == "required") {
        tool["_meta"] = json!({ META_KEY: true });
    }
    parsed.to_string()
}

/// Returns whether [`mark_task_only_tools`] has marked `tool`.
pub(crate) fn is_task_only(tool: &rmcp::model::Tool) -> bool {
    tool.meta.as_ref().is_some_and(|meta| meta.contains_key(META_KEY))
}
