//! Tool definitions, calls and results, as the model sees them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A tool as the model sees it. Clones are cheap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// The name that the model uses to call the tool.
    pub name: Arc<str>,
    /// The description that tells the model what the tool does.
    pub description: Arc<str>,
    /// The JSON Schema of the tool's arguments.
    pub schema: Arc<Value>,
}

impl ToolSpec {
    /// Creates a spec from a tool's name, its description and the schema of its arguments.
    pub fn new(
        name: impl Into<Arc<str>>,
        description: impl Into<Arc<str>>,
        schema: impl Into<Arc<Value>>,
    ) -> Self {
        Self { name: name.into(), description: description.into(), schema: schema.into() }
    }
}

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id that links the call to its result.
    pub id: String,
    /// The name under which the tool was offered to the model.
    pub name: String,
    /// The arguments exactly as the model wrote them. They may not be valid JSON.
    pub arguments: String,
}

impl ToolCall {
    /// Creates a call from its id, the tool's name and the arguments.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl ToString) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.to_string() }
    }
}

/// The result of one call, which is sent to the model.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call's id.
    pub call_id: String,
    /// The output of the call.
    #[serde(flatten)]
    pub output: ToolOutput,
}

impl ToolResult {
    /// Creates the result of the call with this id.
    pub fn new(call_id: impl Into<String>, output: ToolOutput) -> Self {
        Self { call_id: call_id.into(), output }
    }
}

/// The output of a tool call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolOutput {
    /// Text and images, in order.
    pub content: Vec<Content>,
    /// Whether the call failed or was refused.
    pub is_error: bool,
}

impl ToolOutput {
    /// Creates a successful output that contains `text`.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Content::text(text)], is_error: false }
    }

    /// Creates an error output that contains `text`.
    pub fn error(text: impl Into<String>) -> Self {
        Self { content: vec![Content::text(text)], is_error: true }
    }

    /// Returns the text parts joined with newlines.
    pub fn to_text(&self) -> String {
        let texts = self.content.iter().filter_map(|content| match content {
            Content::Text { text } => Some(text.as_str()),
            Content::Image { .. } => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }
}

/// One part of a tool's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    /// Text.
    Text {
        /// The text.
        text: String,
    },
    /// An image.
    Image {
        /// The image's media type, such as `image/png`.
        media_type: String,
        /// The image in base64. The history, the requests and the journal all share this one copy.
        data: Arc<str>,
    },
}

impl Content {
    /// Creates a text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }
}
