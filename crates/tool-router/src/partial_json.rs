//! Parses the start of a JSON text.

use serde_json::Value;

/// Returns the object or array that `json` starts with, as far as it goes.
///
/// An unfinished string is kept. An unfinished key, number or literal is left out, since `12` would be a
/// wrong value if the text goes on as `1234`.
pub(crate) fn parse(json: &str) -> Option<Value> {
    // `end` is the last offset at which the text can be closed. Every bracket moves it, so `closers`
    // always has the brackets that are open there.
    let (mut closers, mut end, mut index) = (String::new(), 0, 0);
    let mut expects_key = false;
    while let Some(&byte) = json.as_bytes().get(index) {
        index += 1;
        match byte {
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                expects_key = byte == b'{';
                end = index;
            }
            b'}' | b']' => {
                closers.pop();
                end = index;
                if closers.is_empty() {
                    break;
                }
            }
            b',' => {
                expects_key = closers.ends_with('}');
                end = index - 1;
            }
            b':' => expects_key = false,
            b'"' => {
                let (length, is_closed) = scan_string(&json.as_bytes()[index..]);
                index += length;
                if !expects_key {
                    end = index;
                }
                if !is_closed {
                    if !expects_key {
                        closers.push('"');
                    }
                    break;
                }
            }
            _ => {}
        }
    }
    let closed: String = json.get(..end)?.chars().chain(closers.chars().rev()).collect();
    serde_json::from_str(&closed).ok()
}

/// Takes what follows a string's opening quote. Returns the length up to and including its closing
/// quote, or else up to its last whole character, and whether there is a closing quote.
fn scan_string(text: &[u8]) -> (usize, bool) {
    let mut length = 0;
    loop {
        let step = match text[length..] {
            [b'"', ..] => return (length + 1, true),
            // A character outside the Basic Multilingual Plane takes a pair of escapes.
            [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', ..] => 12,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
        if length + step > text.len() {
            return (length, false);
        }
        length += step;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unfinished_strings_are_kept_and_other_unfinished_values_are_not() {
        let cases = [
            (r#"{"ti"#, json!({})),
            (r#"{"title": "#, json!({})),
            (r#"{"title": "Ro"#, json!({ "title": "Ro" })),
            (r#"{"title": "a\"b\u00"#, json!({ "title": "a\"b" })),
            (r#"{"a": [1, 23"#, json!({ "a": [1] })),
            (r#"{"a": [{"b": tr"#, json!({ "a": [{}] })),
            (r#"{"a": {"b": "]"}, "c"#, json!({ "a": { "b": "]" } })),
            ("{\"a\": 12}\n```", json!({ "a": 12 })),
        ];
        for (start, expected) in cases {
            assert_eq!(parse(start), Some(expected), "{start}");
        }
        assert_eq!(parse("Let me think"), None);
    }

    #[test]
    fn every_start_of_a_document_has_a_value() {
        let json = r#"{"a":[1,-2.5e3,{"é\n":"\ud83d\ude00 \\"},[],null],"b":{"c":true},"d":"x"}"#;
        for end in (1..json.len()).filter(|end| json.is_char_boundary(*end)) {
            assert!(parse(&json[..end]).is_some(), "{}", &json[..end]);
        }
        assert_eq!(parse(json), serde_json::from_str(json).ok());
    }
}
