//! Encodes new lines for a file whose encoding is unknown.
//!
//! The model is shown U+FFFD in place of such a file's accented letters. When it copies a word or a
//! line that contains one, the original bytes must be restored.

use std::{borrow::Cow, collections::HashMap};

use super::text::{Line, Text};

pub(super) const ONLY_ASCII: &str = "it is not UTF-8, so only ASCII can be written into it";

/// The original bytes of the non-ASCII lines and words that an edit replaces.
pub(super) struct OriginalBytes<'a> {
    has_unknown_encoding: bool,
    /// The bytes, keyed by the text that the model was shown. The value is `None` if different
    /// bytes were shown as the same text.
    by_shown_text: HashMap<Cow<'a, str>, Option<&'a [u8]>>,
}

impl<'a> OriginalBytes<'a> {
    pub(super) fn new(text: &Text<'_>, replaced: &[Line<'a>]) -> Self {
        let has_unknown_encoding = text.has_unknown_encoding();
        let mut by_shown_text = HashMap::new();
        if has_unknown_encoding {
            let pieces = replaced.iter().flat_map(|line| words(line.text).chain([line.text]));
            for bytes in pieces.filter(|piece| !piece.is_ascii()) {
                let original =
                    by_shown_text.entry(String::from_utf8_lossy(bytes)).or_insert(Some(bytes));
                if *original != Some(bytes) {
                    *original = None;
                }
            }
        }
        Self { has_unknown_encoding, by_shown_text }
    }

    /// Returns the bytes to write for a new line. Fails if the line would mix two encodings in one
    /// file.
    pub(super) fn encode_line(&self, line: &str) -> Result<Vec<u8>, String> {
        if !self.has_unknown_encoding {
            return Ok(line.into());
        }
        let find = |shown: &[u8]| *self.by_shown_text.get(str::from_utf8(shown).ok()?)?;
        if let Some(whole) = find(line.as_bytes()) {
            return Ok(whole.into());
        }
        let words = words(line.as_bytes())
            .map(|word| if word.is_ascii() { Some(word) } else { find(word) });
        Ok(words.collect::<Option<Vec<_>>>().ok_or(ONLY_ASCII)?.concat())
    }
}

/// Splits `line` into its words and the text between them.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    line.chunk_by(move |a, b| is_letter(a) == is_letter(b))
}
