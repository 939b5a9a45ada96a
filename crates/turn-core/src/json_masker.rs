//! Masks secrets in JSON that arrives in pieces.

use serde_json::Value;

use crate::{Masker, Secrets};

/// The length of an escape such as `\u00e9`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// Masks a stream of JSON text, such as the arguments of a call.
///
/// An escape such as `\/` or `\u006b` hides a secret from a plain search, but not from whoever parses
/// the JSON. So each escape is first rewritten in its plainest form.
///
/// ```
/// use turn_core::{JsonMasker, Secrets};
///
/// let mut masker = JsonMasker::new(Secrets::from_iter(["sk-1234/5678"]));
/// assert_eq!(masker.push(r#"{"key":"s\u00"#), r#"{"key":""#);
/// assert_eq!(masker.push(r#"6b-1234\/5678"}"#), r#"[redacted]"}"#);
/// ```
#[derive(Debug, Clone, Default)]
pub struct JsonMasker {
    masker: Masker,
    /// The start of an escape whose end has not arrived yet.
    unfinished_escape: String,
}

impl JsonMasker {
    /// Creates a masker for a new stream.
    pub fn new(secrets: Secrets) -> Self {
        Self { masker: Masker::new(secrets), unfinished_escape: String::new() }
    }

    /// Adds a piece, and returns the masked text that is now safe to show.
    pub fn push(&mut self, piece: &str) -> String {
        let text = std::mem::take(&mut self.unfinished_escape) + piece;
        let (mut plain, mut rest) = (String::with_capacity(text.len()), text.as_str());
        while let Some(start) = rest.find('\\') {
            plain.push_str(&rest[..start]);
            rest = &rest[start..];
            let Some(length) = escape_length(rest) else {
                rest.clone_into(&mut self.unfinished_escape);
                return self.masker.push(&plain);
            };
            let (escape, after) = rest.split_at(length);
            plain.push_str(plainest_form(escape).as_deref().unwrap_or(escape));
            rest = after;
        }
        self.masker.push(&(plain + rest))
    }

    /// Returns the masked text that was held back. Call this when no more text can follow.
    pub fn flush(&mut self) -> String {
        self.masker.push(&std::mem::take(&mut self.unfinished_escape)) + &self.masker.flush()
    }
}

/// Returns the length of the escape that `text` starts with, or `None` if its end is missing.
fn escape_length(text: &str) -> Option<usize> {
    let length = match text.as_bytes() {
        // A character outside the Basic Multilingual Plane takes a pair of escapes.
        [_, b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => {
            2 * UNICODE_ESCAPE_BYTES
        }
        [_, b'u', ..] => UNICODE_ESCAPE_BYTES,
        _ => 2,
    };
    (length <= text.len()).then(|| text.ceil_char_boundary(length))
}

/// Returns the escape as `serde_json` would write its character, or `None` if it needs no rewriting.
fn plainest_form(escape: &str) -> Option<String> {
    if !escape.starts_with(r"\u") && escape != r"\/" {
        return None;
    }
    let quoted = serde_json::from_str::<Value>(&format!("\"{escape}\"")).ok()?.to_string();
    Some(quoted[1..quoted.len() - 1].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_split_gives_the_same_masked_json() {
        let secrets = Secrets::from_iter(["sk-1234/5678", "pass\"word\n😀"]);
        let json =
            r#"["s\u006b-1234\/5678","pass\u0022word\u000a\ud83d\ude00","\\u00e9 \u00e9 é"]"#;
        let expected = r#"["[redacted]","[redacted]","\\u00e9 é é"]"#;
        let boundaries = || (0..json.len()).filter(|index| json.is_char_boundary(*index));
        for first in boundaries() {
            for second in boundaries().filter(|second| *second >= first) {
                let mut masker = JsonMasker::new(secrets.clone());
                let pieces = [&json[..first], &json[first..second], &json[second..]];
                let shown = pieces.map(|piece| masker.push(piece)).concat() + &masker.flush();
                assert_eq!(shown, expected, "{pieces:?}");
            }
        }
    }

    #[test]
    fn a_broken_escape_is_passed_on_unchanged() {
        let mut masker = JsonMasker::default();
        let json = r"\é \uzzzé \ud83d abcdef \u00";
        assert_eq!(masker.push(json) + &masker.flush(), json);
    }
}
