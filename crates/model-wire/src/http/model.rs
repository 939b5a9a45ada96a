use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::timeout;
use turn_core::{
    Capabilities, Delta, Head, Model, ModelError, ModelErrorKind, Piece, Reply, Request, Secrets,
    ToolAppender, ToolChanges, ToolSpec, async_trait,
};

use super::{
    Provider, ProviderError,
    body::Body,
    codec::{self, Appending, Codec, Settings},
    draft::Draft,
    endpoint::Endpoint,
    failure,
    json::{self, List},
    local_server::LocalServer,
    ollama::{self, Ollama},
    stream,
};
use crate::Wire;

const KEY_PATIENCE: Duration = Duration::from_secs(30);

/// A model behind HTTP, made by [`Provider::model`]. Clones are cheap and share connections.
///
/// [`Model::send`] makes one attempt. It needs a Tokio runtime with I/O and time.
#[derive(Clone)]
pub struct HttpModel(Arc<Inner>);

struct Inner {
    name: String,
    provider: Provider,
    codec: &'static dyn Codec,
    settings: Settings,
    endpoint: Endpoint,
    /// What the server last said of itself, which stands while it is too busy to say more.
    server: Mutex<LocalServer>,
}

impl HttpModel {
    /// One of OpenAI's models, on Responses.
    ///
    /// # Errors
    ///
    /// Returns [`ProviderError::NoModel`] if `model` is blank, [`ProviderError::Key`] if `key`
    /// cannot be sent in a header, [`ProviderError::WireDisabled`] if the `responses` feature is
    /// off, and [`ProviderError::Client`] if the HTTP client cannot be set up.
    pub fn openai(model: impl Into<String>, key: impl Into<String>) -> Result<Self, ProviderError> {
        Provider::openai().api_key(key).model(model)
    }

    /// One of Anthropic's models, on Messages.
    ///
    /// # Errors
    ///
    /// Returns [`ProviderError::NoModel`] if `model` is blank, [`ProviderError::Key`] if `key`
    /// cannot be sent in a header, [`ProviderError::WireDisabled`] if the `messages` feature is
    /// off, and [`ProviderError::Client`] if the HTTP client cannot be set up.
    pub fn anthropic(
        model: impl Into<String>,
        key: impl Into<String>,
    ) -> Result<Self, ProviderError> {
        Provider::anthropic().api_key(key).model(model)
    }

    pub(super) fn new(provider: &Provider, name: String) -> Result<Self, ProviderError> {
        if name.trim().is_empty() {
            return Err(ProviderError::NoModel);
        }
        let codec = codec::of(provider.wire).ok_or(ProviderError::WireDisabled(provider.wire))?;
        let endpoint = Endpoint::new(provider, codec.path())?;
        let is_worth_asking = provider.is_self_hosted || endpoint.is_self_hosted();
        let server = if is_worth_asking { LocalServer::Undecided } else { LocalServer::Other };
        Self::with(provider.clone(), name, codec, endpoint, server)
    }

    fn with(
        provider: Provider,
        name: String,
        codec: &'static dyn Codec,
        endpoint: Endpoint,
        server: LocalServer,
    ) -> Result<Self, ProviderError> {
        // What people run themselves has no bill, whatever it is called.
        let mut serving = provider.clone();
        if !provider.is_self_hosted && !endpoint.is_a_local_providers() {
            serving = serving.with_listing(&name, endpoint.host());
        }
        let settings = Settings::new(&serving, codec, &name, endpoint.host())?;
        let server = server.into();
        Ok(Self(Arc::new(Inner { name, provider, codec, settings, endpoint, server })))
    }

    /// This model as `server` serves it. A window that the user has set can only get smaller.
    fn served_by(&self, server: LocalServer, input_tokens: usize) -> Option<Self> {
        let Inner { name, provider, codec, endpoint, .. } = &*self.0;
        let (mut provider, set) = (provider.clone(), &provider.capabilities);
        let chosen = (!set.window_is_assumed).then_some(set.context_window);
        let (codec, endpoint) = match server {
            LocalServer::Fixed { window, sees_images } => {
                provider.learn(chosen.unwrap_or(window).min(window), sees_images);
                (*codec, endpoint.clone())
            }
            LocalServer::Ollama { largest, usual, sees_images } => {
                let in_body =
                    provider.extra_body.get("options").and_then(|it| it["num_ctx"].as_u64());
                let needed = input_tokens.min(largest).saturating_mul(2).next_power_of_two();
                let window = in_body.map(|it| it as usize).or(chosen).unwrap_or(usual.max(needed));
                provider.learn(window.min(largest), sees_images);
                provider.extra_body = ollama::translated(&provider.extra_body, window.min(largest));
                (&Ollama as &dyn Codec, endpoint.at(Ollama.path()))
            }
            LocalServer::Undecided | LocalServer::Other => return None,
        };
        provider.is_self_hosted = true;
        Self::with(provider, name.clone(), codec, endpoint, LocalServer::Other).ok()
    }

    fn appending(&self) -> Option<&dyn Appending> {
        self.0.codec.appending().filter(|_| self.0.settings.appends_tools)
    }

    /// Every error leaves through here, so that none can skip the mask.
    fn present(&self, mut error: ModelError) -> ModelError {
        let Capabilities { context_window, window_is_assumed, .. } = self.0.settings.capabilities;
        if error.kind == ModelErrorKind::ContextOverflow && !window_is_assumed {
            error.message += &format!(" (the window is {context_window} tokens)");
        }
        failure::present(error, self.0.endpoint.host(), &self.secrets())
    }

    /// The endpoint, with the key as it is now if that rotates.
    async fn endpoint(&self) -> Result<Cow<'_, Endpoint>, ModelError> {
        let Inner { endpoint, provider, .. } = &*self.0;
        let Some(key) = &provider.rotating_key else { return Ok(Cow::Borrowed(endpoint)) };
        let key = timeout(KEY_PATIENCE, key.get()).await;
        let key = key.unwrap_or_else(|_| Err(format!("none came within {KEY_PATIENCE:?}")));
        key.map(|key| Cow::Owned(endpoint.with_key(provider.wire, &key, &self.secrets()))).map_err(
            |why| {
                let message = format!("was not asked, as its key could not be had: {why}");
                let mut error = ModelError::new(ModelErrorKind::Unreachable, message);
                error.is_lasting = true;
                error
            },
        )
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let Inner { codec, settings, provider: Provider { idle_timeout, .. }, .. } = &*self.0;
        let with_header =
            self.appending().and_then(|it| it.header(request)).map(|it| endpoint.adding(it));
        let endpoint = with_header.as_ref().unwrap_or(endpoint);
        let posted = timeout(*idle_timeout, endpoint.post(request)).await;
        let response = posted.map_err(|_| failure::stalled(*idle_timeout))??;
        let body = Body::new(response, *idle_timeout);
        let draft = Draft::new(&settings.origin, endpoint.secrets(), on_delta);
        stream::read(body, codec.decoder(settings), draft).await
    }
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn provider(&self) -> &str {
        let usual = if self.0.provider.wire == Wire::Messages { "anthropic" } else { "openai" };
        self.0.provider.name.as_deref().unwrap_or(usual)
    }

    fn capabilities(&self) -> Capabilities {
        self.0.settings.capabilities.clone()
    }

    async fn for_turn(&self, input_tokens: usize) -> Result<Option<Arc<dyn Model>>, ModelError> {
        let Inner { name, server: known, .. } = &*self.0;
        if matches!(*known.lock(), LocalServer::Other) {
            return Ok(None);
        }
        let asking = async { LocalServer::ask(&*self.endpoint().await?, name).await };
        let server = match asking.await.map_err(|error| self.present(error))? {
            LocalServer::Undecided => *known.lock(),
            server => server,
        };
        *known.lock() = server;
        Ok(self.served_by(server, input_tokens).map(|model| Arc::new(model) as _))
    }

    fn settings(&self) -> Map<String, Value> {
        self.0.provider.chosen()
    }

    fn with_settings(&self, settings: &Map<String, Value>) -> Option<Arc<dyn Model>> {
        Some(Arc::new(self.0.provider.having(settings)?.model(&self.0.name).ok()?))
    }

    fn takes_answer_schema(&self, schema: &Value) -> bool {
        self.0.settings.structures_output && self.0.codec.answer_schema(schema).is_some()
    }

    fn secrets(&self) -> Secrets {
        let rotating = self.0.provider.rotating_key.iter().map(|key| key.secrets());
        rotating.fold(self.0.endpoint.secrets().clone(), |all, more| all.and(&more))
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        let Inner { codec, settings, .. } = &*self.0;
        match piece {
            Piece::Head(head) => codec.head(settings, head, out),
            Piece::Item { item, first } => codec.item(settings, item, &mut List::new(out, first)),
            Piece::Tail => json::close(out, None),
        }
    }

    fn tool_appender(&self) -> Option<&dyn ToolAppender> {
        self.appending().map(|_| &*self.0 as _)
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let endpoint = self.endpoint().await.map_err(|error| self.present(error))?;
        let mut reply = self.attempt(&endpoint, request, on_delta).await;
        if reply.as_ref().is_err_and(|error| error.kind == ModelErrorKind::Unauthorized)
            && let Ok(newer) = self.endpoint().await
            && !newer.has_the_headers_of(&endpoint)
        {
            reply = Box::pin(self.attempt(&newer, request, on_delta)).await;
        }
        reply.map_err(|error| self.present(error))
    }
}

impl ToolAppender for Inner {
    fn head(&self, head: Head<'_>, out: &mut Vec<u8>) {
        self.codec.appending().iter().for_each(|it| it.head(&self.settings, head, out));
    }

    fn changes(&self, changes: &ToolChanges<'_>, out: &mut Vec<u8>) {
        let mut list = List::new(out, false);
        self.codec
            .appending()
            .iter()
            .for_each(|it| it.changes(&self.settings, changes, false, &mut list));
    }

    fn tail(&self, changes: &ToolChanges<'_>, callable: Option<&[ToolSpec]>, out: &mut Vec<u8>) {
        let Some(codec) = self.codec.appending() else { return };
        if !changes.is_empty() {
            codec.changes(&self.settings, changes, true, &mut List::new(out, false));
        }
        json::close(out, callable.and_then(|tools| codec.choice(&self.settings, tools)));
    }
}

impl fmt::Debug for HttpModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpModel")
            .field("origin", &self.0.settings.origin)
            .field("host", &self.0.endpoint.host())
            .finish_non_exhaustive()
    }
}
