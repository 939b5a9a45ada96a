//! Collects a reply's reasoning and sends it back, in whichever fields a Chat server uses for it.

use serde_json::{Map, Value, json};
use turn_core::{ModelError, Part};

use crate::{
    reply::ReplyBuilder,
    request::{Target, message::AssistantPart},
};

const DETAILS_FIELD: &str = "reasoning_details";

/// The reasoning that has arrived so far.
#[derive(Default)]
pub(super) struct Reasoning {
    text: String,
    /// The field in which the text arrived. It is set even if the text stayed empty.
    field: Option<&'static str>,
    /// OpenRouter's reasoning blocks, which hold the signatures.
    details: Vec<Map<String, Value>>,
}

impl Reasoning {
    /// Adds `text` that arrived in `field`. If there is no `field`, the text is shown and kept, but
    /// not sent back.
    pub(super) fn add(
        &mut self,
        field: Option<&'static str>,
        text: &str,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        builder.count_bytes(text.len())?;
        builder.show_reasoning(text);
        if self.text.is_empty() {
            self.field = field;
        }
        self.text += text;
        Ok(())
    }

    /// Adds a piece of one of OpenRouter's blocks. A block's text arrives in pieces, and its
    /// signature arrives last and ends the block.
    pub(super) fn add_detail(
        &mut self,
        piece: Map<String, Value>,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let is_set = |value: &Value| !value.is_null() && value != "";
        let is_continued = |block: &&mut Map<String, Value>| {
            ["type", "index"].iter().all(|key| block.get(*key) == piece.get(*key))
                && !["signature", "data"].iter().any(|key| block.get(*key).is_some_and(is_set))
        };
        let Some(block) = self.details.last_mut().filter(is_continued) else {
            ReplyBuilder::check_room(self.details.len())?;
            builder.count_bytes(json!(piece).to_string().len())?;
            self.details.push(piece);
            return Ok(());
        };
        for (key, value) in piece.into_iter().filter(|(_, value)| is_set(value)) {
            match (block.get_mut(&key), value) {
                (Some(Value::String(text)), Value::String(more))
                    if key == "text" || key == "summary" =>
                {
                    builder.count_bytes(more.len())?;
                    *text += &more;
                }
                (Some(known), value) if *known == value => {}
                (_, value) => {
                    builder.count_bytes(key.len() + value.to_string().len())?;
                    block.insert(key, value);
                }
            }
        }
        Ok(())
    }

    /// Returns the reasoning as a part, if there was any. Its native data records what [`fields`]
    /// needs to send it back.
    pub(super) fn into_part(self, builder: &ReplyBuilder<'_>) -> Option<Part> {
        let Self { text, field, details } = self;
        let mut data = Map::new();
        if let Some(field) = field {
            data.insert("field".to_owned(), field.into());
        }
        if !details.is_empty() {
            data.insert(DETAILS_FIELD.to_owned(), details.into());
        }
        let native = (!data.is_empty()).then(|| builder.native(data.into()));
        (native.is_some() || !text.is_empty()).then_some(Part::Reasoning { text, native })
    }
}

/// Returns the fields that send a reply's reasoning back in the form in which it arrived.
pub(super) fn fields(target: &Target, parts: &[AssistantPart<'_>]) -> Map<String, Value> {
    let mut fields = Map::new();
    if target.profile.needs_reasoning_content {
        fields.insert("reasoning_content".to_owned(), "".into());
    }
    for part in parts {
        let AssistantPart::Reasoning { text, data } = part else { continue };
        if let Some(field) = data["field"].as_str() {
            fields.insert(field.to_owned(), (*text).into());
        }
        if let Some(details) = data.get(DETAILS_FIELD) {
            fields.insert(DETAILS_FIELD.to_owned(), details.clone());
        }
    }
    fields
}
