//! Replaces all of a file's text.

use super::{text::Text, unknown_encoding::Spellings};

/// Gives `new` in the file's encoding and line ends, as the model can see neither.
pub(crate) fn rewrite(text: &Text<'_>, new: &str) -> Result<Vec<u8>, String> {
    let old = text.lines();
    let count = |end: &[u8]| old.iter().filter(|line| line.end == end).count();
    let is_crlf = count(b"\r\n") > count(b"\n");
    let new = new.strip_prefix('\u{feff}').filter(|_| text.has_mark()).unwrap_or(new);

    let (spellings, mut body) = (Spellings::new(text, &old), Vec::with_capacity(new.len()));
    for (line, whole) in new.lines().zip(new.split_inclusive('\n')) {
        body.extend(spellings.spell(line)?);
        let end = &whole[line.len()..];
        body.extend(if is_crlf && end == "\n" { "\r\n" } else { end }.as_bytes());
    }
    Ok(text.encode(&body))
}
