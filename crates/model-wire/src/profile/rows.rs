//! Reads rows, and applies those that select a model.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::{
    keys::{Keys, Profile},
    name::{ModelName, Version},
};
use crate::{error::ProfileError, wire::Wire};

/// Rows that describe models, in the same form as the built-in `profiles.toml`. Pass them to
/// [`Provider::profiles`](crate::Provider::profiles) to describe a new model, or to correct a
/// built-in row. Clones are cheap.
///
/// ```
/// use model_wire::{ModelProfiles, Provider, Wire};
/// use turn_core::Model;
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let profiles = ModelProfiles::from_toml(
///     r#"
///     [[model_profiles]]
///     model = "acme-*"
///     context_window = 500_000
///     thinking = { enable_thinking = true }
///     "#,
/// )?;
/// let provider = Provider::new(Wire::Chat, "https://acme.example/v1").profiles(profiles);
/// assert_eq!(provider.model("acme-large")?.capabilities().context_window, 500_000);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Default)]
pub struct ModelProfiles(Vec<Arc<Row>>);

/// The facts by which a row selects a model.
pub(crate) struct Selection<'a> {
    /// Everything that the model goes by, such as its family and the name of its deployment.
    pub(crate) model_names: &'a [&'a ModelName],
    /// Everything that the provider goes by, such as its name and its host.
    pub(crate) provider_names: &'a [&'a str],
    pub(crate) wire: Wire,
}

/// The conditions of a row, and the keys that it sets. An empty condition selects everything.
#[derive(Debug, Default)]
struct Row {
    models: Vec<WildMatch>,
    from: Option<Version>,
    providers: Vec<WildMatch>,
    wires: Vec<Wire>,
    keys: Keys,
}

impl ModelProfiles {
    /// Reads TOML that consists of `[[model_profiles]]` tables.
    ///
    /// # Errors
    ///
    /// Returns [`ProfileError::Syntax`] if `text` is not such TOML, and otherwise the errors of
    /// [`new`](Self::new).
    pub fn from_toml(text: &str) -> Result<Self, ProfileError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            model_profiles: Vec<Map<String, Value>>,
        }
        let file: File =
            toml::from_str(text).map_err(|error| ProfileError::Syntax(error.to_string()))?;
        Self::new(file.model_profiles)
    }

    /// Reads rows that have already been parsed, for example from your own config.
    ///
    /// # Errors
    ///
    /// Returns [`ProfileError::Key`] for the first unknown key or invalid value.
    pub fn new(rows: impl IntoIterator<Item = Map<String, Value>>) -> Result<Self, ProfileError> {
        let rows = (1..).zip(rows).map(|(number, table)| Row::read(number, &table).map(Arc::new));
        Ok(Self(rows.collect::<Result<_, _>>()?))
    }

    /// Adds a row that selects every model. The caller must make sure that its keys are valid.
    pub(crate) fn push_unconditional(&mut self, keys: Keys) {
        self.0.push(Arc::new(Row { keys, ..Row::default() }));
    }

    pub(crate) fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Returns the keys of every row that selects the model. A later row's value replaces an
    /// earlier one's.
    pub(crate) fn keys_for(&self, selection: &Selection<'_>) -> Keys {
        let rows = self.0.iter().filter(|row| row.selects(selection));
        rows.flat_map(|row| row.keys.clone()).collect()
    }

    /// Returns the keys of the rows that have no condition.
    pub(crate) fn unconditional_keys(&self) -> Keys {
        let rows = self.0.iter().filter(|row| row.is_unconditional());
        rows.flat_map(|row| row.keys.clone()).collect()
    }

    /// Returns whether any row selects this model by its name.
    pub(crate) fn knows(&self, name: &ModelName) -> bool {
        self.0.iter().any(|row| !row.models.is_empty() && row.selects_name(name))
    }
}

impl Row {
    fn read(number: usize, table: &Map<String, Value>) -> Result<Self, ProfileError> {
        let mut row = Self::default();
        for (key, value) in table {
            row.add(key, value).map_err(|reason| {
                let condition = ["model", "provider", "wire"].iter().find_map(|it| table.get(*it));
                ProfileError::Key {
                    row: number,
                    applies_to: condition.map_or("every model".to_owned(), Value::to_string),
                    key: key.clone(),
                    reason,
                }
            })?;
        }
        Ok(row)
    }

    fn add(&mut self, key: &str, value: &Value) -> Result<(), String> {
        let patterns = || -> Result<_, String> {
            Ok(texts(value)?.iter().map(|it| WildMatch::new(&it.to_lowercase())).collect())
        };
        match key {
            "model" => self.models = patterns()?,
            "provider" => self.providers = patterns()?,
            "from" => {
                let version = value.as_str().and_then(parse_version);
                self.from = Some(version.ok_or("expected a version in quotes, such as \"5.6\"")?);
            }
            "wire" => {
                let wires = Vec::deserialize(Value::from(texts(value)?));
                self.wires = wires.map_err(|error| error.to_string())?;
            }
            _ => {
                Profile::check(key, value)?;
                self.keys.insert(key.to_owned(), value.clone());
            }
        }
        Ok(())
    }

    fn selects(&self, selection: &Selection<'_>) -> bool {
        selection.model_names.iter().any(|name| self.selects_name(name))
            && matches_any(&self.providers, selection.provider_names)
            && (self.wires.is_empty() || self.wires.contains(&selection.wire))
    }

    fn selects_name(&self, name: &ModelName) -> bool {
        matches_any(&self.models, &[name.full(), name.bare()])
            && (self.from.is_none() || name.version() >= self.from)
    }

    fn is_unconditional(&self) -> bool {
        self.models.is_empty()
            && self.from.is_none()
            && self.providers.is_empty()
            && self.wires.is_empty()
    }
}

fn matches_any(patterns: &[WildMatch], names: &[&str]) -> bool {
    patterns.is_empty()
        || patterns.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)))
}

/// Reads one text or a list of texts.
fn texts(value: &Value) -> Result<Vec<&str>, String> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let texts: Option<Vec<_>> = values.iter().map(Value::as_str).collect();
    let texts = texts.filter(|texts| !texts.is_empty());
    texts.ok_or_else(|| "expected a text, or a list with at least one".to_owned())
}

fn parse_version(text: &str) -> Option<Version> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}
