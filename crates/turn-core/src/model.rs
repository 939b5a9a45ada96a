use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::{Capabilities, Item, ModelError, Reply, Secrets, ToolAppender, ToolSpec, Usage};

/// A language model behind some wire.
///
/// Encoding is apart from sending, so that each piece is encoded once and a retry or a replay has
/// the very same bytes.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The model's name.
    fn name(&self) -> &str;

    /// Who serves it, such as `openai`. A trace shows this, and a continued Turn goes to no other.
    fn provider(&self) -> &str {
        ""
    }

    /// What the model and its provider accept.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Asks the server about this model before a Turn, and gives one that fits its answer, such as
    /// the real window. With `None`, this one serves as it is.
    ///
    /// Where a window can be asked for, it should hold `input_tokens` of the user's own words, which
    /// no compaction shortens. A model that wraps another should wrap what this gives too.
    async fn for_turn(&self, input_tokens: usize) -> Result<Option<Arc<dyn Model>>, ModelError> {
        let _ = input_tokens;
        Ok(None)
    }

    /// What the embedder has set that shapes its requests, such as a temperature. A journal stores
    /// these and a recorded test compares them, so leave out keys and your own defaults.
    fn settings(&self) -> Map<String, Value> {
        Map::new()
    }

    /// This model with the [`settings`](Self::settings) that a continued Turn began with, where
    /// those differ from its own. With `None`, that Turn cannot be continued on it.
    fn with_settings(&self, settings: &Map<String, Value>) -> Option<Arc<dyn Model>> {
        let _ = settings;
        None
    }

    /// Whether the provider can hold its answers to `schema`, which is an object's and has no
    /// references. If so, that comes in the [`Head`]. If not, the model answers through a tool.
    fn takes_answer_schema(&self, schema: &Value) -> bool {
        let _ = schema;
        false
    }

    /// The keys that this model is reached with, so that others can keep them out of sight too.
    fn secrets(&self) -> Secrets {
        Secrets::default()
    }

    /// Appends one piece of a request to `out`. The same piece must always give the same bytes.
    /// A request is its head, its items and the tail, joined with nothing between.
    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>);

    /// How it encodes a request in which changes to the tools are appended, if it takes those.
    /// Without one, each change rewrites the head. A model that wraps another should pass it on.
    fn tool_appender(&self) -> Option<&dyn ToolAppender> {
        None
    }

    /// Sends `request` once, passes what streams in to `on_delta`, and gives the reply only if the
    /// model finished it. Dropping the future abandons the request.
    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError>;
}

/// A part of a request that is encoded on its own.
#[derive(Debug, Clone, Copy)]
pub enum Piece<'a> {
    /// All that comes before the conversation.
    Head(Head<'a>),
    /// One entry of the conversation. It may encode to nothing.
    Item {
        /// The entry.
        item: &'a Item,
        /// Whether no earlier item gave any bytes, so that a wire can place its separators.
        first: bool,
    },
    /// All that comes after the conversation.
    Tail,
}

/// The part of a request that comes before the conversation.
#[derive(Debug, Clone, Copy, Default)]
pub struct Head<'a> {
    /// The system prompt. May be empty.
    pub system: &'a str,
    /// The tools on offer.
    pub tools: &'a [ToolSpec],
    /// A value that stays the same for a session, which helps a provider find its cache.
    pub cache_key: Option<&'a str>,
    /// How hard the model should think in this turn, such as `high`.
    pub effort: Option<&'a str>,
    /// What the answer must fit, if the model [takes that](Model::takes_answer_schema).
    pub answer_schema: Option<&'a Value>,
}

/// The exact bytes of one request, in chunks that other requests may share.
#[derive(Debug, Clone, Default)]
pub struct Request {
    chunks: Vec<Bytes>,
}

impl Request {
    /// Encodes a whole conversation at once. A loop does better to keep the pieces.
    pub fn encode(model: &dyn Model, head: Head<'_>, items: &[Item]) -> Self {
        let mut out = Vec::new();
        model.encode(Piece::Head(head), &mut out);
        let start = out.len();
        for item in items {
            model.encode(Piece::Item { item, first: out.len() == start }, &mut out);
        }
        model.encode(Piece::Tail, &mut out);
        [Bytes::from(out)].into_iter().collect()
    }

    /// The chunks, in order. None is empty.
    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    /// A copy of the bytes in one piece.
    pub fn to_vec(&self) -> Vec<u8> {
        self.chunks.concat()
    }
}

impl FromIterator<Bytes> for Request {
    fn from_iter<I: IntoIterator<Item = Bytes>>(chunks: I) -> Self {
        Self { chunks: chunks.into_iter().filter(|chunk| !chunk.is_empty()).collect() }
    }
}

/// A little more of a reply that is still streaming.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta {
    /// Words for the user.
    Text(String),
    /// The model's thinking.
    Reasoning(String),
    /// What the provider has counted so far, which is owed even if the reply is abandoned.
    Usage(Usage),
}
