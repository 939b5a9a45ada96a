//! The lists with which other agents' files limit a server's tools, such as `disabledTools`.

use serde_json::{Map, Value};
use wildmatch::WildMatchPattern;

/// The keys that list the only tools to offer, in lower case and without `_` or `-`.
const ALLOW_KEYS: [&str; 6] =
    ["tools", "enabledtools", "includetools", "includedtools", "allowtools", "allowedtools"];

/// The keys that list tools never to offer, in the same form.
const DENY_KEYS: [&str; 7] = [
    "disabledtools",
    "excludetools",
    "excludedtools",
    "disallowedtools",
    "denytools",
    "deniedtools",
    "blockedtools",
];

/// The maximum length of one list. Comparing two lists takes quadratic time.
const MAX_NAMES: usize = 10_000;

/// A server's tool lists as they are written, by key.
pub(crate) type ToolLists = Map<String, Value>;

/// Returns the definition of a `server` without its tool lists, and those lists.
pub(crate) fn split(server: &Value) -> (Value, ToolLists) {
    let Value::Object(fields) = server else { return (server.clone(), ToolLists::new()) };
    let (lists, rest) = fields.clone().into_iter().partition(|(key, value)| is_list(key, value));
    (Value::Object(rest), lists)
}

fn is_list(key: &str, value: &Value) -> bool {
    // An object in `tools` is turnstep's own table of settings for each tool.
    let is_own_table = key == "tools" && value.is_object();
    !is_own_table && (is_one_of(key, &ALLOW_KEYS) || is_one_of(key, &DENY_KEYS))
}

fn is_one_of(key: &str, keys: &[&str]) -> bool {
    keys.contains(&key.replace(['_', '-'], "").to_lowercase().as_str())
}

/// The combined effect of a server's tool lists. In a name, `*` matches any text.
#[derive(Default)]
pub(crate) struct ToolFilter {
    /// The names that every allow list covers, or `None` if there is no allow list.
    enabled: Option<Vec<String>>,
    /// The names in any deny list.
    disabled: Vec<String>,
}

impl ToolFilter {
    /// Combines `lists`. Fails if one is malformed, since ignoring it would offer too many tools.
    pub(crate) fn new(lists: &ToolLists) -> Result<Self, String> {
        let mut filter = Self::default();
        for (key, value) in lists {
            let names = names(value).filter(|names| names.len() <= MAX_NAMES).ok_or_else(|| {
                format!("its `{key}` must be a list of at most {MAX_NAMES} tool names")
            })?;
            if is_one_of(key, &DENY_KEYS) {
                filter.disabled.extend(names);
            } else if let Some(enabled) = &filter.enabled {
                filter.enabled = Some(intersection(enabled, &names));
            } else {
                filter.enabled = Some(names);
            }
        }
        Ok(filter)
    }

    /// Returns whether this filter offers no tool that `other` hides.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        let everything = ["*".to_owned()];
        let enabled = self.enabled.as_deref().unwrap_or(&everything);
        let other_enabled = other.enabled.as_deref().unwrap_or(&everything);
        enabled.iter().all(|name| covers(other_enabled, name))
            && other.disabled.iter().all(|name| covers(&self.disabled, name))
    }

    /// Stores this filter in a server's definition, under turnstep's own keys.
    pub(crate) fn write_to(self, server: &mut Value) {
        if let Some(enabled) = self.enabled {
            server["enabled_tools"] = enabled.into();
        }
        if !self.disabled.is_empty() {
            server["disabled_tools"] = self.disabled.into();
        }
    }
}

/// Reads a list of names. A single name counts as a list of one.
fn names(value: &Value) -> Option<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| Some(item.as_str()?.to_owned())).collect()
}

/// Returns the names in each list that the other list covers.
fn intersection(left: &[String], right: &[String]) -> Vec<String> {
    let from_left = left.iter().filter(|name| covers(right, name));
    let from_right = right.iter().filter(|name| covers(left, name) && !left.contains(name));
    from_left.chain(from_right).cloned().collect()
}

/// Returns whether one of `patterns` matches every tool that `name` matches.
fn covers(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| {
        pattern == name
            || pattern.contains('*') && WildMatchPattern::<'*', '\0'>::new(pattern).matches(name)
    })
}
