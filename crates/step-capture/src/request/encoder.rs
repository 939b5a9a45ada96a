use std::{fmt, sync::Arc};

use turn_core::{Bytes, Head, Item, Model, Piece, ToolSpec};

use super::{StepRequest, chunks::Chunks};
use crate::Step;

/// A history as the bytes of one model's wire. Each item is encoded once, and requests share it.
pub struct RequestEncoder {
    model: Arc<dyn Model>,
    system: String,
    cache_key: Option<String>,
    /// The last Step's tools, and the head that was made of them.
    head: Option<(Arc<[ToolSpec]>, Bytes)>,
    items: Chunks,
}

impl RequestEncoder {
    /// Starts with an empty history. See [`Head`] for the system prompt and the cache key.
    pub fn new(model: Arc<dyn Model>, system: &str, cache_key: Option<&str>) -> Self {
        let (system, cache_key) = (system.to_owned(), cache_key.map(str::to_owned));
        Self { model, system, cache_key, head: None, items: Chunks::default() }
    }

    /// Adds to the history.
    pub fn push(&mut self, item: &Item) {
        let piece = Piece::Item { item, first: self.items.is_empty() };
        self.items.append(|out| self.model.encode(piece, out));
    }

    /// Empties the history, so that a rewritten one can be pushed.
    pub fn clear(&mut self) {
        self.items = Chunks::default();
    }

    /// What comes before the history in the request for `step`.
    pub fn head(&mut self, step: &Step) -> Bytes {
        let tools = step.tools();
        let kept = self.head.take().filter(|(last, _)| Arc::ptr_eq(last, tools) || last == tools);
        let bytes = kept.map(|(_, bytes)| bytes).unwrap_or_else(|| {
            let cache_key = self.cache_key.as_deref();
            self.encode(Piece::Head(Head { system: &self.system, tools, cache_key }))
        });
        self.head = Some((tools.clone(), bytes.clone()));
        bytes
    }

    pub(crate) fn request(&mut self, step: &Step) -> StepRequest {
        let (head, tail) = (self.head(step), self.encode(Piece::Tail));
        let bytes = [&head].into_iter().chain(self.items.seal()).chain([&tail]).cloned().collect();
        StepRequest { step: step.clone(), model: self.model.clone(), bytes }
    }

    fn encode(&self, piece: Piece<'_>) -> Bytes {
        let mut bytes = Vec::new();
        self.model.encode(piece, &mut bytes);
        bytes.into()
    }
}

impl fmt::Debug for RequestEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestEncoder").field("model", &self.model.name()).finish_non_exhaustive()
    }
}
