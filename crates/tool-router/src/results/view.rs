//! Prepares a result's text for the model, and shortens it if it is too long.

use std::{borrow::Cow, mem, sync::Arc};

use turn_core::{Content, Secrets, ToolOutput};

use super::{MAX_RESULT_BYTES, READ_RESULT, compact_json::compact_json};
use crate::text;

/// How far the view's cut may move in order to fall between two lines.
const MAX_PARTIAL_LINE_BYTES: usize = 200;

/// Masks `secrets` and removes blank parts. This must come before any cut, which could leave half of
/// a secret that would no longer be recognised.
pub(crate) fn mask_text(output: &mut ToolOutput, secrets: &Secrets) {
    output.content.retain_mut(|content| {
        let Content::Text { text } = content else { return true };
        secrets.redact(text);
        !text.trim_start().is_empty()
    });
    if output.content.is_empty() {
        let verb = if output.is_error { "failed" } else { "succeeded" };
        output.content.push(Content::text(format!("The tool {verb} and gave no output.")));
    }
}

/// Removes and returns the output's text if it does not fit in `room` bytes. If it would fit without
/// the indentation of its JSON, only that is removed.
pub(crate) fn take_long_text(output: &mut ToolOutput, room: usize) -> Option<LongText> {
    if joined_length(texts_of(output).map(|text| text.len())) <= room {
        return None;
    }
    let compacted: Option<Vec<String>> =
        texts_of(output).map(|text| compact_json(text, room)).collect();
    if let Some(compacted) = compacted
        && joined_length(compacted.iter().map(String::len)) <= room
    {
        for (text, compact) in texts_of(output).zip(compacted) {
            *text = compact;
        }
        return None;
    }

    // The first part is reused, so that a long result is not copied.
    let whole = texts_of(output).map(mem::take).reduce(|whole, part| whole + "\n" + &part)?;
    output.content.retain(|content| !matches!(content, Content::Text { .. }));
    Some(match text::cut(&whole, MAX_RESULT_BYTES) {
        Cow::Borrowed(_) => LongText { text: Arc::new(whole), is_whole: true },
        Cow::Owned(cut) => LongText { text: Arc::new(cut), is_whole: false },
    })
}

fn texts_of(output: &mut ToolOutput) -> impl Iterator<Item = &mut String> {
    output.content.iter_mut().filter_map(|content| match content {
        Content::Text { text } => Some(text),
        _ => None,
    })
}

/// Some wires join the parts with newlines, so those count too.
fn joined_length(lengths: impl Iterator<Item = usize>) -> usize {
    lengths.map(|length| length + 1).sum::<usize>().saturating_sub(1)
}

/// The text of a result that is too long to show.
pub(crate) struct LongText {
    pub(crate) text: Arc<String>,
    /// This is false if the result was longer than [`MAX_RESULT_BYTES`].
    pub(crate) is_whole: bool,
}

impl LongText {
    /// Returns the start and the end of the text in `room` bytes, with a note between them that
    /// explains how to read the rest.
    pub(crate) fn view(&self, call_id: &str, room: usize) -> String {
        let text = self.text.as_str();
        let call_id = serde_json::Value::from(call_id);
        let loss = if self.is_whole {
            String::new()
        } else {
            format!(" Only the first and last {} MiB were kept.", MAX_RESULT_BYTES >> 21)
        };
        let note = |start: usize, end: usize| {
            format!(
                "[... Bytes {start} to {end} are not shown.{loss} Call {READ_RESULT} with call_id \
                 {call_id}, and offset {start} or a pattern. ...]"
            )
        };
        // The note has a newline on each side.
        let shown_bytes = room.saturating_sub(note(text.len(), text.len()).len() + 2);
        let head = end_of_head(text, shown_bytes / 2);
        let tail = start_of_tail(text, text.len() - shown_bytes / 2);
        let shown_head = text[..head].strip_suffix('\n').unwrap_or(&text[..head]);
        format!("{shown_head}\n{}\n{}", note(head, tail), &text[tail..])
    }
}

/// Returns an offset at or before `limit`, which is the start of a line if one is near.
pub(super) fn end_of_head(text: &str, limit: usize) -> usize {
    let limit = text.floor_char_boundary(limit);
    let line_start = text[..limit].rfind('\n').map(|newline| newline + 1);
    line_start.filter(|start| limit - start <= MAX_PARTIAL_LINE_BYTES).unwrap_or(limit)
}

/// Returns an offset at or after `limit`, which is the start of a line if one is near.
fn start_of_tail(text: &str, limit: usize) -> usize {
    let limit = text.ceil_char_boundary(limit);
    let line_start = text[limit..].find('\n').map(|newline| limit + newline + 1);
    let is_near = |start: &usize| start - limit <= MAX_PARTIAL_LINE_BYTES && *start < text.len();
    line_start.filter(is_near).unwrap_or(limit)
}
