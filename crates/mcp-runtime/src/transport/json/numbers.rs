//! Keeps numbers exact that a [`Value`] would round, such as integers of more than 64 bits.
//!
//! Before parsing, such a number is wrapped in a string that starts with [`MARKER`]. [`to_string`]
//! unwraps it again. The `arbitrary_precision` feature of `serde_json` is not an option, because it
//! would change how every other crate in the program parses JSON.

use serde::de::IgnoredAny;
use serde_json::{Number, Value};

use super::tokens::{is_number, tokens};

/// A Unicode noncharacter. Those are reserved for a program's internal use.
const MARKER: &str = "\u{FDD0}";

/// Parses `json`, and protects all of its numbers.
pub(crate) fn parse(json: &str) -> Option<Value> {
    // Most texts are not JSON, and this finds that out without copying them.
    serde_json::from_str::<IgnoredAny>(json).ok()?;
    let mut protected = String::with_capacity(json.len());
    for token in tokens(json) {
        push_protected(token, &mut protected);
    }
    serde_json::from_str(&protected).ok()
}

/// Writes `value` as compact JSON, with each protected number as the server wrote it.
pub(crate) fn to_string(value: &Value) -> String {
    let json = value.to_string();
    if !json.contains(MARKER) {
        return json;
    }
    let unwrap = |token| unwrap_number(token).unwrap_or(token);
    tokens(&json).map(unwrap).collect()
}

/// Protects the numbers in those parts of a JSON-RPC message that the model is shown as JSON.
/// Elsewhere, such as in a schema or a progress report, a number has to remain a number.
pub(super) fn protect_in_message(message: String) -> String {
    let mut protected = String::with_capacity(message.len());
    let mut depth = 0_usize;
    let mut last_string = "";
    // These are the latest keys of the message, of the object inside it, and of any object.
    let (mut message_key, mut body_key, mut last_key) = ("", "", "");
    for token in tokens(&message) {
        match token {
            "{" | "[" => depth += 1,
            "}" | "]" => depth = depth.saturating_sub(1),
            ":" => {
                last_key = last_string;
                match depth {
                    1 => (message_key, body_key) = (last_key, ""),
                    2 => body_key = last_key,
                    _ => {}
                }
            }
            _ if token.starts_with('"') => last_string = token.trim_matches('"'),
            _ => {}
        }
        let is_shown = match (message_key, body_key) {
            ("result", "structuredContent") | ("error", "data") => true,
            // A block of an unknown type is shown as JSON. In the others, `priority` is a float.
            ("result", "content") => last_key != "priority",
            _ => false,
        };
        if is_shown {
            push_protected(token, &mut protected);
        } else {
            protected.push_str(token);
        }
    }
    protected
}

fn push_protected(token: &str, json: &mut String) {
    if is_number(token) && !survives_parsing(token) {
        json.extend(["\"", MARKER, token, "\""]);
    } else {
        json.push_str(token);
    }
}

fn unwrap_number(token: &str) -> Option<&str> {
    let number = token.strip_prefix('"')?.strip_prefix(MARKER)?.strip_suffix('"')?;
    is_number(number).then_some(number)
}

/// Returns whether `number` keeps all of its digits when it is parsed and written again.
fn survives_parsing(number: &str) -> bool {
    let Ok(parsed) = number.parse::<Number>() else { return false };
    if number.contains(['.', 'e', 'E']) {
        significant_digits(number) == significant_digits(&parsed.to_string())
    } else {
        !parsed.is_f64()
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: &str = "123456789012345678901234567890";

    #[test]
    fn every_digit_is_kept() {
        let json = format!(
            r#"[{LARGE},-{LARGE},100000000000000000000,18446744073709551615,0.1,0.{LARGE}1,1e400,1e-400,"{LARGE}"]"#
        );
        assert_eq!(to_string(&parse(&json).unwrap()), json);
    }

    #[test]
    fn two_spellings_of_an_ordinary_number_are_equal() {
        assert_eq!(parse("[1e-07, 1.50]"), parse("[1e-7, 1.5]"));
    }

    #[test]
    fn numbers_that_the_protocol_reads_remain_numbers() {
        for message in [
            r#"{"result":{"tools":[{"inputSchema":{"content":{"maximum":N}}}]}}"#,
            r#"{"result":{"content":[{"annotations":{"priority":0.N}}]}}"#,
            r#"{"result":{"content":[]},"id":N}"#,
            r#"{"params":{"progress":0.N}}"#,
        ] {
            let message = message.replace('N', LARGE);
            assert_eq!(protect_in_message(message.clone()), message);
        }
    }
}
