//! Converts a server's result into text and images for the model. No text is truncated here.

mod blob;
mod duplicates;
mod for_scripts;

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, Role, ServerResult};
use serde::Deserialize;
use serde_json::Value;
use turn_core::{CallContext, Content, ToolOutput};

use self::duplicates::Duplicates;
use crate::transport::json::numbers;

/// The kind of the UI data that holds a content block for the user alone.
const UI_DATA_KIND: &str = "mcp";

/// Converts the result of a tool call. Its structured content follows the content blocks as JSON,
/// without anything that only repeats them. A script that made the `call` receives the result itself.
pub(crate) fn convert_result(result: ServerResult, call: &CallContext) -> ToolOutput {
    let mut result = match result {
        ServerResult::CallToolResult(result) => result,
        ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_) => CallToolResult::default(),
        ServerResult::CreateTaskResult(_) => {
            return ToolOutput::error(
                "The server started a background task, which this client does not support. \
                 Its outcome is unknown.",
            );
        }
        other => parse_leniently(serde_json::to_value(other).unwrap_or_default()),
    };
    let for_the_user: Vec<_> =
        result.content.extract_if(.., |it| is_only_for_the_user(it)).collect();
    if !for_the_user.is_empty() {
        let hidden = Duplicates::of_hidden(&for_the_user);
        result.structured_content =
            result.structured_content.and_then(|value| hidden.remove_from_json(value));
    }
    for_scripts::offer(&result, call);
    let duplicates = Duplicates::new(&result.content);
    let structured = result.structured_content.and_then(|value| duplicates.remove_from_json(value));
    let mut content: Vec<_> = result.content.iter().flat_map(convert_block).collect();
    content.extend(structured.map(|value| Content::text(numbers::to_string(&value))));
    for part in &mut content {
        if let Content::Text { text } = part
            && let Some(shorter) = duplicates.remove_from_text(text)
        {
            *part = Content::text(shorter);
        }
    }
    let output = ToolOutput { content, is_error: result.is_error == Some(true) };
    let blocks = for_the_user.iter().map(for_scripts::block_to_json);
    blocks.fold(output, |output, block| output.with_ui_data(UI_DATA_KIND, block))
}

/// Returns whether the block's audience names the user, and not the assistant.
fn is_only_for_the_user(block: &ContentBlock) -> bool {
    let annotations = match block {
        ContentBlock::Text(block) => &block.annotations,
        ContentBlock::Image(block) => &block.annotations,
        ContentBlock::Audio(block) => &block.annotations,
        ContentBlock::Resource(block) => &block.annotations,
        ContentBlock::ResourceLink(link) => &link.annotations,
        _ => return false,
    };
    let audience = annotations.as_ref().and_then(|annotations| annotations.audience.as_ref());
    audience.is_some_and(|roles| roles.contains(&Role::User) && !roles.contains(&Role::Assistant))
}

/// Converts a resource that was read, or that is embedded in a tool's result.
pub(crate) fn convert_resource(resource: &ResourceContents) -> Vec<Content> {
    match resource {
        ResourceContents::TextResourceContents { uri, text, .. } => {
            vec![Content::text(format!("[resource {uri}]\n{text}"))]
        }
        ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
            if let Some(text) = blob::decode_text(mime_type.as_deref(), blob) {
                return vec![Content::text(format!("[resource {uri}]\n{text}"))];
            }
            match mime_type.as_deref().unwrap_or("binary data") {
                media_type if media_type.starts_with("image/") => {
                    vec![Content::text(format!("[resource {uri}]")), image(media_type, blob)]
                }
                media_type => vec![describe_binary(&format!("resource {uri}: {media_type}"), blob)],
            }
        }
        _ => vec![Content::text("[a resource of an unknown type]")],
    }
}

fn convert_block(block: &ContentBlock) -> Vec<Content> {
    let part = match block {
        ContentBlock::Text(block) => Content::text(block.text.as_str()),
        // An SVG image is text, and no model accepts it as an image.
        ContentBlock::Image(block) => {
            match blob::decode_text(Some(&block.mime_type), &block.data) {
                Some(text) => Content::text(format!("[{}]\n{text}", block.mime_type)),
                None => image(&block.mime_type, &block.data),
            }
        }
        ContentBlock::Audio(block) => describe_binary(&block.mime_type, &block.data),
        ContentBlock::Resource(block) => return convert_resource(&block.resource),
        ContentBlock::ResourceLink(link) => {
            let details = link.description.as_ref().map(|text| format!(". {text}"));
            let details = details.unwrap_or_default();
            Content::text(format!("[link to resource {}: {}{details}]", link.uri, link.name))
        }
        _ => Content::text("[content of an unknown type]"),
    };
    vec![part]
}

fn image(media_type: &str, base64: &str) -> Content {
    Content::Image { media_type: media_type.to_owned(), data: base64.into() }
}

/// Describes data that the model cannot read.
fn describe_binary(name: &str, base64: &str) -> Content {
    let bytes = base64.trim_end_matches('=').len() * 3 / 4;
    Content::text(format!("[{name}, {bytes} bytes, not shown]"))
}

/// Parses a result that does not follow the protocol. Each invalid block becomes its JSON text.
fn parse_leniently(mut raw: Value) -> CallToolResult {
    let mut result = CallToolResult::default();
    result.is_error = raw["isError"].as_bool();
    result.structured_content = raw.get("structuredContent").cloned();
    let blocks = match raw.get_mut("content").and_then(Value::as_array_mut) {
        Some(blocks) => std::mem::take(blocks),
        None => {
            // The whole result is shown, and that includes its structured content.
            result.structured_content = None;
            vec![raw]
        }
    };
    result.content.extend(blocks.into_iter().map(|block| {
        ContentBlock::deserialize(&block)
            .unwrap_or_else(|_| ContentBlock::text(numbers::to_string(&block)))
    }));
    result
}
