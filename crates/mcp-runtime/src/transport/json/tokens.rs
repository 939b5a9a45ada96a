//! Splits JSON text into tokens, without checking that it is valid.

/// The words that Python writes for floats that JSON cannot represent.
pub(super) const NON_FINITE_NUMBERS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Returns the tokens of `json`. Joining them produces `json` again.
///
/// A token is a string with its quotes, a number, one of [`NON_FINITE_NUMBERS`], or any other
/// single character.
pub(super) fn tokens(mut json: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (token, rest) = json.split_at(token_length(json)?);
        json = rest;
        Some(token)
    })
}

/// Returns whether `text` consists of the characters of a number, and starts as a number does.
pub(super) fn is_number(text: &str) -> bool {
    text.starts_with(starts_number) && text.chars().all(continues_number)
}

fn token_length(json: &str) -> Option<usize> {
    let first = json.chars().next()?;
    Some(if first == '"' {
        string_length(json)
    } else if let Some(word) = NON_FINITE_NUMBERS.iter().find(|word| json.starts_with(**word)) {
        word.len()
    } else if starts_number(first) {
        json.find(|c| !continues_number(c)).unwrap_or(json.len())
    } else {
        first.len_utf8()
    })
}

/// Returns the length of the string at the start of `json`. An unclosed string reaches to the end.
fn string_length(json: &str) -> usize {
    let bytes = json.as_bytes();
    let mut end = 1;
    while let Some(plain) = bytes.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[end + plain] == b'"' {
            return end + plain + 1;
        }
        // Skip the backslash and the character that it escapes.
        end += plain + 2;
    }
    json.len()
}

fn starts_number(c: char) -> bool {
    c == '-' || c.is_ascii_digit()
}

fn continues_number(c: char) -> bool {
    matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
}
