//! Helpers that shorten text for a prompt or a warning.

/// Truncates `text` to at most `limit` bytes, and appends `…` if anything was removed.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    // Avoid cutting inside a word. The word may be a secret, and masking would not recognize a part
    // of it.
    let is_word_char = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    let (kept, rest) = text.split_at(text.floor_char_boundary(limit));
    let whole_words = kept.trim_end_matches(is_word_char);
    if rest.starts_with(is_word_char) && !whole_words.is_empty() {
        format!("{whole_words}…")
    } else {
        format!("{kept}…")
    }
}

/// Replaces each run of whitespace with one space, and trims both ends.
pub(crate) fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
