use std::{fmt, sync::Arc, time::Duration};

use serde_json::{Map, Value};
use turn_core::{
    Capabilities, Delta, Model, ModelError, Piece, Reply, Request, Secrets, async_trait,
};

use super::{
    Provider, ProviderError,
    body::Body,
    codec::{self, Codec, Settings},
    draft::Draft,
    endpoint::Endpoint,
    failure,
    json::List,
    stream,
};

/// A model behind HTTP, made by [`Provider::model`]. Clones are cheap and share connections.
///
/// [`Model::send`] makes one attempt. It needs a Tokio runtime with I/O and time.
#[derive(Clone)]
pub struct HttpModel(Arc<Inner>);

struct Inner {
    name: String,
    codec: &'static dyn Codec,
    settings: Settings,
    chosen: Map<String, Value>,
    endpoint: Endpoint,
    idle_timeout: Duration,
}

impl HttpModel {
    /// One of OpenAI's models, on Responses. It fails as [`Provider::model`] does.
    pub fn openai(model: impl Into<String>, key: impl Into<String>) -> Result<Self, ProviderError> {
        Provider::openai().api_key(key).model(model)
    }

    /// One of Anthropic's models, on Messages. It fails as [`Provider::model`] does.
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
        let settings = Settings::new(provider, codec, &name, endpoint.host())?;
        let (chosen, idle_timeout) = (provider.chosen(), provider.idle_timeout);
        Ok(Self(Arc::new(Inner { name, codec, settings, chosen, endpoint, idle_timeout })))
    }

    async fn attempt(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let Inner { codec, settings, endpoint, idle_timeout, .. } = &*self.0;
        let posted = tokio::time::timeout(*idle_timeout, endpoint.post(request)).await;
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

    fn capabilities(&self) -> Capabilities {
        self.0.settings.capabilities.clone()
    }

    fn settings(&self) -> Map<String, Value> {
        self.0.chosen.clone()
    }

    fn secrets(&self) -> Secrets {
        self.0.endpoint.secrets().clone()
    }

    fn encode(&self, piece: Piece<'_>, out: &mut Vec<u8>) {
        let Inner { codec, settings, .. } = &*self.0;
        match piece {
            Piece::Head(head) => codec.head(settings, head, out),
            Piece::Item { item, first } => codec.item(settings, item, &mut List::new(out, first)),
            Piece::Tail => out.extend(b"]}"),
        }
    }

    async fn send(
        &self,
        request: &Request,
        on_delta: &mut (dyn FnMut(Delta) + Send),
    ) -> Result<Reply, ModelError> {
        let endpoint = &self.0.endpoint;
        // Every error leaves through here, so that none can skip the mask.
        let present = |error| failure::present(error, endpoint.host(), endpoint.secrets());
        self.attempt(request, on_delta).await.map_err(present)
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
