use serde::de::DeserializeOwned;

/// The text of a file as people save it: UTF-8, or what its byte order mark says, with `\n` for
/// each line end.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}

/// Reads JSON as people save it, with comments and trailing commas. The error gives the place.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let options = jsonc_parser::ParseOptions::default();
    jsonc_parser::parse_to_serde_value(&decode_text(bytes), &options).map_err(|it| it.to_string())
}

/// The start of `text`, at most `limit` bytes of it, and a mark if there was more.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    // Half a word may be half a key, which no mask would find.
    let in_word = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    let (kept, rest) = text.split_at(text.floor_char_boundary(limit));
    let words = kept.trim_end_matches(in_word);
    format!("{}…", if rest.starts_with(in_word) && !words.is_empty() { words } else { kept })
}

pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
