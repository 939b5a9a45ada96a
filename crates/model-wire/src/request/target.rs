//! The model that requests are encoded for, and the options at the top of each request.

use serde::Serialize;
use serde_json::{Map, Value};
use turn_core::{Head, Native};

use super::call_id;
use crate::{profile::Profile, wire::Wire};

/// Everything that is the same in all requests to one model.
pub(crate) struct Target {
    pub(crate) origin: Origin,
    pub(crate) profile: Profile,
    /// The options that the wire and the provider require, such as `model` and `stream`.
    pub(crate) base_options: Map<String, Value>,
    /// The user's options. Each replaces ours of the same name, and `null` removes it.
    pub(crate) extra_body: Map<String, Value>,
    /// The effort for a turn that sets none.
    pub(crate) effort: Option<String>,
    /// The limit on output tokens to send, if any.
    pub(crate) max_output_tokens: Option<usize>,
    /// The definitions of the provider's own tools that are turned on.
    pub(crate) provider_tools: Vec<Value>,
}

/// An entry of a request's list of tools.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum ListedTool<'a, T> {
    Ours(T),
    Providers(&'a Value),
}

/// Identifies a model in the [`Native`] data that it produces. The same model at another provider has
/// another origin, because one provider may be unable to decrypt another's data.
pub(crate) struct Origin {
    pub(crate) name: String,
    /// The name as it is stored in journals of format 4 and earlier.
    without_provider: String,
}

impl Origin {
    pub(crate) fn new(provider: &str, wire: Wire, model: &str) -> Self {
        let without_provider = format!("{wire}/{model}");
        Self { name: format!("{provider}:{without_provider}"), without_provider }
    }

    fn has_produced(&self, native: &Native) -> bool {
        native.origin == self.name || native.origin == self.without_provider
    }
}

/// A value and its place in a request's body, as keys separated by dots.
pub(crate) type Field = (&'static str, Value);

impl Target {
    /// Returns the keys of a request's body, apart from the system prompt, the tools and the
    /// conversation. `answer_schema` is the head's schema in the wire's own form.
    pub(crate) fn options(
        &self,
        head: Head<'_>,
        answer_schema: Option<Field>,
    ) -> Map<String, Value> {
        let (profile, mut options) = (&self.profile, self.base_options.clone());
        if let Some(key) = head.cache_key.filter(|_| profile.cache_key) {
            options.insert("prompt_cache_key".to_owned(), call_id::name(key).into());
        }
        let effort = head.effort.or(self.effort.as_deref()).filter(|_| profile.takes_effort);
        let (thinking, effort) = self.thinking_and_effort(effort);
        merge(&mut options, thinking);

        options.extend(self.extra_body.clone());

        // These are merged, so that the extra body can have other keys in the same table.
        merge(&mut options, effort);
        if let Some(tokens) = self.max_output_tokens {
            merge(&mut options, nest(&profile.max_output_key, tokens.into()));
        }
        if let Some((path, schema)) = answer_schema {
            merge(&mut options, nest(path, schema));
        }
        // Providers reject these two keys in a request that has no tools.
        let needs_tools = |key: &str| key == "tool_choice" || key == "parallel_tool_calls";
        let has_tools = !head.tools.is_empty() || !self.provider_tools.is_empty();
        options.retain(|key, value| !value.is_null() && (has_tools || !needs_tools(key)));
        options
    }

    /// Returns `ours`, followed by the provider's own tools.
    pub(crate) fn with_provider_tools<T>(
        &self,
        ours: impl IntoIterator<Item = T>,
    ) -> Vec<ListedTool<'_, T>> {
        let providers = self.provider_tools.iter().map(ListedTool::Providers);
        ours.into_iter().map(ListedTool::Ours).chain(providers).collect()
    }

    /// Returns the user's value for a top-level key of the body, or else ours.
    pub(crate) fn option(&self, key: &str) -> Option<&Value> {
        self.extra_body.get(key).or(self.base_options.get(key)).filter(|value| !value.is_null())
    }

    /// Returns the mark for a block that should be cached besides the end of the request. It is a
    /// copy of the request's own mark, because a later mark must not outlast an earlier one.
    pub(crate) fn cache_mark(&self) -> Option<&Value> {
        self.option("cache_control").filter(|_| self.profile.cache_control)
    }

    /// Returns the data in `native` if this model produced it. No other model understands it.
    pub(crate) fn own_data<'a>(&self, native: &'a Option<Native>) -> Option<&'a Value> {
        native.as_ref().filter(|native| self.origin.has_produced(native)).map(|native| &native.data)
    }

    /// Returns the options that turn thinking on, and those that set its `effort`.
    fn thinking_and_effort(
        &self,
        effort: Option<&str>,
    ) -> (Map<String, Value>, Map<String, Value>) {
        let Profile { thinking, thinking_excludes, efforts, effort_key, .. } = &self.profile;
        let effort = effort.map(|name| efforts.get(name).and_then(Value::as_str).unwrap_or(name));
        let is_turned_off = effort == Some("none");
        // Keys such as `temperature` conflict with thinking, so they exclude its options. An option
        // that turns thinking off has no such conflict, and must still be sent.
        let is_excluded =
            !is_turned_off && thinking_excludes.iter().any(|key| self.extra_body.contains_key(key));
        let effort_options = match effort.map(|name| (name, efforts.get(name))) {
            // Such a table configures thinking, so the user's own options win over it too.
            Some((_, Some(Value::Object(table)))) => {
                let mut table = table.clone();
                table.retain(|key, _| !is_excluded && !self.extra_body.contains_key(key));
                table
            }
            Some((name, _)) => nest(effort_key, name.into()),
            None => Map::new(),
        };
        (if is_excluded || is_turned_off { Map::new() } else { thinking.clone() }, effort_options)
    }
}

/// Returns a table that has `value` at `path`.
fn nest(path: &str, value: Value) -> Map<String, Value> {
    match path.split_once('.') {
        Some((key, rest)) => Map::from_iter([(key.to_owned(), nest(rest, value).into())]),
        None => Map::from_iter([(path.to_owned(), value)]),
    }
}

/// Adds `more` to `options`. Where both have a table under the same key, the tables are combined.
fn merge(options: &mut Map<String, Value>, more: Map<String, Value>) {
    for (key, value) in more {
        match (options.get_mut(&key), value) {
            (Some(Value::Object(table)), Value::Object(more)) => table.extend(more),
            (_, value) => {
                options.insert(key, value);
            }
        }
    }
}
