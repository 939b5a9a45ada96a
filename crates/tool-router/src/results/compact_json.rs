//! Removes the indentation from JSON.

use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// Returns `text` without the whitespace inside its JSON, or `None` if that is still longer than
/// `room` bytes.
///
/// Only a value that begins a line with a bracket, and spans several lines, counts as JSON. The text
/// around it is kept. Nothing is parsed into a value, so numbers and keys stay as they are.
pub(super) fn compact_json(text: &str, room: usize) -> Option<String> {
    if text.bytes().filter(|byte| !byte.is_ascii_whitespace()).nth(room).is_some() {
        return None;
    }
    let mut compact = String::new();
    let mut rest = text;
    while !rest.is_empty() && compact.len() <= room {
        let (piece, is_json) = next_piece(rest);
        if is_json {
            push_without_whitespace(piece, &mut compact);
        } else {
            compact.push_str(piece);
        }
        rest = &rest[piece.len()..];
    }
    (compact.len() <= room).then_some(compact)
}

/// Returns the JSON value or the other lines that `text` starts with, and whether that is JSON.
fn next_piece(text: &str) -> (&str, bool) {
    let mut line_count = 1;
    if text.starts_with(['{', '[']) {
        let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Ok(_)) => {
                let value = &text[..values.byte_offset()];
                return (value, value.contains('\n'));
            }
            // Trying again at each line before the error would take quadratic time.
            Some(Err(error)) => line_count = error.line().saturating_sub(1).max(1),
            None => {}
        }
    }
    (&text[..text.split_inclusive('\n').take(line_count).map(str::len).sum()], false)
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
