//! Replaces all of a file's text.

use super::{text::Text, unknown_encoding::OriginalBytes};

/// Returns `new` converted to the file's encoding and line endings, because the model can see
/// neither.
pub(crate) fn rewrite(text: &Text<'_>, new: &str) -> Result<Vec<u8>, String> {
    let old = text.lines();
    let count = |end: &[u8]| old.iter().filter(|line| line.end == end).count();
    let is_crlf = count(b"\r\n") > count(b"\n");
    let new = new.strip_prefix('\u{feff}').filter(|_| text.has_bom()).unwrap_or(new);

    let original_bytes = OriginalBytes::new(text, &old);
    let mut body = Vec::with_capacity(new.len());
    for (line, line_with_ending) in new.lines().zip(new.split_inclusive('\n')) {
        body.extend(original_bytes.encode_line(line)?);
        let end = &line_with_ending[line.len()..];
        body.extend(if is_crlf && end == "\n" { "\r\n" } else { end }.as_bytes());
    }
    Ok(text.encode(&body))
}
