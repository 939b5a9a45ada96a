//! The settings that shape requests. Most of them add a row to the model's profile.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use turn_core::Capabilities;

use super::{Provider, describe};
use crate::profile::{self, Keys, ModelName, ModelProfiles, Profile, Selection};

/// How a change to the tools reaches a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolChangeMode {
    /// The change is appended to the conversation, so the provider's cache stays valid.
    Append,
    /// The list at the start of the request is rewritten, so everything after it is billed again.
    Rewrite,
}

/// What requests contain.
impl Provider {
    /// Adds keys to every request's body. Each replaces ours of that name, and `null` removes it.
    ///
    /// The conversation, the system prompt, `tools` and `stream` cannot be set.
    pub fn extra_body(mut self, extra_body: Map<String, Value>) -> Self {
        self.extra_body.extend(extra_body);
        self
    }

    /// Sets how hard the models think in a turn that does not say: `low`, `medium`, `high`, or
    /// another value that they accept.
    pub fn effort(self, effort: impl Into<String>) -> Self {
        Self { effort: Some(effort.into()), ..self }
    }

    /// Sets whether the model may use the provider's own web search, which is off by default. The
    /// provider then runs the searches, and charges a fee for each.
    ///
    /// Only Responses and Messages have one. For a model on Chat, [`model`](Self::model) fails.
    pub fn web_search(self, is_on: bool) -> Self {
        Self { searches_the_web: is_on, ..self }
    }

    /// Names the model behind a deployment or an alias, such as `gpt-6.2-sol`. The profile and the
    /// price are then looked up under this name, while requests still use the model's own.
    pub fn family(self, name: impl Into<String>) -> Self {
        Self { family: Some(name.into()), ..self }
    }

    /// Returns the name that was set with [`family`](Self::family).
    pub fn family_name(&self) -> Option<&str> {
        self.family.as_deref()
    }

    /// Adds rows that are applied after the built-in profiles, and after any earlier setting.
    pub fn profiles(mut self, profiles: ModelProfiles) -> Self {
        self.overrides.extend(profiles);
        self
    }

    /// Sets whether the provider can hold an answer to a schema. By default the model's profile
    /// decides. A model without that ability gives a typed answer through a tool.
    pub fn structured_output(self, is_supported: bool) -> Self {
        self.with_key("structured_output", is_supported)
    }

    /// Sets how a change to the tools reaches the model. By default the model's profile decides.
    /// Chat has no way to append a change.
    pub fn tool_changes(self, mode: ToolChangeMode) -> Self {
        self.with_key("appends_tools", mode == ToolChangeMode::Append)
    }

    /// Overrides capabilities, such as the context window or the price.
    ///
    /// The model is not known yet, so `change` receives placeholders that it should not compute with.
    /// Each field that it changes then overrides the model's profile. Setting `images = true` is
    /// therefore no change. To turn images on for a model whose profile has them off, use
    /// [`profiles`](Self::profiles).
    pub fn capabilities(mut self, change: impl FnOnce(&mut Capabilities)) -> Self {
        let chosen = self.overrides.unconditional_keys();
        let selection =
            Selection { model_names: &[&ModelName::new("")], provider_names: &[], wire: self.wire };
        let mut keys = profile::builtin_rows().keys_for(&selection);
        keys.extend(chosen.clone());
        let mut before = describe::capabilities(&Profile::new(&keys));
        before.window_is_assumed = !chosen.contains_key("context_window");
        before.price = self.price.take();
        // These defaults are round numbers that a user may choose too. Moving them by one token
        // makes such a choice visible as a change.
        before.context_window += usize::from(before.window_is_assumed);
        before.max_output_tokens += usize::from(!chosen.contains_key("max_output_tokens"));

        let mut after = before.clone();
        change(&mut after);
        let old_values = as_keys(&before).into_iter().map(|(_, value)| value);
        let changed =
            as_keys(&after).into_iter().zip(old_values).filter(|((_, new), old)| new != old);
        self.overrides
            .push_unconditional(changed.map(|((key, value), _)| (key.to_owned(), value)).collect());
        Self { price: after.price, ..self }
    }

    fn with_key(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.overrides.push_unconditional(Keys::from_iter([(key.to_owned(), value.into())]));
        self
    }
}

/// Returns the capabilities that a profile can set, under their keys there.
fn as_keys(capabilities: &Capabilities) -> [(&'static str, Value); 13] {
    [
        ("context_window", json!(capabilities.context_window)),
        ("max_input_tokens", json!(capabilities.max_input_tokens)),
        ("max_output_tokens", json!(capabilities.max_output_tokens)),
        ("auto_compact_token_limit", json!(capabilities.auto_compact_token_limit)),
        ("tool_output_token_limit", json!(capabilities.tool_output_token_limit)),
        ("max_tools", json!(capabilities.max_tools)),
        ("images", json!(capabilities.images)),
        ("pdfs", json!(capabilities.pdfs)),
        ("parallel_calls", json!(capabilities.parallel_calls)),
        ("prefers_patches", json!(capabilities.prefers_patches)),
        ("writes_scripts", json!(capabilities.writes_scripts)),
        ("binds_reasoning", json!(capabilities.binds_reasoning)),
        ("may_end_silently", json!(capabilities.may_end_silently)),
    ]
}
