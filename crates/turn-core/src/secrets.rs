use std::{fmt, sync::Arc};

/// Keys that must not be shown or stored. `Debug` prints none of them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(Arc<[String]>);

impl Secrets {
    /// What stands in a secret's place.
    pub const MASK: &str = "[redacted]";

    /// A shorter value is a placeholder, such as `EMPTY`, and masking it would damage plain text.
    pub const MIN_LENGTH: usize = 10;

    /// Masks every secret in `text`.
    pub fn redact(&self, text: &mut String) {
        for secret in self.iter() {
            if text.contains(secret) {
                *text = text.replace(secret, Self::MASK);
            }
        }
    }

    /// Whether [`redact`](Self::redact) would change `text`.
    pub fn appear_in(&self, text: &str) -> bool {
        self.iter().any(|secret| text.contains(secret))
    }

    /// The secrets, longest first.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl<S: Into<String>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut values: Vec<String> = values.into_iter().map(Into::into).collect();
        values.retain(|value| value.len() >= Self::MIN_LENGTH);
        // A secret that holds another must go first, or its other half would show.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values.into())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({})", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_whole_secrets_and_spares_placeholders() {
        let secrets: Secrets = ["sk-12345678", "EMPTY", "sk-12345678-admin"].into_iter().collect();
        let mut text = "EMPTY sk-12345678-admin, sk-12345678".to_owned();
        secrets.redact(&mut text);
        assert_eq!(text, "EMPTY [redacted], [redacted]");
        assert_eq!(format!("{secrets:?}"), "Secrets(2)");
    }
}
