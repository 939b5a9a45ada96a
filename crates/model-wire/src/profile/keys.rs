//! The keys that a row can set. The first row of `profiles.toml` explains each one.

use serde::Deserialize;
use serde_json::{Map, Value};

/// Keys and their values, as a row sets them.
pub(crate) type Keys = Map<String, Value>;

/// The keys of a request's body that the encoders write, which no setting may replace.
pub(crate) const RESERVED_BODY_KEYS: [&str; 6] =
    ["input", "instructions", "messages", "stream", "system", "tools"];

/// The keys under which the wires take a limit on output tokens.
pub(crate) const MAX_OUTPUT_KEYS: [&str; 3] =
    ["max_completion_tokens", "max_output_tokens", "max_tokens"];

/// Everything that is known about one model at one provider.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Profile {
    // Limits
    pub(crate) context_window: usize,
    pub(crate) max_input_tokens: Option<usize>,
    pub(crate) max_output_tokens: usize,
    pub(crate) reserves_output: bool,
    pub(crate) auto_compact_token_limit: Option<usize>,
    pub(crate) tool_output_token_limit: Option<usize>,
    pub(crate) max_tools: Option<usize>,

    // Abilities
    pub(crate) images: bool,
    pub(crate) pdfs: bool,
    pub(crate) parallel_calls: bool,
    pub(crate) prefers_patches: bool,
    pub(crate) writes_scripts: bool,
    pub(crate) free_form_tools: bool,
    pub(crate) structured_output: bool,
    pub(crate) may_end_silently: bool,
    pub(crate) web_search_tool: Map<String, Value>,

    // Thinking
    pub(crate) thinking: Map<String, Value>,
    pub(crate) thinking_excludes: Vec<String>,
    pub(crate) takes_effort: bool,
    pub(crate) effort_key: String,
    pub(crate) efforts: Map<String, Value>,
    pub(crate) think_tags: bool,
    pub(crate) binds_reasoning: bool,
    pub(crate) needs_reasoning_content: bool,

    // The form of the history
    pub(crate) call_ids: CallIds,
    pub(crate) call_signature: Map<String, Value>,
    pub(crate) alternates_roles: bool,
    pub(crate) appends_system_messages: bool,
    pub(crate) appends_tools: bool,
    pub(crate) allowed_tools: bool,
    pub(crate) developer_prompt: bool,

    // Caching
    pub(crate) cache_control: bool,
    pub(crate) cache_key: bool,
    pub(crate) cache_breakpoint: Breakpoint,

    // The provider's dialect
    pub(crate) max_output_key: String,
    pub(crate) stream_options: bool,
    pub(crate) sellers: Vec<String>,
}

/// The form of the call ids that a model accepts from other models.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallIds {
    /// Up to 40 letters, digits, underscores and hyphens.
    #[default]
    Plain,
    /// Exactly nine letters and digits.
    NineCharacters,
}

/// When the system prompt gets a `prompt_cache_breakpoint`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Breakpoint {
    #[default]
    Never,
    /// Only if tools are appended, since a gateway that accepts those accepts breakpoints too.
    WithAppendedTools,
    Always,
}

impl Profile {
    /// Creates a profile from keys that have passed [`check`](Self::check).
    pub(crate) fn new(keys: &Keys) -> Self {
        Self::deserialize(keys).unwrap_or_default()
    }

    /// Returns what is wrong with `key` or its `value`, if anything is.
    pub(super) fn check(key: &str, value: &Value) -> Result<(), String> {
        let alone = Keys::from_iter([(key.to_owned(), value.clone())]);
        let profile = Self::deserialize(&alone).map_err(|error| explain(key, &error))?;
        if *value == 0 {
            return Err("expected a number above 0".to_owned());
        }
        if !profile.efforts.values().all(|effort| effort.is_string() || effort.is_object()) {
            return Err("each effort must be the name of another effort, or a table".to_owned());
        }
        if key.ends_with("_key") && value.as_str().is_some_and(|it| !is_a_path(it)) {
            return Err("expected a key of the request, such as \"reasoning.effort\"".to_owned());
        }
        if let Some(seller) = profile.sellers.iter().find(|seller| !super::is_a_seller(seller)) {
            return Err(format!("no prices are listed for the seller `{seller}`"));
        }
        match profile.body_keys().find(|key| RESERVED_BODY_KEYS.contains(key)) {
            Some(key) => Err(format!("`{key}` cannot be set, since each request sets it")),
            None => Ok(()),
        }
    }

    /// Returns the top-level keys that this profile can add to a request's body.
    fn body_keys(&self) -> impl Iterator<Item = &str> {
        let tables = self.efforts.values().filter_map(Value::as_object).chain([&self.thinking]);
        let paths = [&self.effort_key, &self.max_output_key].into_iter();
        let path_starts = paths.filter_map(|path| path.split('.').next());
        tables.flat_map(Map::keys).map(String::as_str).chain(path_starts)
    }
}

/// Rewords serde's `error` about `key` for the person who wrote the row.
fn explain(key: &str, error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.strip_prefix(&format!("unknown field `{key}`, expected one of ")) {
        Some(keys) => format!(
            "there is no such key; a row has the conditions `model`, `from`, `provider` and \
             `wire`, and the keys {keys}"
        ),
        None => message.replace("usize", "a whole number"),
    }
}

fn is_a_path(text: &str) -> bool {
    const MAX_DEPTH: usize = 8;
    text.split('.').count() <= MAX_DEPTH && text.split('.').all(|key| !key.is_empty())
}
