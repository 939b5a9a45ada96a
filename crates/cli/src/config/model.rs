//! From the config to a model.

use std::time::Duration;

use turnstep::{Capabilities, HttpModel, Provider, Retries, Secrets, Wire, exec::EditTool};

use super::{Loaded, ProviderConfig};
use crate::error::{Error, Result};

impl Loaded {
    pub(crate) fn model(&self) -> Result<HttpModel> {
        let Some(name) = self.config.model.as_deref().filter(|name| !name.trim().is_empty()) else {
            return Err(Error::usage("no model is configured").hint(format!(
                "name one, or set `model` in {}:\n  \
                 OPENAI_API_KEY=… turnstep run --model gpt-5 \"Say hello\"\n  \
                 turnstep run --provider ollama --model qwen3 \"Say hello\"\n\
                 `turnstep demo` needs no model",
                self.dirs.config().display()
            )));
        };
        self.model_named(name)
    }

    pub(crate) fn model_named(&self, name: &str) -> Result<HttpModel> {
        let (id, entry) = self.provider_entry();
        let mut provider = self.provider()?;
        // At another address a built-in provider may need no key.
        let is_needed = |holder: &&str| entry.base_url.is_none() || variable(holder).is_some();
        let usual = provider.env_key().filter(is_needed).map(str::to_owned);
        if let Some(holder) = entry.env_key.or(usual) {
            provider =
                provider.api_key(self.secret_in(&holder, &["model_providers", id, "env_key"])?);
        }
        provider.model(name).map_err(|error| self.error_at(&["model_providers", id], error))
    }

    /// A model that has no key, and is never called.
    pub(crate) fn stand_in(&self) -> Result<HttpModel> {
        let model =
            self.provider()?.model(self.config.model.as_deref().unwrap_or("(not configured)"));
        model.map_err(|error| self.error_at(&["model_providers", self.provider_entry().0], error))
    }

    pub(crate) fn retries(&self) -> Retries {
        let (entry, mut retries) = (self.provider_entry().1, Retries::default());
        retries.requests = entry.request_max_retries.unwrap_or(retries.requests);
        retries.streams = entry.stream_max_retries.unwrap_or(retries.streams);
        retries
    }

    /// The environment variables that hold a key or a token of any provider or server.
    pub(crate) fn secret_variables(&self) -> Vec<String> {
        let usual = Provider::BUILTIN
            .iter()
            .filter_map(|it| Some(Provider::builtin(it)?.env_key()?.to_owned()));
        let providers = self.config.model_providers.values();
        let providers =
            providers.flat_map(|it| it.env_key.iter().chain(it.env_http_headers.values()));
        let servers = self.config.mcp_servers.values();
        let servers = servers
            .flat_map(|it| it.bearer_token_env_var.iter().chain(it.env_http_headers.values()));
        usual.chain(providers.chain(servers).cloned()).collect()
    }

    pub(crate) fn secrets(&self) -> Secrets {
        self.secret_variables().iter().filter_map(|name| variable(name)).collect()
    }

    /// The value of the variable `holder`, which the key at `path` names.
    pub(super) fn secret_in(&self, holder: &str, path: &[&str]) -> Result<String> {
        let is_a_name =
            holder.len() < 64 && !holder.contains(|c: char| c.is_lowercase() || c == '-');
        variable(holder).ok_or_else(|| match is_a_name {
            true => Error::usage(format!("the environment variable {holder} is not set"))
                .hint(format!("export the secret in it, or name another in `{}`", path.join("."))),
            // It may be the secret itself, so it is not shown.
            false => self
                .error_at(path, "no environment variable of that name is set")
                .hint("give the variable's name there, not its value"),
        })
    }

    fn provider_entry(&self) -> (&str, ProviderConfig) {
        let id = self.config.model_provider.as_deref().unwrap_or("openai");
        (id, self.config.model_providers.get(id).cloned().unwrap_or_default())
    }

    fn provider(&self) -> Result<Provider> {
        let (id, entry) = self.provider_entry();
        let mut provider = match (Provider::builtin(id), entry.base_url) {
            (Some(builtin), None) => builtin,
            (Some(builtin), Some(url)) => builtin.with_base_url(url),
            (None, Some(url)) => Provider::new(Wire::Responses, url),
            (None, None) if self.config.model_providers.contains_key(id) => {
                let error = self.error_at(&["model_providers", id], "it needs a `base_url`");
                return Err(error.hint("add one, such as \"http://127.0.0.1:8080/v1\""));
            }
            (None, None) => {
                let own = self.config.model_providers.keys().map(String::as_str);
                let known: Vec<_> = Provider::BUILTIN.iter().copied().chain(own).collect();
                let error =
                    self.error_at(&["model_provider"], format!("there is no provider `{id}`"));
                return Err(error.hint(format!(
                    "use one of {}, or add [model_providers.{id}]",
                    known.join(", ")
                )));
            }
        };
        provider = entry.wire_api.into_iter().fold(provider, Provider::with_wire);
        if let Some(millis) = entry.stream_idle_timeout_ms {
            provider = provider.idle_timeout(Duration::from_millis(millis.get()));
        }
        for (name, value) in entry.query_params {
            provider = provider.query_param(name, value);
        }
        for (name, value) in entry.http_headers {
            provider = provider.header(name, value);
        }
        for (name, holder) in entry.env_http_headers {
            provider = variable(&holder)
                .into_iter()
                .fold(provider, |it, value| it.secret_header(&name, value));
        }
        Ok(provider.extra_body(entry.extra_body).capabilities(|it| self.override_capabilities(it)))
    }

    fn override_capabilities(&self, it: &mut Capabilities) {
        let config = &self.config;
        it.context_window = config.model_context_window.map_or(it.context_window, usize::from);
        it.max_output_tokens =
            config.model_max_output_tokens.map_or(it.max_output_tokens, usize::from);
        it.max_tools = config.model_max_tools.map(usize::from).or(it.max_tools);
        it.images = config.model_supports_images.unwrap_or(it.images);
        it.parallel_calls = config.model_supports_parallel_tool_calls.unwrap_or(it.parallel_calls);
        it.prefers_patches =
            config.model_edit_tool.map_or(it.prefers_patches, |tool| tool == EditTool::ApplyPatch);
    }
}

/// An environment variable that holds something.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
