//! Encodes a conversation into requests incrementally.

use std::{fmt, sync::Arc};

use serde_json::Value;
use turn_core::{Bytes, Head, Item, Model, Piece, Request, ToolChanges, ToolSpec};

use super::{StepRequest, WorldMarker, chunks::Chunks, defined::DefinedTools};
use crate::Step;

type Tools = Arc<[ToolSpec]>;

/// Encodes a history in one model's wire format.
///
/// Each [exchange](Piece::Exchange) is encoded once, and all later requests share its bytes. Images
/// are shared with the history instead of being copied.
///
/// The encoder also adds a [`WorldMarker`] to the world blocks, so that nobody can forge one.
pub struct RequestEncoder {
    model: Arc<dyn Model>,
    system: String,
    cache_key: Option<String>,
    effort: Option<String>,
    answer_schema: Option<Value>,
    /// Whether tool changes are appended to the conversation, instead of rewriting the head.
    appends_tools: bool,
    /// The last encoded head, with the tools that it was encoded for.
    head: Option<(Tools, Bytes)>,
    /// The last encoded tail, with the tools that it was encoded for.
    tail: Option<(Tools, Bytes)>,
    /// The marker for world blocks. A scripted model has none.
    marker: Option<WorldMarker>,
    /// Whether the history already tells the model what the marker means.
    has_explained_marker: bool,
    /// The encoded history before the last exchange.
    earlier: Chunks,
    /// The items of the last exchange, which can still grow.
    exchange: Vec<Item>,
    /// The history of the last request, unless an item has been pushed since.
    last_sent: Option<EncodedHistory>,
    /// The tools that were offered for the next reply. This is set only if changes are appended.
    offered: Option<Tools>,
    /// The tools that the conversation has defined, if changes are appended. This is `None` before
    /// the first reply, so until then the head can still change.
    defined: Option<DefinedTools>,
}

struct EncodedHistory {
    chunks: Chunks,
    /// Whether the last exchange was encoded to be followed by changes to the tools.
    before_tool_changes: bool,
}

impl RequestEncoder {
    /// Creates an encoder with an empty history. See [`Head`] for the system prompt and the cache
    /// key.
    pub fn new(model: Arc<dyn Model>, system: &str, cache_key: Option<&str>) -> Self {
        let appends_tools = model.tool_appender().is_some();
        let marker = (!model.is_scripted()).then(|| WorldMarker::new(cache_key));
        Self {
            model,
            system: system.to_owned(),
            cache_key: cache_key.map(str::to_owned),
            effort: None,
            answer_schema: None,
            appends_tools,
            head: None,
            tail: None,
            marker,
            has_explained_marker: false,
            earlier: Chunks::default(),
            exchange: Vec::new(),
            last_sent: None,
            offered: None,
            defined: None,
        }
    }

    /// Replaces the encoder's random marker with the one that the conversation has used so far.
    /// This keeps the provider's cache valid. Call it before pushing any item.
    #[must_use]
    pub fn with_marker(self, marker: &WorldMarker) -> Self {
        Self { marker: self.marker.and(Some(marker.clone())), ..self }
    }

    /// Returns the marker for world blocks, or `None` if the model
    /// [is scripted](Model::is_scripted).
    pub fn marker(&self) -> Option<&WorldMarker> {
        self.marker.as_ref()
    }

    /// Sets the fields of the [`Head`] that depend on the turn. The encoded history is not
    /// affected.
    pub fn set_turn_options(&mut self, effort: Option<&str>, answer_schema: Option<&Value>) {
        if effort != self.effort.as_deref() || answer_schema != self.answer_schema.as_ref() {
            self.effort = effort.map(str::to_owned);
            self.answer_schema = answer_schema.cloned();
            self.head = None;
        }
    }

    /// Clears the history, so that a rewritten one can be pushed.
    ///
    /// From now on, changes to the tools are appended only if `may_append` is `true` and the model
    /// supports it. A new encoder appends them whenever the model supports it.
    pub fn restart(&mut self, may_append: bool) {
        self.appends_tools = may_append && self.model.tool_appender().is_some();
        self.head = None;
        self.tail = None;
        self.has_explained_marker = false;
        self.earlier = Chunks::default();
        self.exchange.clear();
        self.last_sent = None;
        self.offered = None;
        self.defined = None;
    }

    /// Returns whether changes to the tools are appended to the conversation.
    pub fn appends_tools(&self) -> bool {
        self.appends_tools
    }

    /// Sets the tools that were offered for the replies that are pushed next.
    ///
    /// [`Step::request`] does this automatically, so call this method only when pushing an existing
    /// history again.
    pub fn set_offered_tools(&mut self, tools: &Tools) {
        self.offered = self.appends_tools.then(|| tools.clone());
    }

    /// Appends `item` to the history.
    pub fn push(&mut self, item: &Item) {
        if item.starts_exchange() {
            let tools_change = self.offered.as_ref().is_some_and(|tools| self.must_append(tools));
            self.finish_exchange(tools_change);
            self.append_tool_changes();
        }
        self.last_sent = None;
        let mut item = item.clone();
        if let Some(marker) = &self.marker {
            let has_blocks = matches!(item, Item::World(_));
            marker.protect(&mut item);
            if has_blocks && !self.has_explained_marker {
                // The explanation goes ahead of the user's messages, which could imitate it.
                let is_from_user =
                    |item: &Item| matches!(item, Item::User(_) | Item::Attachments(_));
                let index = self.exchange.iter().position(is_from_user);
                self.exchange.insert(index.unwrap_or(self.exchange.len()), marker.explanation());
                self.has_explained_marker = true;
            }
        }
        self.exchange.push(item);
    }

    /// Returns the bytes that come before the history in a request that offers `tools`.
    pub fn head(&mut self, tools: &Tools) -> Bytes {
        let tools = self.defined.as_ref().map_or(tools, |defined| &defined.initial);
        let head = Head {
            system: &self.system,
            tools,
            cache_key: self.cache_key.as_deref(),
            effort: self.effort.as_deref(),
            answer_schema: self.answer_schema.as_ref(),
        };
        let appender = self.model.tool_appender().filter(|_| self.appends_tools);
        cached_or_encode(&mut self.head, tools, |out| match appender {
            Some(appender) => appender.head(head, out),
            None => self.model.encode(Piece::Head(head), out),
        })
    }

    /// Returns the bytes that come after the history in a request that offers `tools`. They are not
    /// part of the prefix that the next request repeats.
    pub fn tail(&mut self, tools: &Tools) -> Bytes {
        let appending = self.model.tool_appender().zip(self.defined.as_ref());
        cached_or_encode(&mut self.tail, tools, |out| match appending {
            Some((appender, defined)) => {
                let callable = defined.has_tools_not_in(tools).then_some(&**tools);
                appender.tail(&ToolChanges::between(&defined.current, tools), callable, out);
            }
            None => self.model.encode(Piece::Tail, out),
        })
    }

    /// Returns a request that belongs to no Step, such as a request for a summary. It has the same
    /// prefix as the last request that offered `tools`.
    ///
    /// The request forbids tool calls if that is possible without invalidating the provider's
    /// cache. Either way, calls in its reply cannot be run.
    pub fn request_without_calls(&mut self, tools: &Tools) -> Request {
        let tail = match self.model.tool_appender().zip(self.defined.as_ref()) {
            Some((appender, defined)) => {
                let callable = defined.has_tools_not_in(&[]).then_some(&[][..]);
                collect_bytes(|out| appender.tail(&ToolChanges::default(), callable, out))
            }
            None => self.tail(tools),
        };
        self.assemble(tools, false, tail)
    }

    /// Returns the bytes of a request that offers `tools` after the current history. Use this for tools
    /// that were recorded. Only the reply to a [`Step::request`] can run its calls.
    pub fn request_bytes(&mut self, tools: &Tools) -> Request {
        self.set_offered_tools(tools);
        let tail = self.tail(tools);
        self.assemble(tools, self.must_append(tools), tail)
    }

    /// Returns the request that offers the tools of `step` after the current history.
    pub(crate) fn request(&mut self, step: &Step) -> StepRequest {
        let bytes = self.request_bytes(step.tools());
        StepRequest { step: step.clone(), resumed: None, model: self.model.clone(), bytes }
    }

    /// Joins the head for `tools`, the history and `tail` into a request.
    fn assemble(&mut self, tools: &Tools, before_tool_changes: bool, tail: Bytes) -> Request {
        let head = self.head(tools);
        let mut chunks = self.take_last_sent(before_tool_changes).unwrap_or_else(|| {
            let mut chunks = self.earlier.clone();
            self.append_exchange(&mut chunks, before_tool_changes);
            chunks
        });
        let request =
            [head].into_iter().chain(chunks.seal().iter().cloned()).chain([tail]).collect();
        self.last_sent = Some(EncodedHistory { chunks, before_tool_changes });
        request
    }

    /// Moves the last exchange to the earlier history, and reuses its bytes if it has been sent.
    fn finish_exchange(&mut self, before_tool_changes: bool) {
        self.earlier = self.take_last_sent(before_tool_changes).unwrap_or_else(|| {
            let mut chunks = std::mem::take(&mut self.earlier);
            self.append_exchange(&mut chunks, before_tool_changes);
            chunks
        });
        self.exchange.clear();
    }

    /// Returns the last request's history, if its last exchange is encoded in the required form.
    fn take_last_sent(&mut self, before_tool_changes: bool) -> Option<Chunks> {
        let sent = self.last_sent.take()?;
        (sent.before_tool_changes == before_tool_changes).then_some(sent.chunks)
    }

    /// Encodes the last exchange, and appends it to `history`.
    fn append_exchange(&self, history: &mut Chunks, before_tool_changes: bool) {
        let items = &self.exchange[..];
        if items.is_empty() {
            return;
        }
        let first = history.is_empty();
        let write =
            |out: &mut Vec<u8>| match self.model.tool_appender().filter(|_| self.appends_tools) {
                Some(appender) => appender.exchange(items, first, before_tool_changes, out),
                None => self.model.encode(Piece::Exchange { items, first }, out),
            };
        let images = || items.iter().flat_map(Item::images);
        if images().next().is_some() {
            history.append_sharing_images(&collect_bytes(write), images());
        } else {
            history.append(write);
        }
    }

    /// Returns whether changes must be appended to the conversation before it offers `tools`.
    fn must_append(&self, tools: &Tools) -> bool {
        let defined = self.defined.as_ref();
        defined.is_some_and(|defined| !ToolChanges::between(&defined.current, tools).is_empty())
    }

    /// Appends any change to the tools that the next reply was the first to see.
    fn append_tool_changes(&mut self) {
        let (Some(tools), Some(appender)) = (&self.offered, self.model.tool_appender()) else {
            return;
        };
        match &mut self.defined {
            None => {
                self.defined = Some(DefinedTools::new(tools));
                self.tail = None;
            }
            Some(defined) => defined.change_to(tools, |changes| {
                self.earlier.append(|out| appender.changes(changes, out));
                self.tail = None;
            }),
        }
    }
}

/// Returns the bytes that `write` adds to an empty buffer.
fn collect_bytes(write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes.into()
}

/// Returns the bytes in `cache` if they were encoded for the same tools. Otherwise encodes them
/// with `write`, and caches the result.
fn cached_or_encode(
    cache: &mut Option<(Tools, Bytes)>,
    tools: &Tools,
    write: impl FnOnce(&mut Vec<u8>),
) -> Bytes {
    let bytes = match cache.take() {
        Some((cached_tools, bytes))
            if Arc::ptr_eq(&cached_tools, tools) || cached_tools == *tools =>
        {
            bytes
        }
        _ => collect_bytes(write),
    };
    *cache = Some((tools.clone(), bytes.clone()));
    bytes
}

impl fmt::Debug for RequestEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestEncoder").field("model", &self.model.name()).finish_non_exhaustive()
    }
}
