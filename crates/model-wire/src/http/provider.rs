use std::{fmt, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};
use turn_core::{Capabilities, RotatingKey};
use url::Url;

use super::{HttpModel, ProviderError, endpoint, listed::Listed};
use crate::Wire;

pub(super) const LOCAL_PORTS: [(&str, u16); 3] =
    [("ollama", 11434), ("lmstudio", 1234), ("llama-cpp", 8080)];

/// Where models are served and how to reach them. Nothing is checked until [`Provider::model`].
///
/// `Debug` shows no key, and no value of a header, a query parameter or the extra body.
#[derive(Clone)]
#[must_use]
pub struct Provider {
    pub(super) name: Option<String>,
    pub(super) wire: Wire,
    pub(super) base_url: String,
    env_key: Option<&'static str>,
    pub(super) api_key: Option<String>,
    pub(super) rotating_key: Option<RotatingKey>,
    pub(super) headers: Vec<Header>,
    pub(super) query: Vec<(String, String)>,
    pub(super) extra_body: Map<String, Value>,
    pub(super) idle_timeout: Duration,
    pub(super) capabilities: Capabilities,
    /// There is none if the model's name decides.
    pub(super) tool_changes: Option<ToolChangeMode>,
    /// The same goes for this.
    pub(super) structured_output: Option<bool>,
    pub(super) effort: Option<String>,
    /// Whether it is known to be a server that people run themselves, whatever its address.
    pub(super) is_self_hosted: bool,
}

impl Provider {
    /// The names that [`Provider::builtin`] knows.
    pub const BUILTIN: &[&str] = &["openai", "anthropic", "ollama", "lmstudio", "llama-cpp"];

    /// A provider that speaks `wire` under `base_url`, such as `http://127.0.0.1:8080/v1`.
    pub fn new(wire: Wire, base_url: impl Into<String>) -> Self {
        Self {
            name: None,
            wire,
            base_url: base_url.into(),
            env_key: None,
            api_key: None,
            rotating_key: None,
            headers: Vec::new(),
            query: Vec::new(),
            extra_body: Map::new(),
            idle_timeout: Duration::from_secs(300),
            capabilities: capabilities_of(wire),
            tool_changes: None,
            structured_output: None,
            effort: None,
            is_self_hosted: false,
        }
    }

    /// One of [`Provider::BUILTIN`] at its usual address, without a key.
    pub fn builtin(name: &str) -> Option<Self> {
        Some(match name {
            "openai" => Self::openai(),
            "anthropic" => Self::anthropic(),
            _ => {
                let (_, port) = LOCAL_PORTS.iter().find(|(local, _)| *local == name)?;
                let base_url = format!("http://127.0.0.1:{port}/v1");
                Self { is_self_hosted: true, ..Self::new(Wire::Chat, base_url) }.named(name)
            }
        })
    }

    pub(super) fn openai() -> Self {
        let env_key = Some("OPENAI_API_KEY");
        Self { env_key, ..Self::new(Wire::Responses, "https://api.openai.com/v1") }
    }

    pub(super) fn anthropic() -> Self {
        let env_key = Some("ANTHROPIC_API_KEY");
        Self { env_key, ..Self::new(Wire::Messages, "https://api.anthropic.com/v1") }
    }

    /// The wire.
    pub fn wire(&self) -> Wire {
        self.wire
    }

    /// The base URL, as it was given.
    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// The environment variable that usually holds the key. This crate never reads it.
    pub fn env_key(&self) -> Option<&str> {
        self.env_key
    }

    /// Changes the wire. Capabilities that are still at the old wire's default follow it.
    pub fn with_wire(mut self, wire: Wire) -> Self {
        let (old, new) = (capabilities_of(self.wire), capabilities_of(wire));
        if self.capabilities.max_tools == old.max_tools {
            self.capabilities.max_tools = new.max_tools;
        }
        if self.capabilities.binds_reasoning == old.binds_reasoning {
            self.capabilities.binds_reasoning = new.binds_reasoning;
        }
        if self.capabilities.prefers_patches == old.prefers_patches {
            self.capabilities.prefers_patches = new.prefers_patches;
        }
        if self.capabilities.may_end_silently == old.may_end_silently {
            self.capabilities.may_end_silently = new.may_end_silently;
        }
        Self { wire, ..self }
    }

    /// Changes the base URL.
    pub fn with_base_url(self, base_url: impl Into<String>) -> Self {
        Self { base_url: base_url.into(), ..self }
    }

    /// Sets the key. White space around it is dropped, and an empty key is not sent.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), rotating_key: None, ..self }
    }

    /// Sets a key that is asked for at each attempt. After a 401, the request is sent once more if
    /// there is a newer one.
    pub fn rotating_key(self, key: RotatingKey) -> Self {
        Self { api_key: None, rotating_key: Some(key), ..self }
    }

    /// Sets what [`Model::provider`](turn_core::Model::provider) gives. The default is `anthropic` on
    /// Messages, and else `openai`.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets how hard its models think, unless a turn says otherwise: `low`, `medium`, `high`, or what
    /// else they take.
    pub fn effort(self, effort: impl Into<String>) -> Self {
        Self { effort: Some(effort.into()), ..self }
    }

    /// Says whether it can hold an answer to a schema. By default that goes by the model's name, and
    /// the others give a typed answer through a tool.
    pub fn structured_output(self, has_it: bool) -> Self {
        Self { structured_output: Some(has_it), ..self }
    }

    /// Sets a header on every request, in place of any other of that name.
    ///
    /// The value is masked like a key if the name says that it is one, as `Authorization` does.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push(Header { name: name.into(), value: value.into(), secret: false });
        self
    }

    /// Sets a header whose value is masked like a key, whatever its name.
    pub fn secret_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push(Header { name: name.into(), value: value.into(), secret: true });
        self
    }

    /// Adds a query parameter. Its value is masked like a key if the name says that it is one.
    pub fn query_param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Adds keys to every request's body. Each replaces ours of that name, and `null` removes it.
    ///
    /// The conversation, the system prompt, `tools` and `stream` cannot be set.
    pub fn extra_body(mut self, extra_body: Map<String, Value>) -> Self {
        self.extra_body.extend(extra_body);
        self
    }

    /// Sets how long the provider may be silent before an attempt fails. The default is 300 s.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// Sets how a change to the tools reaches the model. By default it is appended for the models
    /// that are known to take that. Chat has no way to append one.
    pub fn tool_changes(self, mode: ToolChangeMode) -> Self {
        Self { tool_changes: Some(mode), ..self }
    }

    /// Changes the capabilities. By default Responses prefers patches, Chat takes 128 tools and
    /// Messages binds reasoning and may end silently. A window or a price that is not set here comes
    /// from the model's name.
    pub fn capabilities(mut self, change: impl FnOnce(&mut Capabilities)) -> Self {
        // The assumed window is a round number that people set too, so it is told apart by a token.
        let it = &mut self.capabilities;
        let (before, unset) =
            (it.context_window, it.context_window + usize::from(it.window_is_assumed));
        it.context_window = unset;
        change(it);
        if it.context_window == unset {
            it.context_window = before;
        } else {
            it.window_is_assumed = false;
        }
        self
    }

    /// The provider's model called `name`. Nothing is sent.
    ///
    /// # Errors
    ///
    /// Returns a [`ProviderError`] if `name` is blank, if the URL, the key, a header or the extra
    /// body is not valid, if the wire's feature is off, or if the HTTP client cannot be set up.
    pub fn model(&self, name: impl Into<String>) -> Result<HttpModel, ProviderError> {
        HttpModel::new(self, name.into())
    }

    /// The same, with what is listed for `model` wherever nothing was set.
    pub(super) fn with_listing(mut self, model: &str, host: &str) -> Self {
        let body = Value::from(self.extra_body.clone());
        let Listed { window, price } =
            Listed::of(model, host, body["cache_control"]["ttl"] == "1h");
        let is_usual =
            |it: &Value, usual: &[&str]| it.as_str().is_none_or(|it| usual.contains(&it));
        let is_as_listed = is_usual(&body["service_tier"], &["auto", "default", "standard_only"])
            && is_usual(&body["speed"], &["standard"])
            && is_usual(&body["prompt_cache_options"]["ttl"], &["30m"]);
        let it = &mut self.capabilities;
        it.context_window = window.filter(|_| it.window_is_assumed).unwrap_or(it.context_window);
        it.price = it.price.take().or(price.filter(|_| is_as_listed));
        self
    }

    /// Takes what the server has said of its model.
    pub(super) fn learn(&mut self, window: usize, sees_images: Option<bool>) {
        let it = &mut self.capabilities;
        (it.context_window, it.window_is_assumed) = (window, false);
        (it.images, it.pdfs) = (it.images && sees_images.unwrap_or(true), false);
        // vLLM refuses a request whose prompt and limit together pass the window.
        if it.max_output_tokens == Capabilities::default().max_output_tokens {
            it.max_output_tokens = it.max_output_tokens.min(window / 4);
        }
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = Url::parse(&self.base_url).ok().filter(Url::has_host);
        f.debug_struct("Provider")
            .field("wire", &self.wire)
            .field("host", &url.as_ref().map(endpoint::host))
            .field("has_key", &(self.api_key.is_some() || self.rotating_key.is_some()))
            .finish_non_exhaustive()
    }
}

/// How a change to the tools reaches a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolChangeMode {
    /// It joins the conversation, and the provider's cache stays valid.
    Append,
    /// The list at the start of the request changes, so all that follows is paid for again.
    Rewrite,
}

#[derive(Clone)]
pub(super) struct Header {
    pub(super) name: String,
    pub(super) value: String,
    pub(super) secret: bool,
}

pub(super) fn capabilities_of(wire: Wire) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.max_tools = (wire == Wire::Chat).then_some(128);
    capabilities.prefers_patches = wire == Wire::Responses;
    capabilities.binds_reasoning = wire == Wire::Messages;
    capabilities.may_end_silently = wire == Wire::Messages;
    capabilities.window_is_assumed = true;
    capabilities
}
