use std::{fmt, sync::Arc};

use serde_json::Value;
use turn_core::{Bytes, Head, Item, Model, Piece, Request, ToolChanges, ToolSpec};

use super::{StepRequest, chunks::Chunks, defined::Defined};
use crate::Step;

type Tools = Arc<[ToolSpec]>;

/// A history as the bytes of one model's wire. Each item is encoded once, and requests share it.
/// An image is not even copied.
pub struct RequestEncoder {
    model: Arc<dyn Model>,
    system: String,
    cache_key: Option<String>,
    effort: Option<String>,
    answer_schema: Option<Value>,
    appends_tools: bool,
    /// The last head and tail, each with the tools that it was made for.
    head: Option<(Tools, Bytes)>,
    tail: Option<(Tools, Bytes)>,
    items: Chunks,
    /// What the next reply was offered.
    offered: Option<Tools>,
    /// There are none before the first reply, so until then the head can still change.
    defined: Option<Defined>,
}

impl RequestEncoder {
    /// Starts with an empty history. See [`Head`] for the system prompt and the cache key.
    pub fn new(model: Arc<dyn Model>, system: &str, cache_key: Option<&str>) -> Self {
        let (system, cache_key) = (system.to_owned(), cache_key.map(str::to_owned));
        let appends_tools = model.tool_appender().is_some();
        let (effort, answer_schema, head, tail, items, offered, defined) = Default::default();
        Self {
            model,
            system,
            cache_key,
            effort,
            answer_schema,
            appends_tools,
            head,
            tail,
            items,
            offered,
            defined,
        }
    }

    /// Sets what a turn puts into the [`Head`]. The history stays as it is encoded.
    pub fn ask_for(&mut self, effort: Option<&str>, answer_schema: Option<&Value>) {
        if (effort, answer_schema) != (self.effort.as_deref(), self.answer_schema.as_ref()) {
            (self.effort, self.answer_schema) = (effort.map(str::to_owned), answer_schema.cloned());
            self.head = None;
        }
    }

    /// Empties the history, so that a rewritten one can be pushed. From now on, changes to the tools
    /// are appended only if they `may_append` and the model takes that, as is so at the start.
    pub fn restart(&mut self, may_append: bool) {
        self.appends_tools = may_append && self.model.tool_appender().is_some();
        (self.head, self.tail, self.items, self.offered, self.defined) = Default::default();
    }

    /// Whether changes to the tools are appended.
    pub fn appends_tools(&self) -> bool {
        self.appends_tools
    }

    /// Says which tools the replies that follow were offered. A request says so itself, so this is
    /// for a history that is pushed anew.
    pub fn offer(&mut self, tools: &Tools) {
        self.offered = self.appends_tools.then(|| tools.clone());
    }

    /// Adds to the history.
    pub fn push(&mut self, item: &Item) {
        let (model, piece) = (&self.model, Piece::Item { item, first: self.items.is_empty() });
        match (item, &self.offered, &mut self.defined) {
            (Item::Reply(_), Some(tools), Some(defined)) if !Arc::ptr_eq(tools, &defined.last) => {
                // A change must be followed by a reply. If this one has no bytes, it waits for the next.
                let reply = encoded(|out| model.encode(piece, out));
                if let Some(appender) = model.tool_appender().filter(|_| !reply.is_empty()) {
                    defined.change_to(tools, |changes| {
                        self.items.append(|out| appender.changes(changes, out));
                        self.tail = None;
                    });
                }
                return self.items.append(|out| out.extend(&reply));
            }
            (Item::Reply(_), Some(tools), None) => self.defined = Some(Defined::new(tools)),
            _ => {}
        }
        match item.images().next() {
            Some(_) => {
                self.items.append_sharing(&encoded(|out| model.encode(piece, out)), item.images())
            }
            None => self.items.append(|out| model.encode(piece, out)),
        }
    }

    /// What comes before the history, in a request that offers `tools`.
    pub fn head(&mut self, tools: &Tools) -> Bytes {
        let tools = self.defined.as_ref().map_or(tools, |defined| &defined.first);
        let head = Head {
            system: &self.system,
            tools,
            cache_key: self.cache_key.as_deref(),
            effort: self.effort.as_deref(),
            answer_schema: self.answer_schema.as_ref(),
        };
        let appender = self.model.tool_appender().filter(|_| self.appends_tools);
        kept_or(&mut self.head, tools, |out| match appender {
            Some(appender) => appender.head(head, out),
            None => self.model.encode(Piece::Head(head), out),
        })
    }

    /// What comes after it. The next request does not repeat these bytes in the same place.
    pub fn tail(&mut self, tools: &Tools) -> Bytes {
        let appending = self.model.tool_appender().zip(self.defined.as_ref());
        kept_or(&mut self.tail, tools, |out| match appending {
            Some((appender, defined)) => {
                let callable = defined.has_more_than(tools).then_some(&**tools);
                appender.tail(&ToolChanges::between(&defined.last, tools), callable, out);
            }
            None => self.model.encode(Piece::Tail, out),
        })
    }

    /// A request of no Step, such as for a summary, that begins as the last with `tools` did. The
    /// model is kept from calling them where that costs no cache, and no call can be run anyway.
    pub fn request_for_words(&mut self, tools: &Tools) -> Request {
        let tail = match self.model.tool_appender().zip(self.defined.as_ref()) {
            Some((appender, defined)) => {
                let callable = defined.has_more_than(&[]).then_some(&[][..]);
                encoded(|out| appender.tail(&ToolChanges::default(), callable, out))
            }
            None => self.tail(tools),
        };
        self.closed_with(tools, tail)
    }

    pub(crate) fn request(&mut self, step: &Step) -> StepRequest {
        self.offer(step.tools());
        let tail = self.tail(step.tools());
        let bytes = self.closed_with(step.tools(), tail);
        StepRequest { step: step.clone(), held: None, model: self.model.clone(), bytes }
    }

    fn closed_with(&mut self, tools: &Tools, tail: Bytes) -> Request {
        let head = self.head(tools);
        [head].into_iter().chain(self.items.seal().iter().cloned()).chain([tail]).collect()
    }
}

fn encoded(write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes.into()
}

fn kept_or(
    kept: &mut Option<(Tools, Bytes)>,
    tools: &Tools,
    write: impl FnOnce(&mut Vec<u8>),
) -> Bytes {
    let same = kept.take().filter(|(last, _)| Arc::ptr_eq(last, tools) || last == tools);
    let bytes = same.map_or_else(|| encoded(write), |(_, bytes)| bytes);
    kept.insert((tools.clone(), bytes)).1.clone()
}

impl fmt::Debug for RequestEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestEncoder").field("model", &self.model.name()).finish_non_exhaustive()
    }
}
