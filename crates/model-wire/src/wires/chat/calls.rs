//! Assembles tool calls from the fragments in a Chat Completions stream.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use turn_core::{ModelError, Part, ToolCall};

use crate::reply::{ReplyBuilder, parse};

/// Joins streamed fragments into calls.
///
/// OpenAI numbers each call, but compatible servers leave the index out, use index 0 for all calls,
/// leave ids empty, or repeat the id and the name in every fragment.
#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

impl Calls {
    /// Appends `fragment` to the call that it continues, or starts a new call.
    pub(super) fn add(
        &mut self,
        fragment: Fragment<'_>,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let extra_size = fragment.extra_content.map_or(0, |raw| raw.get().len());
        let next = Call::new(fragment)?;
        builder.count_bytes(next.id.len() + next.name.len() + next.arguments.len() + extra_size)?;
        let continued =
            self.best_match(&next).filter(|&index| self.0[index].is_continued_by(&next));
        match continued {
            Some(index) => self.0[index].extend(next),
            None if next.is_empty() => return Ok(()),
            None => {
                ReplyBuilder::check_room(self.0.len())?;
                self.0.push(next);
            }
        }
        let index = continued.unwrap_or(self.0.len() - 1);
        let Call { id, name, arguments, shown_bytes, .. } = &mut self.0[index];
        if !name.is_empty() {
            builder.show_arguments(index, id, name, &arguments[*shown_bytes..]);
            *shown_bytes = arguments.len();
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn into_parts(self, builder: &ReplyBuilder<'_>) -> impl Iterator<Item = Part> {
        self.0.into_iter().map(|Call { id, name, arguments, extra_content, .. }| Part::Call {
            call: ToolCall::new(id, name, arguments),
            native: extra_content.map(|data| builder.native(data)),
        })
    }

    /// Returns the position of the call that `next` most likely belongs to. Among the calls whose index
    /// does not conflict with it, that is the latest one with the same id, or else the latest one.
    fn best_match(&self, next: &Call) -> Option<usize> {
        let index_matches = |call: &Call| match (call.index, next.index) {
            (Some(index), Some(next_index)) => index == next_index,
            _ => true,
        };
        let id_matches =
            |call: &Call| index_matches(call) && !next.id.is_empty() && call.id == next.id;
        self.0.iter().rposition(id_matches).or_else(|| self.0.iter().rposition(index_matches))
    }
}

/// The part of a call that has arrived so far, or a single fragment of it.
struct Call {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: String,
    /// How much of the arguments has been passed on as deltas.
    shown_bytes: usize,
    extra_content: Option<Value>,
}

impl Call {
    fn new(fragment: Fragment<'_>) -> Result<Self, ModelError> {
        let Function { name, arguments } = fragment.function.unwrap_or_default();
        Ok(Self {
            index: fragment.index,
            id: fragment.id.filter(|id| !id.trim().is_empty()).unwrap_or_default(),
            name: name.unwrap_or_default(),
            arguments: match arguments.map(RawValue::get) {
                Some(quoted) if quoted.starts_with('"') => parse(quoted)?,
                object => object.unwrap_or_default().to_owned(),
            },
            shown_bytes: 0,
            extra_content: fragment.extra_content.map(|raw| parse(raw.get())).transpose()?,
        })
    }

    /// Returns whether `next` continues this call, instead of starting another.
    fn is_continued_by(&self, next: &Self) -> bool {
        let has_different_id = !self.id.is_empty() && !next.id.is_empty() && self.id != next.id;
        if next.name.is_empty() || self.name.is_empty() {
            return !(has_different_id && self.has_complete_arguments());
        }
        if has_different_id {
            false
        } else if self.id.is_empty() {
            self.name == next.name && !self.has_complete_arguments()
        } else if self.name == next.name {
            next.arguments.is_empty() || !self.has_complete_arguments()
        } else {
            // A name can also arrive in pieces, but only before the arguments.
            self.arguments.is_empty()
        }
    }

    fn extend(&mut self, next: Self) {
        if self.id.is_empty() {
            self.id = next.id;
        }
        if self.name != next.name {
            self.name += &next.name;
        }
        self.arguments += &next.arguments;
        self.extra_content = next.extra_content.or(self.extra_content.take());
    }

    fn has_complete_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn is_empty(&self) -> bool {
        self.id.is_empty() && self.name.is_empty() && self.arguments.is_empty()
    }
}

/// One entry in the `tool_calls` of a delta.
#[derive(Deserialize)]
pub(super) struct Fragment<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    /// Gemini puts its thought signature here, and expects it back in later requests.
    #[serde(borrow)]
    extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    /// This is a string with a piece of JSON, but some servers send the object itself.
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}
