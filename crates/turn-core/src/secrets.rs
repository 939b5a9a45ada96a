//! Masks API keys and other secrets in text and JSON.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;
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
    /// The lists whose secrets are masked too, including those that are added later.
    lists: Vec<SecretList>,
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
        let mut lists = self.lists.clone();
        let is_new =
            |list: &&SecretList| !self.lists.iter().any(|known| Arc::ptr_eq(&known.0, &list.0));
        lists.extend(more.lists.iter().filter(is_new).cloned());
        Self { has_masked: self.has_masked.clone(), rotating, lists, ..all }
    }

    /// Masks every secret in `text`.
    pub fn redact(&self, text: &mut String) {
        let matches = self.find(text);
        if !matches.is_empty() {
            *text = self.mask_range(text, 0..text.len(), &matches);
        }
    }

    /// Masks every secret in a JSON text.
    ///
    /// An escape sequence such as `\/` hides a secret from a plain search, but not from whoever
    /// parses the JSON. If the text contains both such escapes and a secret, it is first rewritten
    /// without them.
    pub fn redact_json(&self, json: &mut String) {
        if (json.contains("\\u") || json.contains("\\/"))
            && !self.is_empty()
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
        self.for_each_pattern(text.contains('\\'), |pattern, _| {
            appears = appears || text.contains(pattern)
        });
        appears
    }

    /// Returns whether some secret occurs less often in the `new` texts than in the `old` ones.
    pub fn any_removed(&self, old: &[impl AsRef<str>], new: &[impl AsRef<str>]) -> bool {
        fn count(texts: &[impl AsRef<str>], pattern: &str) -> usize {
            texts.iter().map(|text| text.as_ref().matches(pattern).count()).sum()
        }
        let mut is_removed = false;
        self.for_each_pattern(true, |pattern, _| {
            is_removed |= count(new, pattern) < count(old, pattern)
        });
        is_removed
    }

    /// Returns whether there is currently nothing to mask.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
            && self.rotating.iter().all(|keys| keys.lock().is_empty())
            && self.lists.iter().all(|list| list.0.read().is_empty())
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
    /// only the values that it had when [`and`](Self::and) was called. The secrets of a
    /// [`SecretList`] are not included.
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

    /// Returns the secrets in `text`, in order. Secrets that overlap form one match.
    pub(crate) fn find(&self, text: &str) -> Vec<Match> {
        let mut matches = Vec::new();
        self.for_each_pattern(text.contains('\\'), |pattern, label_length| {
            // `contains` is several times faster than `match_indices`, and usually finds nothing.
            if text.contains(pattern) {
                matches.extend(text.match_indices(pattern).map(|(start, _)| Match {
                    start,
                    value: start + label_length..start + pattern.len(),
                }));
            }
        });
        matches.sort_by_key(|found| found.value.start);
        matches.dedup_by(|next, previous| {
            let overlaps = next.value.start < previous.value.end;
            if overlaps {
                previous.start = previous.start.min(next.start);
                previous.value.end = previous.value.end.max(next.value.end);
            }
            overlaps
        });
        matches
    }

    /// Returns the start of the longest suffix of `text` that more text could turn into a secret.
    pub(crate) fn find_unfinished(&self, text: &str) -> Option<usize> {
        let text = text.as_bytes();
        let mut earliest = text.len();
        self.for_each_pattern(text.contains(&b'\\'), |pattern, _| {
            let pattern = pattern.as_bytes();
            let mut starts = (text.len() + 1).saturating_sub(pattern.len())..earliest;
            let begins_pattern =
                |start: &usize| text[*start] == pattern[0] && pattern.starts_with(&text[*start..]);
            earliest = starts.find(begins_pattern).unwrap_or(earliest);
        });
        (earliest < text.len()).then_some(earliest)
    }

    /// Returns `text[range]`, with a mask in place of each part of it that lies in one of `matches`.
    pub(crate) fn mask_range(&self, text: &str, range: Range<usize>, matches: &[Match]) -> String {
        let mut masked = String::with_capacity(range.len());
        let mut position = range.start;
        for Match { value, .. } in matches {
            let hidden = value.start.max(position)..value.end.min(range.end);
            if !hidden.is_empty() {
                masked.push_str(&text[position..hidden.start]);
                masked.push_str(Self::MASK);
                position = hidden.end;
                self.note_masked();
            }
        }
        masked + &text[position..range.end]
    }

    /// Calls `visit` with each text to search for, and the length of the label that it starts with.
    ///
    /// Tools often return JSON, in which some characters of a secret are escaped. If the text to search
    /// `has_escapes`, that form is visited too.
    fn for_each_pattern(&self, has_escapes: bool, mut visit_one: impl FnMut(&str, usize)) {
        let mut visit = |pattern: &str, label_length: usize| {
            visit_one(pattern, label_length);
            if has_escapes && pattern.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
                visit_one(&json_escaped(pattern), json_escaped(&pattern[..label_length]).len());
            }
        };
        for secret in self.iter() {
            visit(secret, 0);
        }
        for keys in &self.rotating {
            for key in keys.lock().iter() {
                visit(key, 0);
            }
        }
        for list in &self.lists {
            for (pattern, label_length) in list.0.read().iter() {
                visit(pattern, *label_length);
            }
        }
    }
}

/// Returns `text` as it appears between the quotes of a JSON string.
fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The place of a secret in a text.
pub(crate) struct Match {
    /// Where the secret's label starts. Without a label, this is where the value starts.
    pub(crate) start: usize,
    /// The bytes to mask.
    pub(crate) value: Range<usize>,
}

/// Secrets that are discovered while a session runs, such as those in a project's `.env` file.
///
/// Clones share the list. A secret is never removed, because an old value can reappear in a diff or
/// a log. The list holds up to 10,000 secrets, and ignores any more.
#[derive(Clone, Default)]
pub struct SecretList(Arc<RwLock<BTreeMap<String, usize>>>);

impl SecretList {
    const MAX_SECRETS: usize = 10_000;

    /// Masks `value` wherever it appears, unless it is too short or a placeholder.
    pub fn add(&self, value: &str) {
        if Secrets::is_worth_masking(value) {
            self.add_after("", value);
        }
    }

    /// Masks `value` only where it directly follows `label`, as in `DB_PASSWORD=` and `hunter2`.
    /// Use this for a value that could also be ordinary text.
    pub fn add_after(&self, label: &str, value: &str) {
        let mut patterns = self.0.write();
        if !value.is_empty() && patterns.len() < Self::MAX_SECRETS {
            patterns.insert(format!("{label}{value}"), label.len());
        }
    }

    /// Returns secrets that mask the values in this list, including values that are added later.
    pub fn secrets(&self) -> Secrets {
        Secrets { lists: vec![self.clone()], ..Secrets::default() }
    }
}

impl fmt::Debug for SecretList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretList({})", self.0.read().len())
    }
}

impl<S: Into<String>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut values: Vec<String> = values.into_iter().map(Into::into).collect();
        values.retain(|value| Self::is_worth_masking(value));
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
