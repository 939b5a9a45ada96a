//! Removes a result's copies of its own content blocks, so that the model receives each once.
//!
//! The protocol asks servers to repeat structured content as text, and many also repeat their text
//! and images in the structured content.

use std::collections::HashMap;

use rmcp::model::{ContentBlock, ResourceContents};
use serde_json::Value;

use super::blob;
use crate::transport::json::numbers;

/// Base64 data that is shorter than this could appear in a text by chance.
const MIN_SEARCHED_BYTES: usize = 64;

/// The maximum number of binary blocks whose data is searched for inside of longer texts.
const MAX_SEARCHED_BLOCKS: usize = 64;

/// The content blocks of one result.
pub(super) struct Duplicates<'a> {
    blocks: Vec<Block<'a>>,
    /// Whether the model must not see the blocks, so that even the shortest copy is replaced.
    are_hidden: bool,
}

struct Block<'a> {
    block: &'a ContentBlock,
    payload: Payload<'a>,
    /// The text that replaces a copy, such as `[same as image 2]`.
    placeholder: String,
}

#[derive(Clone, Copy)]
enum Payload<'a> {
    Text(&'a str),
    Base64 { data: &'a str, media_type: Option<&'a str> },
    None,
}

/// Every JSON value that would be a copy of a block. A copy has no placeholder if it is too short
/// to be worth replacing, as `"ok"` is.
type Copies<'a> = HashMap<Value, Option<&'a str>>;

impl<'a> Duplicates<'a> {
    pub(super) fn new(blocks: &'a [ContentBlock]) -> Self {
        let mut counts = HashMap::<&str, usize>::new();
        let blocks = blocks.iter().map(|block| {
            let (kind, payload) = kind_and_payload(block);
            let count = counts.entry(kind).or_default();
            *count += 1;
            Block { block, payload, placeholder: format!("[same as {kind} {count}]") }
        });
        Self { blocks: blocks.collect(), are_hidden: false }
    }

    /// Finds the copies of blocks that are for the user alone.
    pub(super) fn of_hidden(blocks: &'a [ContentBlock]) -> Self {
        let blocks = blocks.iter().map(|block| {
            let (_, payload) = kind_and_payload(block);
            Block { block, payload, placeholder: "[shown only to the user]".to_owned() }
        });
        Self { blocks: blocks.collect(), are_hidden: true }
    }

    /// Replaces each copy of a block in `structured` with a placeholder. Returns `None` if
    /// `structured` adds nothing to the blocks.
    pub(super) fn remove_from_json(&self, mut structured: Value) -> Option<Value> {
        let copies = self.copies();
        let is_redundant = |value: &Value| match value {
            _ if copies.contains_key(value) => true,
            Value::Array(items) if items.len() == self.blocks.len() => {
                !items.is_empty() && items.iter().all(|item| copies.contains_key(item))
            }
            _ => false,
        };
        // Structured content is usually an object, so servers wrap any other value in one field.
        let only_field = match &structured {
            Value::Object(fields) if fields.len() == 1 => fields.values().next(),
            _ => None,
        };
        if structured.is_null() || is_redundant(&structured) || only_field.is_some_and(is_redundant)
        {
            return None;
        }
        self.replace_copies(&mut structured, &copies);
        Some(structured)
    }

    /// Replaces the base64 data of each binary block wherever it appears in `text`, such as in a
    /// data URL. Returns `None` if there is nothing to replace.
    pub(super) fn remove_from_text(&self, text: &str) -> Option<String> {
        let binary_blocks = self.blocks.iter().filter_map(|block| match block.payload {
            Payload::Base64 { data, .. } if data.len() >= MIN_SEARCHED_BYTES => {
                Some((data, &block.placeholder))
            }
            _ => None,
        });
        let mut replaced: Option<String> = None;
        for (data, placeholder) in binary_blocks.take(MAX_SEARCHED_BLOCKS) {
            let current = replaced.as_deref().unwrap_or(text);
            if current.contains(data) {
                replaced = Some(current.replace(data, placeholder));
            }
        }
        replaced
    }

    fn replace_copies(&self, value: &mut Value, copies: &Copies<'_>) {
        if let Some(Some(placeholder)) = copies.get(value) {
            *value = (*placeholder).into();
            return;
        }
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.replace_copies(it, copies)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.replace_copies(field, copies))
            }
            Value::String(text) if self.are_hidden => {
                if let Some(replaced) = self.remove_from_text(text) {
                    *text = replaced;
                }
            }
            _ => {}
        }
    }

    fn copies(&self) -> Copies<'_> {
        let mut copies = Copies::new();
        for Block { block, payload, placeholder } in &self.blocks {
            let placeholder = placeholder.as_str();
            copies
                .entry(serde_json::to_value(block).unwrap_or_default())
                .or_insert(Some(placeholder));
            let mut add_text = |text: &str| {
                let is_replaced = self.are_hidden || text.len() > placeholder.len();
                let placeholder = is_replaced.then_some(placeholder);
                copies.entry(text.into()).or_insert(placeholder);
                if let Some(json) = numbers::parse(text) {
                    copies.entry(json).or_insert(placeholder);
                }
            };
            match *payload {
                Payload::Text(text) => add_text(text),
                Payload::Base64 { data, media_type } => {
                    add_text(data);
                    if let Some(text) = blob::decode_text(media_type, data) {
                        add_text(&text);
                    }
                }
                Payload::None => {}
            }
        }
        copies
    }
}

fn kind_and_payload(block: &ContentBlock) -> (&'static str, Payload<'_>) {
    let base64 = |data, media_type| Payload::Base64 { data, media_type };
    match block {
        ContentBlock::Text(block) => ("text", Payload::Text(&block.text)),
        ContentBlock::Image(block) => ("image", base64(&block.data, Some(&block.mime_type))),
        ContentBlock::Audio(block) => ("audio", base64(&block.data, Some(&block.mime_type))),
        ContentBlock::Resource(block) => match &block.resource {
            ResourceContents::TextResourceContents { text, .. } => {
                ("resource", Payload::Text(text))
            }
            ResourceContents::BlobResourceContents { blob, mime_type, .. } => {
                ("resource", base64(blob, mime_type.as_deref()))
            }
            _ => ("resource", Payload::None),
        },
        ContentBlock::ResourceLink(_) => ("link", Payload::None),
        _ => ("block", Payload::None),
    }
}
