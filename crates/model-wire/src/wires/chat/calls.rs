use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use turn_core::{ModelError, Part, ToolCall};

use crate::reply::{ReplyBuilder, parse};

/// Joins streamed fragments into calls.
///
/// OpenAI numbers each call, but compatible servers leave the index out, give every call index 0,
/// leave ids empty, or repeat the id and the name in every fragment.
#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

impl Calls {
    pub(super) fn add(
        &mut self,
        fragment: Fragment<'_>,
        builder: &mut ReplyBuilder<'_>,
    ) -> Result<(), ModelError> {
        let extra_size = fragment.extra_content.map_or(0, |raw| raw.get().len());
        let next = Call::new(fragment)?;
        builder.count_bytes(next.id.len() + next.name.len() + next.arguments.len() + extra_size)?;
        match self.likeliest(&next).filter(|call| call.goes_on_with(&next)) {
            Some(call) => call.extend(next),
            None if next.is_empty() => {}
            None => {
                ReplyBuilder::check_room(self.0.len())?;
                self.0.push(next);
            }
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

    /// The latest call that the index allows, and among those one with the same id.
    fn likeliest(&mut self, next: &Call) -> Option<&mut Call> {
        let allowed = |call: &Call| call.index.zip(next.index).is_none_or(|(a, b)| a == b);
        let same_id = |call: &Call| allowed(call) && !next.id.is_empty() && call.id == next.id;
        let at = self.0.iter().rposition(same_id).or_else(|| self.0.iter().rposition(allowed))?;
        self.0.get_mut(at)
    }
}

/// A call so far, or one fragment of it.
struct Call {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: String,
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
            extra_content: fragment.extra_content.map(|raw| parse(raw.get())).transpose()?,
        })
    }

    /// Whether `next` is more of this call, and not the start of another.
    fn goes_on_with(&self, next: &Self) -> bool {
        let new_id = !self.id.is_empty() && !next.id.is_empty() && self.id != next.id;
        if next.name.is_empty() || self.name.is_empty() {
            return !(new_id && self.is_whole());
        }
        if new_id {
            false
        } else if self.id.is_empty() {
            self.name == next.name && !self.is_whole()
        } else if self.name == next.name {
            next.arguments.is_empty() || !self.is_whole()
        } else {
            // A name too can come in pieces, but only before the arguments.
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

    fn is_whole(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn is_empty(&self) -> bool {
        self.id.is_empty() && self.name.is_empty() && self.arguments.is_empty()
    }
}

#[derive(Deserialize)]
pub(super) struct Fragment<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    /// Gemini puts its thought signature here, and wants it back.
    #[serde(borrow)]
    extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    /// A piece of JSON in a string, or from some servers the object itself.
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}
