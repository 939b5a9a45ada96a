//! Repairs the invalid JSON that real servers write.
//!
//! `rmcp` would discard such a message, and its request would go unanswered until the timeout.

use super::tokens::{NON_FINITE_NUMBERS, tokens};

/// The maximum nesting depth that is kept. The parser fails at 128 levels.
const MAX_DEPTH: usize = 100;

/// Returns `json` with these repairs:
///
/// - A value that is nested deeper than [`MAX_DEPTH`] becomes the string `...`.
/// - Each of [`NON_FINITE_NUMBERS`] becomes a string.
/// - An unpaired surrogate becomes U+FFFD. JavaScript writes one when it truncates an emoji.
pub(super) fn repair(json: &str) -> String {
    let mut repaired = String::with_capacity(json.len());
    let mut depth = 0_usize;
    for token in tokens(json) {
        if matches!(token, "{" | "[") {
            depth += 1;
        }
        match token {
            "{" | "[" if depth == MAX_DEPTH + 1 => repaired.push_str(r#""...""#),
            _ if depth > MAX_DEPTH => {}
            _ if token.starts_with('"') => push_string(token, &mut repaired),
            _ if NON_FINITE_NUMBERS.contains(&token) => repaired.extend(["\"", token, "\""]),
            _ => repaired.push_str(token),
        }
        if matches!(token, "}" | "]") {
            depth = depth.saturating_sub(1);
        }
    }
    repaired
}

/// Appends a string token, with U+FFFD in place of each unpaired surrogate.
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
