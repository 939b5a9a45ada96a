//! Masks API keys and other secrets in text and JSON.

use std::{
    cmp::Reverse,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde_json::Value;

use crate::rotating_key::RecentKeys;

/// A set of secrets, such as API keys, that must not be shown or stored. `Debug` prints only their
/// number.
#[derive(Clone, Default)]
pub struct Secrets {
    /// The fixed secrets, longest first.
    values: Arc<[String]>,
    /// The recent values of each rotating key, which may change at any time.
    rotating: Vec<RecentKeys>,
    /// Whether any secret has been masked. Clones share this flag.
    has_masked: Arc<AtomicBool>,
}

impl Secrets {
    /// The text that replaces a secret.
    pub const MASK: &str = "[redacted]";

    /// The minimum length of a secret, in bytes. A shorter value is taken for a placeholder, such
    /// as `EMPTY`, because masking it would damage ordinary text.
    pub const MIN_LENGTH: usize = 10;

    /// Returns the union of these secrets and `more`.
    ///
    /// The result shares its [`has_masked`](Self::has_masked) flag with `self`, but not with
    /// `more`.
    #[must_use]
    pub fn and(&self, more: &Self) -> Self {
        let mut rotating = self.rotating.clone();
        let is_new =
            |keys: &&RecentKeys| !self.rotating.iter().any(|known| Arc::ptr_eq(known, keys));
        rotating.extend(more.rotating.iter().filter(is_new).cloned());
        let latest = rotating.iter().flat_map(|keys| keys.lock().clone());
        let all: Self = self.iter().chain(more.iter()).map(str::to_owned).chain(latest).collect();
        Self { has_masked: self.has_masked.clone(), rotating, ..all }
    }

    /// Masks every secret in `text`.
    pub fn redact(&self, text: &mut String) {
        self.for_each_secret(|secret| {
            if text.contains(secret) {
                *text = text.replace(secret, Self::MASK);
                self.note_masked();
            }
        });
    }

    /// Masks every secret in a JSON text.
    ///
    /// An escape sequence such as `\/` hides a secret from a plain search, but not from whoever
    /// parses the JSON. If the text contains both such escapes and a secret, it is first rewritten
    /// without them.
    pub fn redact_json(&self, json: &mut String) {
        if !(self.values.is_empty() && self.rotating.is_empty())
            && (json.contains("\\u") || json.contains("\\/"))
            && let Ok(plain) = serde_json::from_str::<Value>(json).map(|value| value.to_string())
            && self.appear_in(&plain)
        {
            *json = plain;
        }
        self.redact(json);
    }

    /// Masks every secret in the string values of `value`, at any depth. Object keys are not
    /// changed.
    pub fn redact_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact(text),
            Value::Array(items) => {
                for item in items {
                    self.redact_value(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.redact_value(field);
                }
            }
            _ => {}
        }
    }

    /// Returns whether [`redact`](Self::redact) would change `text`.
    pub fn appear_in(&self, text: &str) -> bool {
        let mut appears = false;
        self.for_each_secret(|secret| appears |= text.contains(secret));
        appears
    }

    /// Returns whether this value or any of its clones has masked a secret. Until that happens, an
    /// occurrence of [`MASK`](Self::MASK) is ordinary text and hides nothing.
    pub fn has_masked(&self) -> bool {
        self.has_masked.load(Relaxed)
    }

    /// Records that a secret has been masked, for example in the earlier part of a resumed session.
    pub fn note_masked(&self) {
        self.has_masked.store(true, Relaxed);
    }

    /// Returns the secrets, longest first. For a [`RotatingKey`](crate::RotatingKey), this includes
    /// only the values that it had when [`and`](Self::and) was called.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(String::as_str)
    }

    /// Creates secrets that mask whichever values `keys` holds at the time of masking.
    pub(crate) fn from_rotating(keys: RecentKeys) -> Self {
        Self { rotating: vec![keys], ..Self::default() }
    }

    /// Returns whether `value` could be a real secret, as opposed to a placeholder.
    pub(crate) fn is_worth_masking(value: &str) -> bool {
        value.len() >= Self::MIN_LENGTH && !is_placeholder(value)
    }

    /// Calls `visit` with each fixed secret, and then with each recent value of the rotating keys.
    fn for_each_secret(&self, mut visit: impl FnMut(&str)) {
        for secret in self.iter() {
            visit(secret);
        }
        for keys in &self.rotating {
            for key in keys.lock().iter() {
                visit(key);
            }
        }
    }
}

impl<S: Into<String>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut values: Vec<String> = values.into_iter().map(Into::into).collect();
        values.retain(|value| Self::is_worth_masking(value));
        // If one secret contains another, the longer one must be masked first. Otherwise the rest
        // of it would stay visible.
        values.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        values.dedup();
        Self { values: values.into(), ..Self::default() }
    }
}

/// Returns whether `value` is a placeholder such as `not-needed`, which people set as the key for a
/// local server that accepts any key.
fn is_placeholder(value: &str) -> bool {
    const WORDS: &str = "any api dummy empty fake here is key local needed no none not placeholder \
                         required sk token unused used your";
    let is_known = |word: &str| WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    value.split(['-', '_', ' ']).all(is_known)
}

impl PartialEq for Secrets {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Eq for Secrets {}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({})", self.values.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_whole_secrets_and_spares_placeholders() {
        let keys =
            ["sk-12345678", "EMPTY", "not-needed", "sk-no-key-required", "sk-12345678-admin"];
        let secrets: Secrets = keys.into_iter().collect();
        let mut text = "EMPTY not-needed sk-12345678-admin, sk-12345678".to_owned();
        secrets.redact(&mut text);
        assert_eq!(text, "EMPTY not-needed [redacted], [redacted]");
        assert_eq!(format!("{secrets:?}"), "Secrets(2)");
    }

    #[test]
    fn a_secret_in_json_is_masked_even_if_escaped() {
        let secrets: Secrets = ["sk-1234/5678"].into_iter().collect();
        for key in ["sk-1234/5678", r"sk-1234\/5678", r"s\u006b-1234/5678"] {
            let mut json = format!(r#"{{"a":"{key}"}}"#);
            secrets.redact_json(&mut json);
            assert_eq!(json, r#"{"a":"[redacted]"}"#);
        }
    }
}
