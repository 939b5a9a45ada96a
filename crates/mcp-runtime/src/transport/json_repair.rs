//! Repairs the JSON that servers really write and `rmcp` cannot parse.
//!
//! It would take the whole message for junk, and leave its request unanswered until the time-out.

/// The parser gives up at 128.
const MAX_DEPTH: usize = 100;

/// Python writes these for floats that JSON has no number for.
const NON_FINITE_NUMBERS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// A value below [`MAX_DEPTH`] becomes the string `...`, and each of [`NON_FINITE_NUMBERS`] a string too.
/// Half a surrogate pair, which JavaScript writes for an emoji that it has cut, becomes U+FFFD.
pub(crate) fn repair(mut json: &str) -> String {
    let (mut repaired, mut depth) = (String::with_capacity(json.len() + 1), 0_usize);
    while !json.is_empty() {
        let token;
        (token, json) = json.split_at(token_length(json));
        depth += usize::from(matches!(token, "{" | "["));
        match token {
            "{" | "[" if depth == MAX_DEPTH + 1 => repaired.push_str(r#""...""#),
            _ if depth > MAX_DEPTH => {}
            _ if token.starts_with('"') => push_string(token, &mut repaired),
            _ if NON_FINITE_NUMBERS.contains(&token) => repaired.extend(["\"", token, "\""]),
            _ => repaired.push_str(token),
        }
        depth = depth.saturating_sub(matches!(token, "}" | "]").into());
    }
    repaired
}

/// A token is a string, one of [`NON_FINITE_NUMBERS`], or any other character.
fn token_length(json: &str) -> usize {
    if !json.starts_with('"') {
        let word = NON_FINITE_NUMBERS.iter().find(|word| json.starts_with(**word));
        return word.map_or(json.ceil_char_boundary(1), |word| word.len());
    }
    let (bytes, mut end) = (json.as_bytes(), 1);
    while let Some(plain) = bytes.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[end + plain] == b'"' {
            return end + plain + 1;
        }
        end += plain + 2;
    }
    json.len()
}

fn push_string(mut string: &str, repaired: &mut String) {
    while let Some(start) = string.find('\\') {
        let (plain, rest) = string.split_at(start);
        let unit = |at| u16::from_str_radix(rest.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
        let (length, replacement) = match (unit(0), unit(6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, None),
            (Some(0xD800..=0xDFFF), _) => (6, Some("\u{FFFD}")),
            _ => (rest.ceil_char_boundary(2), None),
        };
        repaired.extend([plain, replacement.unwrap_or(&rest[..length])]);
        string = &rest[length..];
    }
    repaired.push_str(string);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn nothing_inside_a_string_is_taken_for_structure() {
        let nested = |levels, inner: &str| "[".repeat(levels) + inner + &"]".repeat(levels);
        let text = r#""\"]] NaN \\ud83d\\""#;
        assert_eq!(repair(&nested(100, text)), nested(100, text));
        assert_eq!(repair(&nested(300, text)), nested(100, r#""...""#));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn utf_16_comes_out_as_its_lossy_decoding(
            units in prop::collection::vec(select(&[0xD83D, 0xDE00, 0x5C, 0x22, 0xE9][..]), 0..8),
        ) {
            let escaped: String = units.iter().map(|unit: &u16| format!("\\u{unit:04x}")).collect();
            let repaired: Value = serde_json::from_str(&repair(&format!(r#"["{escaped}",-1,NaN]"#)))?;
            prop_assert_eq!(repaired, json!([String::from_utf16_lossy(&units), -1, "NaN"]));
        }

        #[test]
        fn other_text_is_left_as_it_is(text in r#"[\\"u0é😀{}\[\]Na,-]{0,24}"#) {
            prop_assume!(!text.contains("NaN"));
            prop_assert_eq!(repair(&text), text);
        }
    }
}
