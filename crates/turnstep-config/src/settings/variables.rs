//! `[shell_environment_policy]`, with the meaning and the order that Codex gives its keys.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use schemars::JsonSchema;
use serde::Deserialize;
use wildmatch::WildMatch;

const CORE: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR",
    "USER",
];

const DEFAULT_EXCLUDES: [&str; 3] = ["*KEY*", "*SECRET*", "*TOKEN*"];

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct VariablePolicy {
    /// Which of our variables to start from. Secrets are never among them.
    inherit: Inherit,
    /// If false, any name that holds KEY, SECRET or TOKEN is left out too.
    ignore_default_excludes: Option<bool>,
    /// Names to leave out, with `*` and `?`, in any case.
    exclude: Vec<String>,
    /// Variables to set.
    set: BTreeMap<String, String>,
    /// If there are any, only names that match one of these stay.
    include_only: Vec<String>,
    /// The same two lists as a table.
    filters: BTreeMap<String, Filter>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Inherit {
    #[default]
    All,
    Core,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Filter {
    Include,
    Exclude,
}

impl VariablePolicy {
    pub(crate) fn apply(&self, variables: &mut BTreeMap<OsString, OsString>) {
        let filtered = |kind| self.filters.iter().filter(move |it| *it.1 == kind).map(|it| it.0);
        let mut excluded: Vec<&str> =
            self.exclude.iter().chain(filtered(Filter::Exclude)).map(String::as_str).collect();
        excluded.extend(
            DEFAULT_EXCLUDES.iter().filter(|_| self.ignore_default_excludes == Some(false)),
        );
        let included: Vec<&str> =
            self.include_only.iter().chain(filtered(Filter::Include)).map(String::as_str).collect();

        variables.retain(|name, _| match self.inherit {
            Inherit::All => true,
            Inherit::Core => matches(name, &CORE),
            Inherit::None => false,
        });
        variables.retain(|name, _| !matches(name, &excluded));
        variables.extend(self.set.iter().map(|(name, value)| (name.into(), value.into())));
        variables.retain(|name, _| included.is_empty() || matches(name, &included));
    }
}

fn matches(name: &OsStr, patterns: &[&str]) -> bool {
    let name = name.to_string_lossy();
    patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(&name))
}
