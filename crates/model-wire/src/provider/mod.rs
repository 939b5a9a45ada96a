//! A provider's settings, and everything that is derived from them for one model.

mod builtin;
mod cloud;
mod connect;
mod describe;
mod overrides;
mod recorded;

use std::{fmt, time::Duration};

use serde_json::{Map, Value};
use turn_core::{Price, RotatingKey};
use url::Url;

pub(crate) use self::describe::{Description, ServerFacts};
pub use self::overrides::ToolChangeMode;
use self::{
    builtin::{Builtin, Location},
    cloud::Cloud,
};
use crate::{
    error::ProviderError,
    profile::{ModelName, ModelProfiles},
    transport,
    wire::Wire,
};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A service that serves models, and the settings for reaching it.
///
/// The settings are checked when you call [`Provider::model`]. `Debug` shows no key, and no value of
/// a header, a query parameter or the extra body.
#[derive(Clone)]
#[must_use]
pub struct Provider {
    name: Option<String>,
    wire: Wire,
    /// Whether a cloud chooses each model's wire, because the user has not set one.
    wire_follows_model: bool,
    base_url: String,
    cloud: Option<Cloud>,
    /// Whether this is known to be a server that the user runs, whatever its address.
    is_self_hosted: bool,

    env_key: Option<&'static str>,
    api_key: Option<String>,
    pub(crate) rotating_key: Option<RotatingKey>,
    headers: Vec<Header>,
    query: Vec<(String, String)>,
    pub(crate) idle_timeout: Duration,

    pub(crate) extra_body: Map<String, Value>,
    effort: Option<String>,
    searches_the_web: bool,
    family: Option<String>,
    /// The user's rows, which are applied after the built-in ones.
    overrides: ModelProfiles,
    price: Option<Price>,
}

#[derive(Clone)]
struct Header {
    name: String,
    value: String,
    is_secret: bool,
}

/// Creating a provider.
impl Provider {
    /// The names that [`Provider::builtin`] accepts.
    pub const BUILTIN: &[&str] = &builtin::NAMES;

    /// Creates a provider that speaks `wire` under `base_url`, such as `http://127.0.0.1:8080/v1`.
    pub fn new(wire: Wire, base_url: impl Into<String>) -> Self {
        Self {
            name: None,
            wire,
            wire_follows_model: false,
            base_url: base_url.into(),
            cloud: None,
            is_self_hosted: false,
            env_key: None,
            api_key: None,
            rotating_key: None,
            headers: Vec::new(),
            query: Vec::new(),
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            extra_body: Map::new(),
            effort: None,
            searches_the_web: false,
            family: None,
            overrides: ModelProfiles::default(),
            price: None,
        }
    }

    /// Returns one of [`Provider::BUILTIN`] at its usual address, without a key.
    ///
    /// A cloud has no usual address. Set its [base URL](Self::with_base_url), or use
    /// [`azure`](Self::azure), [`bedrock`](Self::bedrock) or [`vertex`](Self::vertex).
    pub fn builtin(name: &str) -> Option<Self> {
        builtin::ALL.iter().find(|builtin| builtin.name == name).map(Self::from_builtin)
    }

    /// Creates a provider for the Azure resource at `endpoint`, such as
    /// `https://RESOURCE.openai.azure.com`. A model's name is the name of its deployment.
    pub fn azure(endpoint: impl Into<String>) -> Self {
        Self::from_builtin(&builtin::AZURE).with_base_url(endpoint)
    }

    /// Creates a provider for Amazon Bedrock in `region`. It needs a Bedrock API key, because
    /// requests are not signed with AWS credentials.
    ///
    /// # Errors
    ///
    /// Returns [`ProviderError::CloudName`] if `region` cannot be the name of a region.
    pub fn bedrock(region: &str) -> Result<Self, ProviderError> {
        Ok(Self::from_builtin(&builtin::BEDROCK).with_base_url(cloud::bedrock_address(region)?))
    }

    /// Creates a provider for Google's Vertex AI. `location` is `global`, or a region. Its access
    /// tokens expire, so give it a [rotating key](Self::rotating_key).
    ///
    /// # Errors
    ///
    /// Returns [`ProviderError::CloudName`] if `project` or `location` cannot be such a name.
    pub fn vertex(project: &str, location: &str) -> Result<Self, ProviderError> {
        let address = cloud::vertex_address(project, location)?;
        Ok(Self::from_builtin(&builtin::VERTEX).with_base_url(address))
    }

    pub(crate) fn openai() -> Self {
        Self::from_builtin(&builtin::OPENAI)
    }

    pub(crate) fn anthropic() -> Self {
        Self::from_builtin(&builtin::ANTHROPIC)
    }

    fn from_builtin(&Builtin { name, wire, location, env_key }: &Builtin) -> Self {
        let provider = Self { env_key, ..Self::new(wire, "") }.named(name);
        match location {
            Location::Hosted(base_url) => provider.with_base_url(base_url),
            Location::Cloud(cloud) => {
                Self { cloud: Some(cloud), wire_follows_model: true, ..provider }
            }
            Location::Local(port) => Self { is_self_hosted: true, ..provider }
                .with_base_url(format!("http://127.0.0.1:{port}/v1")),
        }
    }
}

/// The address and the key.
impl Provider {
    /// Returns the wire. A cloud may choose another for a model, unless you have
    /// [set one](Self::with_wire).
    pub fn wire(&self) -> Wire {
        self.wire
    }

    /// Returns the base URL as it was given. It is empty for a cloud that has no address yet.
    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// Returns the environment variable that usually holds the key. This crate never reads it.
    pub fn env_key(&self) -> Option<&str> {
        self.env_key
    }

    /// Sets the wire.
    pub fn with_wire(self, wire: Wire) -> Self {
        Self { wire, wire_follows_model: false, ..self }
    }

    /// Sets the base URL. On Messages, `/v1` is added unless the URL ends in a version or in
    /// `/messages`.
    pub fn with_base_url(self, base_url: impl Into<String>) -> Self {
        Self { base_url: base_url.into(), ..self }
    }

    /// Sets the key. White space around it is removed, and an empty key is not sent.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), rotating_key: None, ..self }
    }

    /// Sets a key that is fetched for each attempt. After a 401, the request is sent once more if
    /// there is a newer key.
    pub fn rotating_key(self, key: RotatingKey) -> Self {
        Self { api_key: None, rotating_key: Some(key), ..self }
    }

    /// Sets the name that [`Model::provider`](turn_core::Model::provider) returns, and that a
    /// profile's `provider` can select. The default is `anthropic` on Messages, and otherwise
    /// `openai`.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets a header on every request, and replaces any other header of that name.
    ///
    /// The value is masked like a key if the name suggests one, as `Authorization` does.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push(Header { name: name.into(), value: value.into(), is_secret: false });
        self
    }

    /// Sets a header whose value is masked like a key, whatever its name.
    pub fn secret_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push(Header { name: name.into(), value: value.into(), is_secret: true });
        self
    }

    /// Adds a query parameter. Its value is masked like a key if the name suggests one.
    pub fn query_param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Sets how long the provider may be silent before an attempt fails. The default is 300 s.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Returns the name for traces and journals.
    pub(crate) fn name(&self) -> &str {
        let default = if self.wire == Wire::Messages { "anthropic" } else { "openai" };
        self.name.as_deref().unwrap_or(default)
    }

    /// Returns the wire on which `model` is served.
    pub(crate) fn wire_for(&self, model: &str) -> Wire {
        match self.cloud.filter(|_| self.wire_follows_model) {
            // Azure's portal shows such a URL for a deployment.
            Some(_) if self.base_url.contains("/chat/completions") => Wire::Chat,
            Some(cloud) => cloud.wire_for(&self.known_name(model)),
            None => self.wire,
        }
    }

    /// Returns the name under which the profiles and the prices know `model`.
    fn known_name(&self, model: &str) -> ModelName {
        ModelName::new(self.family.as_deref().unwrap_or(model))
    }

    /// Returns whether the model's name is part of the URL, instead of the body.
    fn has_model_in_url(&self, wire: Wire) -> bool {
        self.cloud == Some(Cloud::Vertex) && wire == Wire::Messages
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = Url::parse(&self.base_url).ok().filter(Url::has_host);
        f.debug_struct("Provider")
            .field("wire", &self.wire)
            .field("host", &url.as_ref().map(transport::host))
            .field("has_key", &(self.api_key.is_some() || self.rotating_key.is_some()))
            .finish_non_exhaustive()
    }
}
