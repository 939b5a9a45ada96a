//! A file's bytes as lines, such that all that is not edited comes back as it was.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use turn_core::Secrets;

/// Text in UTF-8, or in any other encoding that agrees with ASCII and is then left as it is.
pub(crate) struct Text<'a> {
    encoding: &'static Encoding,
    mark: &'a [u8],
    body: Cow<'a, [u8]>,
    has_unknown_encoding: bool,
    /// What the model has seen masked.
    secrets: Secrets,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) text: &'a [u8],
    /// Only the last line can have none.
    pub(super) end: &'a [u8],
}

impl<'a> Text<'a> {
    pub(crate) fn decode(bytes: &'a [u8], secrets: Secrets) -> Result<Self, String> {
        if is_binary(bytes) {
            return Err("it is a binary file".to_owned());
        }
        let (encoding, length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (mark, body) = bytes.split_at(length);
        if encoding == UTF_8 {
            let has_unknown_encoding = str::from_utf8(body).is_err();
            return Ok(Self { encoding, mark, body: body.into(), has_unknown_encoding, secrets });
        }
        let text = encoding.decode_without_bom_handling_and_without_replacement(body);
        let text = text.ok_or("it is not valid UTF-16")?;
        let body = text.into_owned().into_bytes().into();
        Ok(Self { encoding, mark, body, has_unknown_encoding: false, secrets })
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

    /// A line as `read_file` shows it, which is all that the model can quote.
    pub(super) fn show<'b>(&self, line: &Line<'b>) -> Cow<'b, str> {
        let mut shown = String::from_utf8_lossy(line.text);
        if self.secrets.appear_in(&shown) {
            self.secrets.redact(shown.to_mut());
        }
        shown
    }

    /// Whether it is in some encoding that we do not know.
    pub(super) fn has_unknown_encoding(&self) -> bool {
        self.has_unknown_encoding
    }

    pub(super) fn has_mark(&self) -> bool {
        !self.mark.is_empty()
    }

    /// A file with this one's encoding and byte order mark.
    pub(super) fn encode(&self, body: &[u8]) -> Vec<u8> {
        if self.encoding == UTF_8 {
            return [self.mark, body].concat();
        }
        let bytes = if self.encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        let body = String::from_utf8_lossy(body);
        self.mark.iter().copied().chain(body.encode_utf16().flat_map(bytes)).collect()
    }
}

/// The line end that new text gets at line `place`: that line's own, or else the one before it.
pub(super) fn end_near<'a>(lines: &[Line<'a>], place: usize) -> &'a [u8] {
    let ends = lines.iter().take(place + 1).rev().map(|line| line.end);
    ends.take(2).find(|end| !end.is_empty()).unwrap_or(b"\n")
}

/// Goes by git's rule, a NUL near the start, but lets a byte order mark overrule it.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && bytes.iter().take(8000).any(|byte| *byte == 0)
}
