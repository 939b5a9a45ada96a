//! Decodes base64 data that holds text.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use encoding_rs::{Encoding, UTF_8};

/// The subtypes, and the suffixes after a `+`, that mean text under any top-level type.
const TEXT_SUBTYPES: [&str; 3] = ["json", "xml", "yaml"];

/// Returns the text in a blob, or `None` if the blob is binary or is not valid base64.
///
/// A blob is text if its media type says so. There are too many other text formats to list, so a
/// blob with no type or an `application/` type also counts if it looks like text.
/// A byte order mark takes precedence over the charset, and the default is UTF-8.
pub(super) fn decode_text(media_type: Option<&str>, base64: &str) -> Option<String> {
    let media_type = media_type.unwrap_or_default().to_ascii_lowercase();
    let (essence, parameters) = media_type.split_once(';').unwrap_or((&media_type, ""));
    let (top_level, subtype) = essence.trim().split_once('/').unwrap_or_default();
    let charset = charset(parameters);
    let is_declared_text = top_level == "text"
        || subtype.rsplit('+').next().is_some_and(|suffix| TEXT_SUBTYPES.contains(&suffix));
    let may_be_text = matches!(top_level, "" | "application") && subtype != "pdf";
    if !is_declared_text && !may_be_text {
        return None;
    }

    let bytes = decode_base64(base64)?;
    let (text, _, has_errors) = charset.unwrap_or(UTF_8).decode(&bytes);
    let is_binary = |c: char| c.is_control() && !c.is_ascii_whitespace();
    let looks_like_text = || !has_errors && !text.contains(is_binary);
    (is_declared_text || looks_like_text()).then(|| text.into_owned())
}

/// Returns the encoding that the parameters of a media type name, if it is a known one.
fn charset(parameters: &str) -> Option<&'static Encoding> {
    let mut pairs = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, label) = pairs.find(|(name, _)| name.trim() == "charset")?;
    Encoding::for_label_no_replacement(label.trim().trim_matches('"').as_bytes())
}

/// Decodes base64 in either alphabet, with or without line breaks and padding.
fn decode_base64(base64: &str) -> Option<Vec<u8>> {
    let standard = base64.bytes().filter_map(|byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        b'=' | b'\r' | b'\n' | b' ' => None,
        _ => Some(byte),
    });
    BASE64_STANDARD_NO_PAD.decode(standard.collect::<Vec<_>>()).ok()
}
