//! Turns what a server returns into text and images.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, ServerResult};
use serde_json::Value;
use turn_core::{Content, ToolOutput};

pub(crate) fn convert_result(result: ServerResult) -> ToolOutput {
    let result = match result {
        ServerResult::CallToolResult(result) => result,
        ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => CallToolResult::default(),
        ServerResult::CreateTaskResult(_) => {
            return ToolOutput::error(
                "The server started a background task, which this client cannot follow. \
                 Its outcome is unknown.",
            );
        }
        other => salvage(serde_json::to_value(other).unwrap_or_default()),
    };
    let mut content: Vec<_> = result.content.into_iter().flat_map(of_block).collect();
    if let Some(structured) = result.structured_content.filter(|it| !it.is_null())
        && !content.iter().any(|part| repeats(part, &structured))
    {
        content.push(Content::text(structured.to_string()));
    }
    ToolOutput { content, is_error: result.is_error == Some(true) }
}

pub(crate) fn convert_resource(resource: ResourceContents) -> Vec<Content> {
    match resource {
        ResourceContents::TextResourceContents { uri, text, .. } => {
            vec![Content::text(format!("[resource {uri}]\n{text}"))]
        }
        ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
            match mime_type.unwrap_or_else(|| "binary data".to_owned()) {
                media_type if media_type.starts_with("image/") => vec![
                    Content::text(format!("[resource {uri}]")),
                    Content::Image { media_type, data: blob.into() },
                ],
                kind => vec![unshown(&format!("resource {uri}: {kind}"), &blob)],
            }
        }
        _ => vec![Content::text("[a resource of an unknown kind]")],
    }
}

fn of_block(block: ContentBlock) -> Vec<Content> {
    vec![match block {
        ContentBlock::Text(block) => Content::text(block.text),
        ContentBlock::Image(it) => {
            Content::Image { media_type: it.mime_type, data: it.data.into() }
        }
        ContentBlock::Audio(block) => unshown(&block.mime_type, &block.data),
        ContentBlock::Resource(block) => return convert_resource(block.resource),
        ContentBlock::ResourceLink(link) => {
            let about = link.description.map(|text| format!(". {text}")).unwrap_or_default();
            Content::text(format!("[link to resource {}: {}{about}]", link.uri, link.name))
        }
        _ => Content::text("[content of an unknown kind]"),
    }]
}

fn unshown(what: &str, base64: &str) -> Content {
    let bytes = base64.trim_end_matches('=').len() * 3 / 4;
    Content::text(format!("[{what}, {bytes} bytes, not shown]"))
}

/// Servers are told to repeat structured content as text, and some wrap their text in one field.
fn repeats(part: &Content, structured: &Value) -> bool {
    let Content::Text { text } = part else { return false };
    let only_field =
        structured.as_object().filter(|it| it.len() == 1).and_then(|it| it.values().next());
    only_field.is_some_and(|field| field.as_str() == Some(text))
        || serde_json::from_str::<Value>(text)
            .is_ok_and(|parsed| parsed == *structured || Some(&parsed) == only_field)
}

/// Keeps all of a result that does not fit the protocol: odd parts are shown as JSON.
fn salvage(mut raw: Value) -> CallToolResult {
    let mut result = CallToolResult::default();
    result.is_error = raw["isError"].as_bool();
    result.structured_content = raw.get("structuredContent").cloned();
    let blocks = match raw.get_mut("content").and_then(Value::as_array_mut) {
        Some(blocks) => std::mem::take(blocks),
        None => vec![raw],
    };
    result.content.extend(blocks.into_iter().map(|block| {
        serde::Deserialize::deserialize(&block)
            .unwrap_or_else(|_| ContentBlock::text(block.to_string()))
    }));
    result
}
