//! A model that is reached over HTTP.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::timeout;
use turn_core::{
    Capabilities, Delta, Head, Item, Model, ModelError, ModelErrorKind, Piece, Reply, Request,
    Secrets, ToolAppender, ToolChanges, ToolSpec, async_trait,
};

use crate::{
    codec::{AppendingCodec, Codec},
    error::ProviderError,
    failure,
    provider::{Description, Provider, ServerFacts},
    reply::ReplyBuilder,
    request::{
        Target,
        json::{self, List},
        legal,
    },
    transport::{Body, Endpoint, LocalServer, stream},
    wire::Wire,
    wires::{
        self,
        ollama::{self, Ollama},
    },
};

/// How long the source of a rotating key may take.
const KEY_TIMEOUT: Duration = Duration::from_secs(30);

/// A model that is reached over HTTP. Create one with [`Provider::model`]. Clones are cheap and
/// share connections.
///
/// [`Model::send`] makes one attempt. It needs a Tokio runtime with I/O and time.
#[derive(Clone)]
pub struct HttpModel(Arc<Inner>);

struct Inner {
    name: String,
    provider: Provider,
    wire: Wire,
    codec: &'static dyn Codec,
    endpoint: Endpoint,
    description: Description,
    /// What the server last said about itself. This is used while it is too busy to answer.
    server: Mutex<LocalServer>,
}

impl Provider {
    /// Returns the provider's model that is called `name`. This sends no request.
    ///
    /// # Errors
    ///
    /// Returns a [`ProviderError`] if `name` is blank, if the URL, the key, a header, the family or
    /// the extra body is not valid, if the wire's feature is off, or if the HTTP client cannot be
    /// set up.
    pub fn model(&self, name: impl Into<String>) -> Result<HttpModel, ProviderError> {
        let name = name.into();
        if name.trim().is_empty() {
            return Err(ProviderError::NoModel);
        }
        let wire = self.wire_for(&name);
        let codec = wires::codec(wire).ok_or(ProviderError::WireDisabled(wire))?;
        let endpoint = self.connect(&name, codec)?;
        let description = self.describe(&name, codec, &endpoint, None)?;
        let server = if self.may_be_self_hosted(&endpoint) {
            LocalServer::Undecided
        } else {
            LocalServer::Other
        };
        let (provider, server) = (self.clone(), Mutex::new(server));
        Ok(HttpModel(Arc::new(Inner {
            name,
            provider,
            wire,
            codec,
            endpoint,
            description,
            server,
        })))
    }
}

impl HttpModel {
    /// Creates one of OpenAI's models, on Responses.
    ///
    /// # Errors
    ///
    /// Returns the errors of [`Provider::model`].
    pub fn openai(model: impl Into<String>, key: impl Into<String>) -> Result<Self, ProviderError> {
        Provider::openai().api_key(key).model(model)
    }

    /// Creates one of Anthropic's models, on Messages.
    ///
    /// # Errors
    ///
    /// Returns the errors of [`Provider::model`].
    pub fn anthropic(
        model: impl Into<String>,
        key: impl Into<String>,
    ) -> Result<Self, ProviderError> {
        Provider::anthropic().api_key(key).model(model)
    }

    /// Returns a copy of this model that fits what a local `server` has said, if it has said anything.
    fn adjusted_to(&self, server: LocalServer, input_tokens: usize) -> Option<Self> {
        let Inner { name, provider, wire, codec, endpoint, description, .. } = &*self.0;
        let (mut provider, mut codec, mut endpoint) = (provider.clone(), *codec, endpoint.clone());
        let Capabilities { context_window, window_is_assumed, .. } = description.capabilities;
        let chosen_window = (!window_is_assumed).then_some(context_window);
        let facts = match server {
            LocalServer::Fixed { window, sees_images } => {
                let window = window.min(chosen_window.unwrap_or(window));
                ServerFacts { window, sees_images, uses_ollama_api: false }
            }
            LocalServer::Ollama { max_window, default_window, sees_images } => {
                let in_extra_body =
                    provider.extra_body.get("options").and_then(|it| it["num_ctx"].as_u64());
                let chosen_window = in_extra_body.map(|tokens| tokens as usize).or(chosen_window);
                let needed = input_tokens.min(max_window).saturating_mul(2).next_power_of_two();
                let window = chosen_window.unwrap_or(default_window.max(needed)).min(max_window);
                provider.extra_body = ollama::extra_body::translate(&provider.extra_body, window);
                (codec, endpoint) = (&Ollama, endpoint.with_path(Ollama.path()));
                ServerFacts { window, sees_images, uses_ollama_api: true }
            }
            LocalServer::Undecided | LocalServer::Other => return None,
        };
        let description = provider.describe(name, codec, &endpoint, Some(facts)).ok()?;
        let (name, wire, server) = (name.clone(), *wire, Mutex::new(LocalServer::Other));
        Some(Self(Arc::new(Inner { name, provider, wire, codec, endpoint, description, server })))
    }

    /// Prepares an error to be shown. Every error passes through here, so that none skips the mask.
    fn present(&self, mut error: ModelError) -> ModelError {
        let Capabilities { context_window, window_is_assumed, .. } =
            self.0.description.capabilities;
        if error.kind == ModelErrorKind::ContextOverflow && !window_is_assumed {
            error.message += &format!(" (the window is {context_window} tokens)");
        }
        failure::present(error, self.0.endpoint.host(), &self.secrets())
    }

    /// Returns the endpoint, with the current value of a rotating key.
    async fn endpoint(&self) -> Result<Cow<'_, Endpoint>, ModelError> {
        let Inner { endpoint, provider, wire, .. } = &*self.0;
        let Some(key) = &provider.rotating_key else { return Ok(Cow::Borrowed(endpoint)) };
        let key = timeout(KEY_TIMEOUT, key.get()).await;
        match key.unwrap_or_else(|_| Err(format!("none came within {KEY_TIMEOUT:?}"))) {
            Ok(key) => {
                Ok(Cow::Owned(endpoint.with_key(provider.key_header(*wire), &key, &self.secrets())))
            }
            Err(reason) => Err(failure::no_key(&reason)),
        }
    }

    /// Returns the endpoint with a newer key than the one that `rejected` has, if there is one.
    async fn endpoint_with_newer_key(&self, rejected: &Endpoint) -> Option<Cow<'_, Endpoint>> {
        self.0.provider.rotating_key.as_ref()?.expire();
        self.endpoint().await.ok().filter(|newer| !newer.has_same_headers(rejected))
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let (target, idle_timeout) = (self.0.target(), self.0.provider.idle_timeout);
        let header = self.0.appending().and_then(|codec| codec.header(request));
        let with_header = header.map(|header| endpoint.with_header_entry(header));
        let endpoint = with_header.as_ref().unwrap_or(endpoint);

        let posted = timeout(idle_timeout, endpoint.post(request)).await;
        let response = posted.map_err(|_| failure::stalled(idle_timeout))??;
        let builder = ReplyBuilder::new(target, endpoint.secrets(), on_delta);
        stream::read(Body::new(response, idle_timeout), self.0.codec.decoder(target), builder).await
    }
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn provider(&self) -> &str {
        self.0.provider.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.0.description.capabilities.clone()
    }

    async fn for_turn(&self, input_tokens: usize) -> Result<Option<Arc<dyn Model>>, ModelError> {
        let Inner { name, server: last_answer, .. } = &*self.0;
        let known = *last_answer.lock();
        if matches!(known, LocalServer::Other) {
            return Ok(None);
        }
        let asking = async { known.probe(&*self.endpoint().await?, name).await };
        let server = asking.await.map_err(|error| self.present(error))?;
        *last_answer.lock() = server;
        Ok(self.adjusted_to(server, input_tokens).map(|model| Arc::new(model) as _))
    }

    fn settings(&self) -> Map<String, Value> {
        self.0.provider.to_recorded(self.0.wire, &self.0.description.chosen)
    }

    fn with_settings(&self, settings: &Map<String, Value>) -> Option<Arc<dyn Model>> {
        let Inner { name, provider, wire, description, .. } = &*self.0;
        let provider = provider.with_recorded(*wire, &description.chosen, settings)?;
        Some(Arc::new(provider.model(name).ok()?))
    }

    fn takes_answer_schema(&self, schema: &Value) -> bool {
        self.0.target().profile.structured_output && self.0.codec.answer_schema(schema).is_some()
    }

    fn secrets(&self) -> Secrets {
        let fixed = self.0.endpoint.secrets();
        match &self.0.provider.rotating_key {
            Some(key) => fixed.and(&key.secrets()),
            None => fixed.clone(),
        }
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        let (codec, target) = (self.0.codec, self.0.target());
        match piece {
            Piece::Head(head) => codec.head(target, head, out),
            Piece::Exchange { items, first } => {
                let messages = legal::messages(items, first, target, codec.rules());
                codec.messages(target, &messages, &mut List::new(out, first));
            }
            Piece::Tail => json::close(out, None),
        }
    }

    fn tool_appender(&self) -> Option<&dyn ToolAppender> {
        self.0.appending().map(|_| &*self.0 as _)
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let endpoint = self.endpoint().await.map_err(|error| self.present(error))?;
        let mut reply = self.attempt(&endpoint, request, on_delta).await;
        if reply.as_ref().is_err_and(|error| error.kind == ModelErrorKind::Unauthorized)
            && let Some(newer) = self.endpoint_with_newer_key(&endpoint).await
        {
            reply = Box::pin(self.attempt(&newer, request, on_delta)).await;
        }
        reply.map_err(|error| self.present(error))
    }
}

impl Inner {
    fn target(&self) -> &Target {
        &self.description.target
    }

    /// Returns the codec for appended tools, if both the wire and the model support them.
    fn appending(&self) -> Option<&dyn AppendingCodec> {
        self.codec.appending().filter(|_| self.target().profile.appends_tools)
    }
}

impl ToolAppender for Inner {
    fn head(&self, head: Head<'_>, out: &mut Vec<u8>) {
        if let Some(codec) = self.appending() {
            codec.head(self.target(), head, out);
        }
    }

    fn exchange(&self, items: &[Item], first: bool, before_changes: bool, out: &mut Vec<u8>) {
        let Some(codec) = self.appending() else { return };
        let messages = legal::messages(items, first, self.target(), codec.rules());
        let mut list = List::new(out, first);
        if before_changes {
            codec.messages_before_changes(self.target(), &messages, list);
        } else {
            self.codec.messages(self.target(), &messages, &mut list);
        }
    }

    fn changes(&self, changes: &ToolChanges<'_>, out: &mut Vec<u8>) {
        if let Some(codec) = self.appending() {
            codec.changes(self.target(), changes, false, out);
        }
    }

    fn tail(&self, changes: &ToolChanges<'_>, callable: Option<&[ToolSpec]>, out: &mut Vec<u8>) {
        let Some(codec) = self.appending() else { return };
        if !changes.is_empty() {
            codec.changes(self.target(), changes, true, out);
        }
        json::close(out, callable.and_then(|tools| codec.tool_choice(self.target(), tools)));
    }
}

impl fmt::Debug for HttpModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpModel")
            .field("origin", &self.0.target().origin.name)
            .field("host", &self.0.endpoint.host())
            .finish_non_exhaustive()
    }
}
