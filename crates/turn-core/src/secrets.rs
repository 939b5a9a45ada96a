use std::{
    cmp::Reverse,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde_json::Value;

use crate::rotating_key::Recent;

/// Keys that must not be shown or stored. `Debug` prints none of them.
#[derive(Clone, Default)]
pub struct Secrets {
    values: Arc<[String]>,
    rotating: Vec<Recent>,
    has_masked: Arc<AtomicBool>,
}

impl Secrets {
    /// What stands in a secret's place.
    pub const MASK: &str = "[redacted]";

    /// A shorter value is a placeholder, such as `EMPTY`, and masking it would damage plain text.
    pub const MIN_LENGTH: usize = 10;

    /// These and `more`. What the result masks counts for [`has_masked`](Self::has_masked) here too.
    #[must_use]
    pub fn and(&self, more: &Self) -> Self {
        let mut rotating = self.rotating.clone();
        let is_new = |new: &&Recent| !self.rotating.iter().any(|it| Arc::ptr_eq(it, new));
        rotating.extend(more.rotating.iter().filter(is_new).cloned());
        let latest = rotating.iter().flat_map(|keys| keys.lock().clone());
        let all: Self = self.iter().chain(more.iter()).map(str::to_owned).chain(latest).collect();
        Self { has_masked: self.has_masked.clone(), rotating, ..all }
    }

    /// Masks every secret in `text`.
    pub fn redact(&self, text: &mut String) {
        self.for_each(|secret| {
            if text.contains(secret) {
                *text = text.replace(secret, Self::MASK);
                self.note_masked();
            }
        });
    }

    /// The same for JSON, in which an escape hides a secret from a search but not from a reader.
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

    /// The same for every string in `value`.
    pub fn redact_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.redact_value(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.redact_value(it)),
            _ => {}
        }
    }

    /// Whether [`redact`](Self::redact) would change `text`.
    pub fn appear_in(&self, text: &str) -> bool {
        let mut appears = false;
        self.for_each(|secret| appears |= text.contains(secret));
        appears
    }

    /// Whether these or their clones have masked anything. Until then, the mask is just a word.
    pub fn has_masked(&self) -> bool {
        self.has_masked.load(Relaxed)
    }

    /// Says that something was masked, as in the earlier part of a resumed session.
    pub fn note_masked(&self) {
        self.has_masked.store(true, Relaxed);
    }

    /// The secrets, longest first. Of a [`RotatingKey`](crate::RotatingKey), these are the ones that
    /// it had given when [`and`](Self::and) was called.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(String::as_str)
    }

    pub(crate) fn following(keys: Recent) -> Self {
        Self { rotating: vec![keys], ..Self::default() }
    }

    pub(crate) fn is_worth_masking(value: &str) -> bool {
        value.len() >= Self::MIN_LENGTH && !is_placeholder(value)
    }

    fn for_each(&self, mut visit: impl FnMut(&str)) {
        self.iter().for_each(&mut visit);
        self.rotating.iter().for_each(|keys| keys.lock().iter().for_each(|key| visit(key)));
    }
}

impl<S: Into<String>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut values: Vec<String> = values.into_iter().map(Into::into).collect();
        values.retain(|value| Self::is_worth_masking(value));
        // A secret that holds another must go first, or its other half would show.
        values.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
        values.dedup();
        Self { values: values.into(), ..Self::default() }
    }
}

/// What people set as the key of a local server that takes any, such as `not-needed`.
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
