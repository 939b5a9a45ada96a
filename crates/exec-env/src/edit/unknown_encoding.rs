//! Writes into a file whose encoding is unknown, and so was shown with U+FFFD for its accents.

use std::{borrow::Cow, collections::HashMap};

use super::text::{Line, Text};

pub(super) const ONLY_ASCII: &str = "it is not UTF-8, so only ASCII can be written into it";

/// The bytes behind the lines and words that an edit replaces, by how they were shown.
pub(super) struct Spellings<'a> {
    is_needed: bool,
    /// `None` stands for two that look alike.
    known: HashMap<Cow<'a, str>, Option<&'a [u8]>>,
}

impl<'a> Spellings<'a> {
    pub(super) fn new(text: &Text<'_>, replaced: &[Line<'a>]) -> Self {
        let (is_needed, mut known) = (text.has_unknown_encoding(), HashMap::new());
        let lines = replaced.iter().filter(|_| is_needed).map(|line| line.text);
        for bytes in lines.flat_map(|line| words(line).chain([line])).filter(|it| !it.is_ascii()) {
            let spelling = known.entry(String::from_utf8_lossy(bytes)).or_insert(Some(bytes));
            spelling.take_if(|other| *other != bytes);
        }
        Self { is_needed, known }
    }

    /// The bytes for a new line. It is refused if it would mix two encodings in one file.
    pub(super) fn spell(&self, line: &str) -> Result<Vec<u8>, String> {
        if !self.is_needed {
            return Ok(line.into());
        }
        let find = |shown: &[u8]| *self.known.get(str::from_utf8(shown).ok()?)?;
        if let Some(whole) = find(line.as_bytes()) {
            return Ok(whole.into());
        }
        let words =
            words(line.as_bytes()).map(|it| if it.is_ascii() { Some(it) } else { find(it) });
        Ok(words.collect::<Option<Vec<_>>>().ok_or(ONLY_ASCII)?.concat())
    }
}

/// The words, and what lies between them.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    line.chunk_by(move |a, b| is_letter(a) == is_letter(b))
}
