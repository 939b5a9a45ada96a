//! Removes the indentation from JSON.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// Returns `text` without the whitespace inside its JSON, or `None` if that is still longer than
/// `room` bytes.
///
/// The JSON starts at the first line that begins with a bracket, and may be several values in a row.
/// The text around it is kept. Nothing is parsed into a value, so numbers and keys stay as they are.
pub(super) fn compact_json(text: &str, room: usize) -> Option<String> {
    if text.bytes().filter(|byte| !byte.is_ascii_whitespace()).nth(room).is_some() {
        return None;
    }
    let lines_before = text.split_inclusive('\n').take_while(|line| !line.starts_with(['{', '[']));
    let (before, json) = text.split_at(lines_before.map(str::len).sum());

    let mut compact = before.to_owned();
    let mut values = Deserializer::from_str(json).into_iter::<IgnoredAny>();
    let mut end = 0;
    while json[end..].trim_start().starts_with(['{', '['])
        && let Some(Ok(_)) = values.next()
    {
        if end > 0 {
            compact.push('\n');
        }
        push_without_whitespace(&json[end..values.byte_offset()], &mut compact);
        end = values.byte_offset();
    }
    compact.push_str(&json[end..]);
    (compact.len() <= room).then_some(compact)
}

fn push_without_whitespace(json: &str, compact: &mut String) {
    let mut is_in_string = false;
    let mut is_escaped = false;
    for character in json.chars() {
        if is_in_string || !character.is_ascii_whitespace() {
            compact.push(character);
        }
        if character == '"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = character == '\\' && !is_escaped;
    }
}
