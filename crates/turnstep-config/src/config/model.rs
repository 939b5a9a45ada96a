//! From the config to a model.

use std::time::Duration;

use serde_json::{Map, Value, json};
use turnstep::{
    HttpModel, Price, Provider, Retries, Secrets, Wire,
    exec::EditTool,
    journal::ModelSettings,
    wire::{ModelProfiles, ProviderError, ToolChangeMode},
};

use super::Config;
use crate::{
    ConfigErrorKind,
    error::{ConfigError, Result},
    settings::{Layer, PriceEntry, ProviderConfig, WebSearch},
};

impl Config {
    /// The configured model, with its key from the environment.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`NoModel`](ConfigErrorKind::NoModel) if the `model` setting is
    /// missing or blank. Otherwise it returns the errors of [`model_named`](Self::model_named).
    pub fn model(&self) -> Result<HttpModel> {
        let name = self.settings.model.as_deref().filter(|name| !name.trim().is_empty());
        let hint = || format!("set `model` in {}", self.dirs.config_file().display());
        let none =
            || ConfigError::new(ConfigErrorKind::NoModel, "no model is configured").hint(hint());
        self.model_named(name.ok_or_else(none)?)
    }

    /// Another model of the configured provider.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](ConfigErrorKind::Invalid) if the provider is unknown or
    /// has no `base_url`, if the environment variable for its key is not set, or if
    /// [`Provider::model`] rejects `name` or the provider's settings.
    pub fn model_named(&self, name: &str) -> Result<HttpModel> {
        let id = self.provider_id();
        self.keyed(id, self.first_provider(name)?, name)
    }

    /// The models of `model_fallbacks`, in order.
    ///
    /// # Errors
    ///
    /// Returns an error of kind [`Invalid`](ConfigErrorKind::Invalid) for the first fallback that
    /// cannot be built. The possible causes are those of [`model_named`](Self::model_named).
    pub fn fallbacks(&self) -> Result<Vec<HttpModel>> {
        let models = self.settings.model_fallbacks.iter().map(|it| {
            let id = it.model_provider.as_deref().unwrap_or(self.provider_id());
            let mut provider = self.provider(id, "model_fallbacks")?;
            if let Some(effort) = &it.model_reasoning_effort {
                provider = provider.effort(effort);
            }
            if let Some(family) = &it.model_family {
                provider = provider.family(family);
            }
            self.keyed_fallback(id, provider, &it.model)
        });
        models.collect()
    }

    /// The models that a turn began with, at their providers' present addresses, to continue it. No
    /// other provider stands in for one that is gone, since it would be sent the conversation.
    pub fn models_of<'a>(
        &'a self,
        models: &'a [ModelSettings],
    ) -> impl Iterator<Item = Result<HttpModel>> + 'a {
        models.iter().enumerate().map(|(place, ModelSettings { name, provider: id, .. })| {
            if Provider::builtin(id).is_none() && !self.settings.model_providers.contains_key(id) {
                let why = format!("the turn runs on the provider `{id}`, and the config has none");
                let hint = format!("add [model_providers.{id}], or give the `-c` that defined it");
                return Err(ConfigError::invalid(why).hint(hint));
            }
            if place == 0 && id == self.provider_id() {
                self.model_named(name)
            } else {
                self.keyed_fallback(id, self.provider(id, "model_provider")?, name)
            }
        })
    }

    /// A model that has no key, and is never called.
    pub(crate) fn stand_in(&self) -> Result<HttpModel> {
        let name = self.settings.model.as_deref().unwrap_or("(not configured)");
        let model = self.first_provider(name)?.model(name);
        model.map_err(|error| self.provider_error(self.provider_id(), &error))
    }

    /// The limits on retries that the configured provider has.
    pub fn retries(&self) -> Retries {
        let (entry, mut retries) = (self.provider_entry(self.provider_id()), Retries::default());
        retries.requests = entry.request_max_retries.unwrap_or(retries.requests);
        retries.streams = entry.stream_max_retries.unwrap_or(retries.streams);
        retries.before_fallback = entry.request_max_retries.unwrap_or(retries.before_fallback);
        retries
    }

    /// The environment variables that hold a key or a token of any provider or server.
    pub(crate) fn secret_variables(&self) -> Vec<String> {
        let usual = Provider::BUILTIN
            .iter()
            .filter_map(|it| Some(Provider::builtin(it)?.env_key()?.to_owned()));
        let providers = self.settings.model_providers.values();
        let providers =
            providers.flat_map(|it| it.env_key.iter().chain(it.env_http_headers.values()));
        let servers = self.settings.mcp_servers.values();
        let servers = servers.flat_map(|it| {
            it.bearer_token_env_var
                .iter()
                .chain(&it.oauth_client_secret_env_var)
                .chain(it.env_http_headers.values())
        });
        usual.chain(providers.chain(servers).cloned()).collect()
    }

    /// The keys and tokens that it names, to keep out of all that you show.
    pub fn secrets(&self) -> Secrets {
        self.secret_variables().iter().filter_map(|name| variable(name)).collect()
    }

    /// The value of the variable `holder`, which the key at `path` names.
    pub(super) fn secret_in(&self, holder: &str, path: &[&str]) -> Result<String> {
        let is_a_name =
            holder.len() < 64 && !holder.contains(|c: char| c.is_lowercase() || c == '-');
        variable(holder).ok_or_else(|| {
            if is_a_name {
                ConfigError::invalid(format!("the environment variable {holder} is not set")).hint(
                    format!("export the secret in it, or name another in `{}`", path.join(".")),
                )
            } else {
                // It may be the secret itself, so it is not shown.
                self.error_at(path, "no environment variable of that name is set")
                    .hint("give the variable's name there, not its value")
            }
        })
    }

    fn provider_id(&self) -> &str {
        self.settings.model_provider.as_deref().unwrap_or("openai")
    }

    fn provider_entry(&self, id: &str) -> ProviderConfig {
        self.settings.model_providers.get(id).cloned().unwrap_or_default()
    }

    /// The model `name` of the provider `id`, with its key from the environment.
    fn keyed(&self, id: &str, mut provider: Provider, name: &str) -> Result<HttpModel> {
        let entry = self.provider_entry(id);
        // At another address a built-in provider may need no key.
        let is_needed = |holder: &&str| entry.base_url.is_none() || variable(holder).is_some();
        let usual = provider.env_key().filter(is_needed).map(str::to_owned);
        if let Some(auth) = &entry.auth {
            if auth.command.is_empty() {
                return Err(self.error_at(&["model_providers", id, "auth"], "it needs a `command`"));
            }
            provider = provider.rotating_key(self.key_from_command(id, auth));
        } else if let Some(holder) = entry.env_key.or(usual) {
            provider =
                provider.api_key(self.secret_in(&holder, &["model_providers", id, "env_key"])?);
        }
        let prices = &self.settings.model_prices;
        let price = prices.get(name).or_else(|| prices.get(provider.family_name()?)).map(price);
        provider
            .capabilities(|it| it.price = price)
            .model(name)
            .map_err(|error| self.provider_error(id, &error))
    }

    /// Creates a fallback model with its key. One that has no web search goes without it.
    fn keyed_fallback(&self, id: &str, provider: Provider, name: &str) -> Result<HttpModel> {
        let lacks_search = self.settings.web_search == WebSearch::Live
            && matches!(provider.model(name), Err(ProviderError::NoWebSearch(_)));
        self.keyed(id, if lacks_search { provider.web_search(false) } else { provider }, name)
    }

    fn provider_error(&self, id: &str, error: &ProviderError) -> ConfigError {
        match error {
            ProviderError::UnknownFamily(family)
                if self.settings.model_family.as_ref() == Some(family) =>
            {
                self.error_at(&["model_family"], error)
            }
            ProviderError::UnknownFamily(_) => self.error_at(&["model_fallbacks"], error),
            ProviderError::NoWebSearch(_) => self.error_at(&["web_search"], error),
            _ => self.error_at(&["model_providers", id], error),
        }
    }

    /// Returns the cloud `id` at the address that its own tools' environment variables name.
    fn cloud_from_variables(&self, id: &str) -> Result<Provider> {
        let first_of = |names: &[&str]| {
            names.iter().find_map(|name| variable(name)).ok_or_else(|| {
                ConfigError::invalid(format!("the provider `{id}` has no address")).hint(format!(
                    "export {}, or set `base_url` in [model_providers.{id}]",
                    names[0]
                ))
            })
        };
        let provider = match id {
            "azure" => Ok(Provider::azure(first_of(&["AZURE_OPENAI_ENDPOINT"])?)),
            "bedrock" => Provider::bedrock(&first_of(&["AWS_REGION", "AWS_DEFAULT_REGION"])?),
            _ => {
                let project = first_of(&["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"])?;
                let location = first_of(&["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]);
                Provider::vertex(&project, location.as_deref().unwrap_or("global"))
            }
        };
        provider.map_err(|error| self.provider_error(id, &error))
    }

    /// The provider `id`, which the config's `key` names.
    fn provider(&self, id: &str, key: &str) -> Result<Provider> {
        let entry = self.provider_entry(id);
        let mut provider = match (Provider::builtin(id), entry.base_url) {
            (Some(cloud), None) if cloud.base_url().is_empty() => self.cloud_from_variables(id)?,
            (Some(builtin), None) => builtin,
            (Some(builtin), Some(url)) => builtin.with_base_url(url),
            (None, Some(url)) => Provider::new(Wire::Responses, url),
            (None, None) if self.settings.model_providers.contains_key(id) => {
                let error = self.error_at(&["model_providers", id], "it needs a `base_url`");
                return Err(error.hint("add one, such as \"http://127.0.0.1:8080/v1\""));
            }
            (None, None) => {
                let own = self.settings.model_providers.keys().map(String::as_str);
                let own = own.filter(|name| !Provider::BUILTIN.contains(name));
                let known: Vec<_> = Provider::BUILTIN.iter().copied().chain(own).collect();
                let error = self.error_at(&[key], format!("there is no provider `{id}`"));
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
        // This row has no `model`, so it applies to the fallbacks too, unless a later row overrides it.
        let for_all_models = self
            .settings
            .tool_output_token_limit
            .map(|limit| Map::from_iter([("tool_output_token_limit".to_owned(), json!(limit))]));
        provider = provider.profiles(self.profiles(Vec::from_iter(for_all_models))?);
        let profiles = self.profiles(self.settings.model_profiles.clone())?;
        provider = provider.web_search(self.settings.web_search == WebSearch::Live);
        Ok(provider.named(id).extra_body(entry.extra_body).profiles(profiles))
    }

    /// Returns the provider for `model` as the first model of a turn, with the `model_` keys applied.
    fn first_provider(&self, model: &str) -> Result<Provider> {
        let settings = &self.settings;
        let mut provider = self.provider(self.provider_id(), "model_provider")?;
        if let Some(effort) = &settings.model_reasoning_effort {
            provider = provider.effort(effort);
        }
        if let Some(family) = self.family_of(model) {
            provider = provider.family(family);
        }
        let row = [
            ("context_window", json!(settings.model_context_window)),
            ("auto_compact_token_limit", json!(settings.model_auto_compact_token_limit)),
            ("max_output_tokens", json!(settings.model_max_output_tokens)),
            ("max_tools", json!(settings.model_max_tools)),
            ("images", json!(settings.model_supports_images)),
            ("parallel_calls", json!(settings.model_supports_parallel_tool_calls)),
            ("structured_output", json!(settings.model_supports_structured_output)),
            (
                "prefers_patches",
                json!(settings.model_edit_tool.map(|it| it == EditTool::ApplyPatch)),
            ),
            (
                "appends_tools",
                json!(settings.model_tool_changes.map(|it| it == ToolChangeMode::Append)),
            ),
        ];
        let row = row.into_iter().filter(|(_, value)| !value.is_null());
        let row = row.map(|(key, value)| (key.to_owned(), value)).collect();
        Ok(provider.profiles(self.profiles(vec![row])?))
    }

    /// Returns `model_family`, if it describes `model`.
    ///
    /// If a file sets the key, it describes the `model` of that file or of an earlier one. If an
    /// override such as `-c` sets it, it describes the `model` that results from all sources.
    fn family_of(&self, model: &str) -> Option<&str> {
        let has_family = |layer: &Layer| layer.get(&["model_family"]).is_some();
        let last = if self.loader.overrides.iter().any(has_family) {
            self.layers.len() - 1
        } else {
            self.layers.iter().rposition(has_family)?
        };
        let described = self.layers[..=last].iter().rev().find_map(|layer| layer.get(&["model"]));
        self.settings.model_family.as_deref().filter(|_| described.is_none_or(|name| name == model))
    }

    fn profiles(&self, rows: Vec<Map<String, Value>>) -> Result<ModelProfiles> {
        ModelProfiles::new(rows).map_err(|error| self.error_at(&["model_profiles"], error))
    }
}

fn price(entry: &PriceEntry) -> Price {
    let &PriceEntry { input, output, cached_input, cache_write, .. } = entry;
    let mut own = Price::per_million(input, output)
        .cached_input(cached_input.unwrap_or(input))
        .cache_write(cache_write.unwrap_or(input));
    if let Some(fee) = entry.web_search {
        own = own.web_search(fee);
    }
    match &entry.above {
        Some(step) => own.above(step.tokens, price(&step.price)),
        None => own,
    }
}

/// An environment variable that holds something.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
