//! Tool definitions, calls and results, as the model sees them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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
    /// This is `Some` if a model may send the tool's only argument as raw text instead of JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_form: Option<FreeForm>,
}

impl ToolSpec {
    /// Creates a spec from a tool's name, its description and the schema of its arguments.
    pub fn new(
        name: impl Into<Arc<str>>,
        description: impl Into<Arc<str>>,
        schema: impl Into<Arc<Value>>,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            schema: schema.into(),
            free_form: None,
        }
    }
}

/// The format of a free-form tool's input. The default allows any text.
///
/// A free-form tool receives raw text, so the model need not escape it as a JSON string. A model that
/// does not support such tools is offered the tool's JSON Schema instead.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FreeForm {
    /// A grammar in Lark's syntax, to which the provider constrains the text. The tool must still
    /// check its input, because a JSON call is not constrained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grammar: Option<Arc<str>>,
    /// Replaces the tool's description for a model that is offered the free-form tool. That model is
    /// shown the grammar, so it needs no example of the format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Arc<str>>,
}

impl FreeForm {
    /// The key that holds the text in the [arguments](ToolCall::arguments) of a free-form call.
    pub const KEY: &str = "input";

    /// Creates a format that allows only text that matches `grammar`, which is in Lark's syntax.
    pub fn lark(grammar: impl Into<Arc<str>>) -> Self {
        Self { grammar: Some(grammar.into()), description: None }
    }

    /// Sets the [`description`](Self::description).
    #[must_use]
    pub fn with_description(self, description: impl Into<Arc<str>>) -> Self {
        Self { description: Some(description.into()), ..self }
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
    ///
    /// The text of a free-form call is wrapped in a JSON object, under [`FreeForm::KEY`].
    pub arguments: String,
    /// Whether the model wrote raw text instead of JSON.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_free_form: bool,
}

impl ToolCall {
    /// Creates a call from its id, the tool's name and the arguments.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl ToString) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.to_string(),
            is_free_form: false,
        }
    }

    /// Creates a call to a [free-form](FreeForm) tool from the raw text that the model wrote.
    pub fn free_form(id: impl Into<String>, name: impl Into<String>, text: &str) -> Self {
        Self { is_free_form: true, ..Self::new(id, name, json!({ FreeForm::KEY: text })) }
    }

    /// Returns the raw text of a free-form call. Returns `None` for any other call, and for one whose
    /// text has been removed from the history.
    pub fn free_form_text(&self) -> Option<String> {
        if !self.is_free_form {
            return None;
        }
        let arguments: Value = serde_json::from_str(&self.arguments).ok()?;
        arguments[FreeForm::KEY].as_str().map(str::to_owned)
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

    /// Adds data for the user interface alone, such as a chart. `kind` tells the interface how to
    /// show it. A session records the data and sends it as an event, and the model never sees it.
    #[must_use]
    pub fn with_ui_data(mut self, kind: impl Into<String>, data: Value) -> Self {
        self.content.push(Content::UiData(UiData { kind: kind.into(), data }));
        self
    }

    /// Returns the text parts joined with newlines.
    pub fn to_text(&self) -> String {
        let texts = self.content.iter().filter_map(|content| match content {
            Content::Text { text } => Some(text.as_str()),
            Content::Image { .. } | Content::UiData(_) => None,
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
    /// Data for the user interface alone. A router takes it out before the model sees the output.
    UiData(UiData),
}

impl Content {
    /// Creates a text part.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }
}

/// Data that a tool returns for the user interface alone. See [`ToolOutput::with_ui_data`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UiData {
    /// What the data is, such as `chart`.
    pub kind: String,
    /// The data.
    pub data: Value,
}

impl UiData {
    /// Returns a text for an interface that cannot draw `data`. That is its text or its address if it is
    /// an MCP content block that has one, and otherwise a note that names its `kind`.
    pub fn describe(kind: &str, data: &Value) -> String {
        let fields = [&data["text"], &data["resource"]["text"], &data["uri"]];
        let text = fields.into_iter().find_map(Value::as_str);
        text.map_or_else(|| format!("[{kind} data]"), str::to_owned)
    }
}
