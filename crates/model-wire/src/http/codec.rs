use std::borrow::Cow;

use serde_json::{Map, Value};
use turn_core::{Capabilities, Head, Item, ModelError, Native, Request, ToolChanges, ToolSpec};

use super::{
    Provider, ProviderError, ToolChangeMode,
    draft::Draft,
    json::{List, Object},
    known::{Fact, Known},
    legal,
};
use crate::Wire;

/// One wire's format. A codec does no I/O.
pub(super) trait Codec: Sync {
    /// What follows the base URL.
    fn path(&self) -> &'static str;

    /// The keys of each request that the extra body may replace.
    fn options(&self, capabilities: &Capabilities) -> Vec<(&'static str, Value)>;

    /// Where in a request the effort goes.
    fn effort(&self, effort: &str) -> Placed;

    /// Where the schema for the answer goes, and in what form, if the wire can express it.
    fn answer_schema(&self, schema: &Value) -> Option<Placed>;

    /// Writes all that comes before the first item, and leaves the conversation's list open.
    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>);

    /// Adds an item's messages to the conversation, if it has any.
    fn item(&self, settings: &Settings, item: &Item, list: &mut List<'_>);

    /// A decoder for one answer.
    fn decoder(&self, settings: &Settings) -> Box<dyn Decoder>;

    /// Its form for changes to the tools, if it has one.
    fn appending(&self) -> Option<&dyn Appending> {
        None
    }
}

/// A value, with the keys that lead to it in a request's body.
pub(super) type Placed = (&'static [&'static str], Value);

/// One wire's half of a [`ToolAppender`](turn_core::ToolAppender).
pub(super) trait Appending: Sync {
    fn head(&self, settings: &Settings, head: Head<'_>, out: &mut Vec<u8>);

    /// `is_last` says whether they end the conversation.
    fn changes(
        &self,
        settings: &Settings,
        changes: &ToolChanges<'_>,
        is_last: bool,
        list: &mut List<'_>,
    );

    /// The `tool_choice` that leaves the model only these tools, where that keeps the cache.
    fn choice(&self, _: &Settings, _callable: &[ToolSpec]) -> Option<Value> {
        None
    }

    /// The header that `request` needs, if it is of this form.
    fn header(&self, _: &Request) -> Option<(&'static str, &'static str)> {
        None
    }
}

/// The codec for `wire`, if its feature is on.
pub(super) fn of(wire: Wire) -> Option<&'static dyn Codec> {
    match wire {
        #[cfg(feature = "responses")]
        Wire::Responses => Some(&super::responses::Responses),
        #[cfg(feature = "chat")]
        Wire::Chat => Some(&super::chat::Chat),
        #[cfg(feature = "messages")]
        Wire::Messages => Some(&super::messages::Messages),
        #[allow(unreachable_patterns)]
        _ => None,
    }
}

/// Turns one answer's events into a reply.
pub(super) trait Decoder: Send {
    /// Whether its events are lines of JSON, and not server-sent ones.
    fn reads_lines(&self) -> bool {
        false
    }

    /// Takes one event, whose `name` may be empty.
    fn event(
        &mut self,
        name: &str,
        data: &str,
        draft: &mut Draft<'_>,
    ) -> Result<Progress, ModelError>;

    /// Moves the parts that it still holds into the draft, once the model has stopped.
    fn finish(&mut self, _: &mut Draft<'_>) {}
}

/// How far a stream has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// The model has not finished.
    Streaming,
    /// The model has finished, but the usage may still follow.
    Finished,
    /// Nothing more will follow.
    Ended,
}

/// What is the same in all of a model's requests.
pub(super) struct Settings {
    codec: &'static dyn Codec,
    /// The wire and the model, as a [`Native`] names them.
    pub(super) origin: String,
    pub(super) capabilities: Capabilities,
    pub(super) options: Map<String, Value>,
    pub(super) known: Known,
    pub(super) appends_tools: bool,
    pub(super) structures_output: bool,
    sends_cache_key: bool,
}

impl Settings {
    pub(super) fn new(
        provider: &Provider,
        codec: &'static dyn Codec,
        model: &str,
        host: &str,
    ) -> Result<Self, ProviderError> {
        const RESERVED: [&str; 6] =
            ["input", "instructions", "messages", "stream", "system", "tools"];
        let Provider { wire, extra_body, capabilities, .. } = provider;
        if let Some(key) = RESERVED.into_iter().find(|key| extra_body.contains_key(*key)) {
            return Err(ProviderError::Reserved(key.into()));
        }
        let ours = [("model", model.into()), ("stream", true.into())];
        let ours = ours.into_iter().chain(codec.options(capabilities));
        let mut options: Map<_, _> = ours.map(|(key, value)| (key.to_owned(), value)).collect();
        if !capabilities.parallel_calls {
            let (key, value) = match wire {
                Wire::Responses | Wire::Chat => ("parallel_tool_calls", false.into()),
                Wire::Messages => (
                    "tool_choice",
                    serde_json::json!({ "type": "auto", "disable_parallel_tool_use": true }),
                ),
            };
            options.insert(key.to_owned(), value);
        }
        let known = Known::of(model, host);
        if known.has(Fact::CachesOnlyIfMarked) {
            options.insert("cache_control".to_owned(), serde_json::json!({ "type": "ephemeral" }));
        }
        options.extend(extra_body.clone());
        provider.effort.iter().for_each(|effort| place(&mut options, codec.effort(effort)));
        options.retain(|_, value| !value.is_null());
        let takes_cache_key = match wire {
            Wire::Responses => true,
            Wire::Chat => known.has(Fact::TakesCacheKey),
            Wire::Messages => false,
        };
        let appends_tools = match provider.tool_changes {
            Some(mode) => mode == ToolChangeMode::Append,
            None => known.has(Fact::AppendsTools(*wire)),
        };
        let is_known_to = || known.has(Fact::StructuresOutput(*wire)) && !provider.is_self_hosted;
        Ok(Self {
            codec,
            structures_output: provider.structured_output.unwrap_or_else(is_known_to),
            origin: format!("{wire}/{model}"),
            capabilities: capabilities.clone(),
            options,
            known,
            appends_tools,
            sends_cache_key: takes_cache_key && !extra_body.contains_key("prompt_cache_key"),
        })
    }

    /// Opens a request's body with the options and the cache key.
    pub(super) fn open<'a>(&self, head: Head<'_>, out: &'a mut Vec<u8>) -> Object<'a> {
        let (mut body, mut options) = (Object::open(out), Cow::Borrowed(&self.options));
        let effort = head.effort.map(|effort| self.codec.effort(effort));
        let schema = head.answer_schema.and_then(|schema| self.codec.answer_schema(schema));
        effort.into_iter().chain(schema).for_each(|placed| place(options.to_mut(), placed));
        for (key, value) in options.iter() {
            // Providers refuse these two in a request that has no tools.
            let about_tools = key == "tool_choice" || key == "parallel_tool_calls";
            if !(about_tools && head.tools.is_empty()) {
                body.field(key, value);
            }
        }
        if let Some(key) = head.cache_key.filter(|_| self.sends_cache_key) {
            body.field("prompt_cache_key", &legal::name(key));
        }
        body
    }

    /// The mark for a place that should be cached besides the request's end. It copies the mark at
    /// the top, because none may last longer than an earlier one.
    pub(super) fn cache_mark(&self) -> Option<&Value> {
        self.options.get("cache_control")
    }

    /// The data of `native`, if this model gave it.
    pub(super) fn own<'a>(&self, native: &'a Option<Native>) -> Option<&'a Value> {
        native.as_ref().filter(|native| native.origin == self.origin).map(|native| &native.data)
    }
}

/// What the extra body has beside it stays, such as `reasoning.summary`.
fn place(options: &mut Map<String, Value>, (keys, value): Placed) {
    match keys {
        [] => {}
        [key] => _ = options.insert((*key).to_owned(), value),
        [key, rest @ ..] => {
            let outer = options.get(*key).and_then(Value::as_object);
            let mut inner = outer.cloned().unwrap_or_default();
            place(&mut inner, (rest, value));
            options.insert((*key).to_owned(), inner.into());
        }
    }
}
