//! Splits a file's bytes into lines, so that everything that is not edited is written back
//! unchanged.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use turn_core::Secrets;

/// The contents of a text file.
///
/// UTF-16 is converted to UTF-8. Text in UTF-8, or in any other encoding that is compatible with
/// ASCII, is kept as it is.
pub(crate) struct Text<'a> {
    encoding: &'static Encoding,
    /// The byte order mark, which is empty if the file has none.
    bom: &'a [u8],
    /// The text after the byte order mark.
    body: Cow<'a, [u8]>,
    has_unknown_encoding: bool,
    /// The secrets that were masked when the model was shown the file.
    secrets: Secrets,
    /// Whether the file has changed since the model last saw it.
    pub(crate) has_unseen_change: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) text: &'a [u8],
    /// The line ending. Only the last line's can be empty.
    pub(super) end: &'a [u8],
}

impl<'a> Text<'a> {
    /// Decodes a file's contents. Fails if the file is binary, or is invalid UTF-16.
    pub(crate) fn decode(bytes: &'a [u8], secrets: Secrets) -> Result<Self, String> {
        if is_binary(bytes) {
            return Err("it is a binary file".to_owned());
        }
        let (encoding, length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (bom, body) = bytes.split_at(length);
        let body: Cow<'_, [u8]> = if encoding == UTF_8 {
            body.into()
        } else {
            let text = encoding.decode_without_bom_handling_and_without_replacement(body);
            text.ok_or("it is not valid UTF-16")?.into_owned().into_bytes().into()
        };
        let has_unknown_encoding = str::from_utf8(&body).is_err();
        Ok(Self { encoding, bom, body, has_unknown_encoding, secrets, has_unseen_change: false })
    }

    pub(super) fn body(&self) -> &[u8] {
        &self.body
    }

    pub(super) fn lines(&self) -> Vec<Line<'_>> {
        let lines = self.body.split_inclusive(|byte| *byte == b'\n').map(|line| {
            let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            Line { text, end: &line[text.len()..] }
        });
        lines.collect()
    }

    /// Returns a line as `read_file` shows it, which is the only form that the model can quote.
    pub(super) fn as_shown<'b>(&self, line: &Line<'b>) -> Cow<'b, str> {
        let mut shown = String::from_utf8_lossy(line.text);
        if self.secrets.appear_in(&shown) {
            self.secrets.redact(shown.to_mut());
        }
        shown
    }

    /// Returns whether `new_body` lacks a secret that this text contains.
    pub(super) fn would_lose_secret(&self, new_body: &[u8]) -> bool {
        let [old, new] = [&self.body, new_body].map(String::from_utf8_lossy);
        self.secrets.any_removed(&[old], &[new])
    }

    /// Returns whether the file is neither valid UTF-8 nor UTF-16.
    pub(super) fn has_unknown_encoding(&self) -> bool {
        self.has_unknown_encoding
    }

    pub(super) fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }

    /// Returns the bytes of a file that holds `body`, with this file's encoding and byte order
    /// mark.
    pub(super) fn encode(&self, body: &[u8]) -> Vec<u8> {
        if self.encoding == UTF_8 {
            return [self.bom, body].concat();
        }
        let bytes = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        let body = String::from_utf8_lossy(body);
        self.bom.iter().copied().chain(body.encode_utf16().flat_map(bytes)).collect()
    }
}

/// Returns the line ending for new text at line `index`: that line's own, or else the previous
/// line's, or else LF.
pub(super) fn line_ending_near<'a>(lines: &[Line<'a>], index: usize) -> &'a [u8] {
    let ends = lines.iter().take(index + 1).rev().map(|line| line.end);
    ends.take(2).find(|end| !end.is_empty()).unwrap_or(b"\n")
}

/// Returns whether a file is binary. As in git, that means a NUL near its start, except that a file
/// with a byte order mark always counts as text.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && bytes.iter().take(8000).any(|byte| *byte == 0)
}
