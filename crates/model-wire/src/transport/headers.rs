//! Builds headers, and marks those that hold a key.

use reqwest::header::{self, HeaderName, HeaderValue};

/// The header in which a provider expects its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyHeader {
    /// `Authorization: Bearer KEY`
    Bearer,
    /// `x-api-key: KEY`
    XApiKey,
}

impl KeyHeader {
    /// Returns the header for `key`, or `None` if the key has a character that no key has.
    pub(crate) fn with(self, key: &str) -> Option<(HeaderName, HeaderValue)> {
        let (name, text) = match self {
            Self::Bearer => (header::AUTHORIZATION, format!("Bearer {key}")),
            Self::XApiKey => (HeaderName::from_static("x-api-key"), key.to_owned()),
        };
        Some((name, value(&text, true).filter(|_| key.is_ascii())?))
    }
}

/// Returns `text` as a header's value, or `None` if HTTP forbids it.
pub(crate) fn value(text: &str, is_secret: bool) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text.trim()).ok()?;
    value.set_sensitive(is_secret);
    Some(value)
}

/// Returns whether a header or a query parameter with this name probably holds a key.
pub(crate) fn names_a_key(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let endings = ["auth", "authorization", "cookie", "key", "password", "secret", "sig", "token"];
    endings.iter().any(|ending| name.ends_with(ending))
}
