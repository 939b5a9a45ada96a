//! A reply's thinking, in the fields that Chat servers have each added for it.

use serde_json::{Map, Value, json};
use turn_core::{ModelError, Part};

use crate::http::{codec::Settings, draft::Draft, known::Fact};

const DETAILS: &str = "reasoning_details";

#[derive(Default)]
pub(super) struct Reasoning {
    text: String,
    /// The field that it came in, even if that stayed empty.
    field: Option<&'static str>,
    /// OpenRouter's blocks, which hold the signatures.
    details: Vec<Map<String, Value>>,
}

impl Reasoning {
    /// With no `field`, the text is only shown and kept.
    pub(super) fn add(
        &mut self,
        field: Option<&'static str>,
        text: &str,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        draft.count(text.len())?;
        draft.show_reasoning(text);
        if self.text.is_empty() {
            self.field = field;
        }
        self.text += text;
        Ok(())
    }

    /// A block's words come in pieces, and its signature last, which ends it.
    pub(super) fn add_detail(
        &mut self,
        piece: Map<String, Value>,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        let is_set = |value: &Value| !value.is_null() && value != "";
        let goes_on = |block: &&mut Map<String, Value>| {
            ["type", "index"].iter().all(|key| block.get(*key) == piece.get(*key))
                && !["signature", "data"].iter().any(|key| block.get(*key).is_some_and(is_set))
        };
        let Some(block) = self.details.last_mut().filter(goes_on) else {
            Draft::check_room(self.details.len())?;
            draft.count(json!(piece).to_string().len())?;
            self.details.push(piece);
            return Ok(());
        };
        for (key, value) in piece.into_iter().filter(|(_, value)| is_set(value)) {
            match (block.get_mut(&key), value) {
                (Some(Value::String(words)), Value::String(more))
                    if key == "text" || key == "summary" =>
                {
                    draft.count(more.len())?;
                    *words += &more;
                }
                (Some(known), value) if *known == value => {}
                (_, value) => {
                    draft.count(key.len() + value.to_string().len())?;
                    block.insert(key, value);
                }
            }
        }
        Ok(())
    }

    pub(super) fn into_part(self, draft: &Draft<'_>) -> Option<Part> {
        let Self { text, field, details } = self;
        let field = field.map(|field| ("field".to_owned(), field.into()));
        let details = (!details.is_empty()).then(|| (DETAILS.to_owned(), details.into()));
        let data: Map<_, _> = field.into_iter().chain(details).collect();
        let native = (!data.is_empty()).then(|| draft.native(data.into()));
        (native.is_some() || !text.is_empty()).then_some(Part::Reasoning { text, native })
    }
}

/// The fields that carry a reply's reasoning back, as they came.
pub(super) fn fields(settings: &Settings, parts: &[Part]) -> Map<String, Value> {
    let mut fields = Map::new();
    fields.extend(
        settings
            .known
            .has(Fact::NeedsReasoning)
            .then(|| ("reasoning_content".to_owned(), "".into())),
    );
    for part in parts {
        if let Part::Reasoning { text, native } = part
            && let Some(data) = settings.own(native)
        {
            fields.extend(data["field"].as_str().map(|field| (field.to_owned(), (&**text).into())));
            fields.extend(data.get(DETAILS).map(|details| (DETAILS.to_owned(), details.clone())));
        }
    }
    fields
}
