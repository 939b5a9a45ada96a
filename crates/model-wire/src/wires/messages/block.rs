//! Collects one content block of a Messages stream.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use turn_core::{ModelError, Part, ToolCall};

use crate::reply::{ReplyBuilder, citation_parts, parse};

/// The part of a content block that has arrived so far. Its type decides which fields are used.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Block {
    #[serde(skip)]
    pub(super) index: Option<u64>,
    r#type: String,
    text: String,
    citations: Option<Vec<Value>>,
    thinking: String,
    signature: Option<String>,
    data: String,
    id: Option<String>,
    name: String,
    input: Option<Box<RawValue>>,
    #[serde(skip)]
    streamed_input: String,
    /// The call's position among the reply's calls, if the block is a call for us to run.
    #[serde(skip)]
    call_index: Option<usize>,
    /// The block as it began, if it belongs to one of the provider's own tools.
    #[serde(skip)]
    original: Value,
    #[serde(skip)]
    has_ended: bool,
}

/// The next piece of a block.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Delta {
    text: String,
    citation: Option<Box<RawValue>>,
    thinking: String,
    signature: String,
    partial_json: String,
}

impl Block {
    pub(super) fn begin(
        index: Option<u64>,
        json: &RawValue,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<Self, ModelError> {
        let mut block = Self { index, ..parse(json.get())? };
        builder.show_reasoning(&block.thinking);
        builder.show_text(&block.text);
        if block.r#type == "tool_use" {
            block.call_index = Some(builder.calls_begun);
            builder.calls_begun += 1;
        } else if block.is_provider_call() || block.is_provider_result() {
            block.original = Value::Object(parse(json.get())?);
        }
        Ok(block)
    }

    pub(super) fn add(
        &mut self,
        delta: Delta,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let Delta { text, citation, thinking, signature, partial_json } = delta;
        builder.count_bytes(text.len() + thinking.len() + signature.len() + partial_json.len())?;
        builder.show_reasoning(&thinking);
        builder.show_text(&text);
        if let Some(index) = self.call_index {
            let id = self.id.as_deref().unwrap_or_default();
            builder.show_arguments(index, id, &self.name, &partial_json);
        }
        if let Some(citation) = citation {
            builder.count_bytes(citation.get().len())?;
            self.citations.get_or_insert_default().push(parse(citation.get())?);
        }
        self.text += &text;
        self.thinking += &thinking;
        *self.signature.get_or_insert_default() += &signature;
        self.streamed_input += &partial_json;
        Ok(())
    }

    /// Announces a call of the provider's own tool, now that its arguments are complete.
    pub(super) fn end(&mut self, builder: &mut ReplyBuilder<'_>) {
        if !std::mem::replace(&mut self.has_ended, true) && self.is_provider_call() {
            builder.show_provider_call(self.to_call());
        }
    }

    /// Returns the block as parts of a reply. A block of an unknown type has none.
    pub(super) fn into_parts(self, builder: &ReplyBuilder<'_>) -> Vec<Part> {
        let native = |data| Some(builder.native(data));
        let part = match self.r#type.as_str() {
            "text" => return text_parts(self.text, self.citations.unwrap_or_default(), builder),
            "thinking" => {
                let (text, signature) = (self.thinking, self.signature.unwrap_or_default());
                let block = json!({ "type": "thinking", "thinking": text, "signature": signature });
                Part::Reasoning { text, native: native(block) }
            }
            "redacted_thinking" => {
                let block = json!({ "type": "redacted_thinking", "data": self.data });
                Part::Reasoning { text: String::new(), native: native(block) }
            }
            "tool_use" => Part::call(self.to_call()),
            _ if self.is_provider_call() => {
                let (call, mut block) = (self.to_call(), self.original);
                block["input"] = parse(&call.arguments).unwrap_or_else(|_| json!({}));
                Part::ProviderCall { call, native: native(block) }
            }
            _ if self.is_provider_result() => {
                let call_id = self.original["tool_use_id"].as_str().unwrap_or_default().to_owned();
                Part::ProviderResult { call_id, native: native(self.original) }
            }
            _ => return Vec::new(),
        };
        vec![part]
    }

    /// Whether the block holds the results of a search. A failed search has an error in their place, and
    /// is not billed.
    pub(super) fn is_successful_search(&self) -> bool {
        self.r#type == "web_search_tool_result" && self.original["content"].is_array()
    }

    fn is_provider_call(&self) -> bool {
        self.r#type == "server_tool_use"
    }

    /// Each of the provider's tools has its own type of result, such as `web_search_tool_result`.
    fn is_provider_result(&self) -> bool {
        self.r#type.ends_with("_tool_result")
    }

    fn to_call(&self) -> ToolCall {
        let arguments = match &self.input {
            Some(input) if self.streamed_input.is_empty() => input.get(),
            _ => &self.streamed_input,
        };
        ToolCall::new(self.id.as_deref().unwrap_or_default(), &self.name, arguments)
    }
}

/// Returns a text, followed by the pages that it cites.
fn text_parts(text: String, citations: Vec<Value>, builder: &ReplyBuilder<'_>) -> Vec<Part> {
    let pages = citation_parts(&citations);
    let native = (!pages.is_empty()).then(|| builder.native(json!({ "citations": citations })));
    [Part::Text { text, native }].into_iter().chain(pages).collect()
}
