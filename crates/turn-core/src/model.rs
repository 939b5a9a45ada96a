//! The trait that a language model implements, and the requests that are sent to it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::{
    Capabilities, Item, ModelError, Reply, Secrets, ToolAppender, ToolCall, ToolSpec, Usage,
};

/// A language model, together with the wire protocol that is used to reach it.
///
/// Encoding is separate from sending. This way each piece of a request is encoded only once, and a
/// retry or a replay uses exactly the same bytes.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// Returns the model's name.
    fn name(&self) -> &str;

    /// Returns the name of the provider, such as `openai`. The name appears in traces, and a Turn
    /// can be continued only with the provider that it began with.
    fn provider(&self) -> &str {
        ""
    }

    /// Returns what the model and its provider support.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Queries the server before a Turn, and returns a model that is adjusted to the answer, for
    /// example with the real context window. Returns `None` if this model can be used unchanged.
    ///
    /// `input_tokens` is the size of the user's own input, which compaction never shortens. If the
    /// server lets a client choose the window, choose one that is large enough for that input.
    ///
    /// A model that wraps another should also wrap the model that this method returns.
    ///
    /// # Errors
    ///
    /// Fails if the server could not be queried.
    async fn for_turn(&self, input_tokens: usize) -> Result<Option<Arc<dyn Model>>, ModelError> {
        let _ = input_tokens;
        Ok(None)
    }

    /// Returns the settings that the embedder chose and that affect requests, such as a
    /// temperature.
    ///
    /// A journal stores these settings and recorded tests compare them, so leave out API keys and
    /// the implementation's own defaults.
    fn settings(&self) -> Map<String, Value> {
        Map::new()
    }

    /// Returns a copy of this model that uses `settings`.
    ///
    /// This is called to continue a Turn that began with other [`settings`](Self::settings) than
    /// the model has now. If it returns `None`, that Turn cannot be continued with this model.
    fn with_settings(&self, settings: &Map<String, Value>) -> Option<Arc<dyn Model>> {
        let _ = settings;
        None
    }

    /// Returns whether the provider can make the model's answers conform to `schema`, which
    /// describes an object and contains no references.
    ///
    /// If it can, the schema is passed in the [`Head`]. Otherwise the model answers by calling a
    /// tool.
    fn takes_answer_schema(&self, schema: &Value) -> bool {
        let _ = schema;
        false
    }

    /// Returns whether the model's replies are scripted for a test.
    ///
    /// Requests to such a model leave out the random marker that protects world blocks from
    /// forgery, so that snapshots of them are stable. A real model must return `false`.
    fn is_scripted(&self) -> bool {
        false
    }

    /// Returns the API keys that this model uses, so that other components can mask them too.
    fn secrets(&self) -> Secrets {
        Secrets::default()
    }

    /// Encodes one piece of a request and appends it to `out`.
    ///
    /// The same piece must always produce the same bytes. A request consists of its head, its
    /// exchanges and its tail, concatenated without separators.
    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>);

    /// Returns an encoder that appends tool changes to the conversation, if the provider supports
    /// that.
    ///
    /// Without one, every change to the tools rewrites the request's head. A model that wraps
    /// another should return the inner model's appender.
    fn tool_appender(&self) -> Option<&dyn ToolAppender> {
        None
    }

    /// Sends `request` once and returns the finished reply. Each fragment is passed to `on_delta`
    /// as it streams in. Dropping the future abandons the request.
    ///
    /// # Errors
    ///
    /// Fails if the request cannot be delivered, the provider rejects it, or the model does not
    /// finish its reply. The error's [`kind`](ModelError::kind) says what happened.
    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError>;
}

/// A part of a request that is encoded on its own.
#[derive(Debug, Clone, Copy)]
pub enum Piece<'a> {
    /// Everything that comes before the conversation.
    Head(Head<'a>),
    /// A reply and everything that follows it, up to the next reply. The first exchange holds what
    /// comes before the first reply.
    ///
    /// These items are encoded together because providers have rules about how they combine. For
    /// example, some reject two user messages in a row. The encoding may be empty.
    Exchange {
        /// The items in order. Only the first can [start an exchange](Item::starts_exchange), so
        /// any other reply among them is blank.
        items: &'a [Item],
        /// Whether no earlier exchange has produced any bytes. An encoder uses this to decide
        /// whether it needs a separator.
        first: bool,
    },
    /// Everything that comes after the conversation.
    Tail,
}

/// The part of a request that comes before the conversation.
#[derive(Debug, Clone, Copy, Default)]
pub struct Head<'a> {
    /// The system prompt, which may be empty.
    pub system: &'a str,
    /// The tools that the model may call.
    pub tools: &'a [ToolSpec],
    /// A value that stays the same for a session, which helps a provider find its cache.
    pub cache_key: Option<&'a str>,
    /// The reasoning effort for this turn, such as `high`.
    pub effort: Option<&'a str>,
    /// The JSON Schema that the answer must match, if the model
    /// [supports one](Model::takes_answer_schema).
    pub answer_schema: Option<&'a Value>,
}

/// The exact bytes of one request, in chunks that other requests may share.
#[derive(Debug, Clone, Default)]
pub struct Request {
    chunks: Vec<Bytes>,
}

impl Request {
    /// Encodes a whole conversation at once. An agent loop should keep the encoded pieces instead,
    /// so that it does not encode the history again for every request.
    pub fn encode(model: &dyn Model, head: Head<'_>, items: &[Item]) -> Self {
        let mut out = Vec::new();
        model.encode(Piece::Head(head), &mut out);
        let head_len = out.len();
        for items in items.chunk_by(|_, next| !next.starts_exchange()) {
            let first = out.len() == head_len;
            model.encode(Piece::Exchange { items, first }, &mut out);
        }
        model.encode(Piece::Tail, &mut out);
        [Bytes::from(out)].into_iter().collect()
    }

    /// Returns the chunks in order. No chunk is empty.
    pub fn chunks(&self) -> &[Bytes] {
        &self.chunks
    }

    /// Returns the request's size in bytes.
    pub fn size(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum()
    }

    /// Copies the request into one contiguous buffer.
    pub fn to_vec(&self) -> Vec<u8> {
        self.chunks.concat()
    }
}

impl FromIterator<Bytes> for Request {
    fn from_iter<I: IntoIterator<Item = Bytes>>(chunks: I) -> Self {
        Self { chunks: chunks.into_iter().filter(|chunk| !chunk.is_empty()).collect() }
    }
}

/// A fragment of a reply that is still streaming.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta {
    /// Text for the user.
    Text(String),
    /// The model's reasoning.
    Reasoning(String),
    /// The next piece of a call's arguments. The pieces of one call join to a JSON text.
    CallArguments {
        /// The call's position among the reply's calls, counted from 0.
        index: usize,
        /// The provider's id for the call, which may be empty.
        id: String,
        /// The tool's name.
        name: String,
        /// The piece.
        text: String,
    },
    /// The provider is running one of its own tools.
    ProviderCall(ToolCall),
    /// The tokens that the provider has counted so far. They are charged even if the reply is
    /// abandoned.
    Usage(Usage),
}
