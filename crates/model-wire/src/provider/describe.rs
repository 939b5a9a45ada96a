//! Works out everything about one model. Each of these sources overrides those before it:
//!
//! 1. the built-in profiles;
//! 2. the model's listing;
//! 3. the user's rows and settings;
//! 4. what a local server says, which can only lower a limit.

use serde_json::{Map, Value, json};
use turn_core::{Capabilities, Price};

use super::{Provider, builtin, cloud};
use crate::{
    codec::Codec,
    error::ProviderError,
    profile::{
        self, Keys, Listing, MAX_OUTPUT_KEYS, ModelName, Profile, RESERVED_BODY_KEYS, Selection,
    },
    request::{Origin, Target},
    transport::Endpoint,
    wire::Wire,
};

/// Everything that is known about one model.
pub(crate) struct Description {
    pub(crate) target: Target,
    pub(crate) capabilities: Capabilities,
    /// The keys of the profile that the user has set.
    pub(crate) chosen: Keys,
}

/// What a local server has said about its model.
#[derive(Clone, Copy)]
pub(crate) struct ServerFacts {
    pub(crate) window: usize,
    pub(crate) sees_images: Option<bool>,
    /// Whether requests go to Ollama's own API.
    pub(crate) uses_ollama_api: bool,
}

impl Provider {
    pub(crate) fn describe(
        &self,
        model: &str,
        codec: &dyn Codec,
        endpoint: &Endpoint,
        server: Option<ServerFacts>,
    ) -> Result<Description, ProviderError> {
        if let Some(key) = RESERVED_BODY_KEYS.iter().find(|key| self.extra_body.contains_key(**key))
        {
            return Err(ProviderError::Reserved((*key).to_owned()));
        }
        let (name, wire) = (self.known_name(model), self.wire_for(model));
        let is_self_hosted = self.is_self_hosted || server.is_some();

        let own_name = self.name().to_lowercase();
        let mut provider_names = vec![own_name.as_str(), endpoint.hostname()];
        provider_names.extend(is_self_hosted.then_some("self-hosted"));
        provider_names.extend(server.filter(|it| it.uses_ollama_api).map(|_| "ollama-api"));
        let selection = Selection { model_names: &[&name], provider_names: &provider_names, wire };
        // The user's rows may also select a deployment by its own name.
        let both_names = [&name, &ModelName::new(model)];
        let chosen = self.overrides.keys_for(&Selection { model_names: &both_names, ..selection });
        let mut keys = profile::builtin_rows().keys_for(&selection);
        keys.extend(chosen.clone());
        let mut profile = Profile::new(&keys);

        // A model that the user runs has no bill.
        let is_local =
            is_self_hosted || endpoint.local_port().is_some_and(builtin::is_a_local_port);
        let listing = if is_local { None } else { listing(&name, &profile, endpoint) };
        self.check_family(&name, listing.is_some())?;
        let has_chosen_window = chosen.contains_key("context_window");
        let listed_window = listing.as_ref().and_then(|listing| listing.context_window);
        if let Some(window) = listed_window.filter(|_| !has_chosen_window) {
            profile.context_window = window;
        }
        if let Some(server) = server {
            apply_server_facts(&mut profile, server, &chosen);
        }

        let price = self.price.clone().or_else(|| self.listed_price(&listing?));
        // A built-in limit is a guess at the size from which the rates rise. If the price states
        // that size, the guess is not needed.
        let has_price_step = price.as_ref().is_some_and(|price| price.first_step().is_some());
        if has_price_step && !chosen.contains_key("auto_compact_token_limit") {
            profile.auto_compact_token_limit = None;
        }

        // Only Messages requires a limit. The other wires default to the model's own.
        let requires_limit = wire == Wire::Messages && !server.is_some_and(|it| it.uses_ollama_api);
        let sends_limit = (requires_limit || chosen.contains_key("max_output_tokens"))
            && !MAX_OUTPUT_KEYS.iter().any(|key| self.extra_body.contains_key(*key));
        if sends_limit && profile.reserves_output {
            reserve_output(&mut profile);
        }

        let mut capabilities = capabilities(&profile);
        capabilities.window_is_assumed = !has_chosen_window && server.is_none();
        capabilities.price = price;
        capabilities.searches_the_web = self.searches_the_web;
        let target = Target {
            origin: Origin::new(self.name(), wire, model),
            base_options: self.base_options(model, wire, codec, &profile),
            extra_body: self.extra_body.clone(),
            effort: self.effort.clone(),
            max_output_tokens: sends_limit.then_some(profile.max_output_tokens),
            provider_tools: self.provider_tools(model, &profile)?,
            profile,
        };
        Ok(Description { target, capabilities, chosen })
    }

    /// Returns the definitions of the provider's own tools that the user has turned on.
    fn provider_tools(&self, model: &str, profile: &Profile) -> Result<Vec<Value>, ProviderError> {
        if !self.searches_the_web {
            Ok(Vec::new())
        } else if profile.web_search_tool.is_empty() || self.wire_for(model) == Wire::Chat {
            Err(ProviderError::NoWebSearch(model.to_owned()))
        } else {
            Ok(vec![profile.web_search_tool.clone().into()])
        }
    }

    /// A misspelt family would otherwise leave the model without its profile, and nobody would know.
    fn check_family(&self, name: &ModelName, is_listed: bool) -> Result<(), ProviderError> {
        let is_known =
            is_listed || profile::builtin_rows().knows(name) || self.overrides.knows(name);
        match &self.family {
            Some(family) if !is_known => Err(ProviderError::UnknownFamily(family.clone())),
            _ => Ok(()),
        }
    }

    /// Returns the listed price, unless the extra body asks for a service with other rates.
    fn listed_price(&self, listing: &Listing) -> Option<Price> {
        let body = Value::from(self.extra_body.clone());
        let is_one_of =
            |value: &Value, usual: &[&str]| value.as_str().is_none_or(|text| usual.contains(&text));
        let has_listed_rates =
            is_one_of(&body["service_tier"], &["auto", "default", "standard_only"])
                && is_one_of(&body["speed"], &["standard"])
                && is_one_of(&body["prompt_cache_options"]["ttl"], &["30m"]);
        listing.price(body["cache_control"]["ttl"] == "1h").filter(|_| has_listed_rates)
    }

    fn base_options(
        &self,
        model: &str,
        wire: Wire,
        codec: &dyn Codec,
        profile: &Profile,
    ) -> Map<String, Value> {
        let mut options = if self.has_model_in_url(wire) {
            vec![("anthropic_version", cloud::VERTEX_ANTHROPIC_VERSION.into())]
        } else if self.cloud == Some(cloud::Cloud::Vertex) && model.starts_with("gemini-") {
            vec![("model", format!("google/{model}").into())]
        } else {
            vec![("model", model.into())]
        };
        options.push(("stream", true.into()));
        options.extend(codec.base_options(profile));
        if profile.cache_control {
            // A mark at the top level moves with the conversation's end, so no message is rewritten.
            options.push(("cache_control", json!({ "type": "ephemeral" })));
        }
        options.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// Returns the capabilities that a profile sets. A profile has no price.
pub(super) fn capabilities(profile: &Profile) -> Capabilities {
    let mut capabilities = Capabilities::default();
    capabilities.context_window = profile.context_window;
    capabilities.max_input_tokens = profile.max_input_tokens;
    capabilities.max_output_tokens = profile.max_output_tokens;
    capabilities.auto_compact_token_limit = profile.auto_compact_token_limit;
    capabilities.tool_output_token_limit = profile.tool_output_token_limit;
    capabilities.max_tools = profile.max_tools;
    capabilities.images = profile.images;
    capabilities.pdfs = profile.pdfs;
    capabilities.parallel_calls = profile.parallel_calls;
    capabilities.prefers_patches = profile.prefers_patches;
    capabilities.writes_scripts = profile.writes_scripts;
    capabilities.binds_reasoning = profile.binds_reasoning;
    capabilities.may_end_silently = profile.may_end_silently;
    capabilities
}

fn listing(name: &ModelName, profile: &Profile, endpoint: &Endpoint) -> Option<Listing> {
    let mut sellers: Vec<_> = profile.sellers.iter().map(String::as_str).collect();
    if sellers.is_empty() {
        // This is `together` for `api.together.xyz`.
        sellers.extend(
            endpoint.hostname().rsplit('.').nth(1).filter(|it| it.starts_with(char::is_alphabetic)),
        );
        sellers.extend(name.vendor());
        sellers.push(profile::ANY_SELLER);
    }
    profile::listing(name, &sellers)
}

/// Lowers the limit on input, so that the longest reply still fits in the window.
fn reserve_output(profile: &mut Profile) {
    // At least half is left for input, because the user may have chosen a very small window.
    let reserved = profile.max_output_tokens.min(profile.context_window / 2);
    let room = profile.context_window - reserved;
    profile.max_input_tokens = Some(profile.max_input_tokens.map_or(room, |limit| limit.min(room)));
}

fn apply_server_facts(profile: &mut Profile, server: ServerFacts, chosen: &Keys) {
    profile.context_window = server.window;
    profile.images &= server.sees_images.unwrap_or(true);
    // vLLM rejects a request whose prompt and limit together exceed the window.
    if !chosen.contains_key("max_output_tokens") {
        profile.max_output_tokens = profile.max_output_tokens.min(server.window / 4);
    }
}
