//! The tool through which the model reads a long result.

use std::{
    fmt::Write,
    ops::Range,
    sync::{Arc, LazyLock},
};

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use turn_core::CallContext;

use super::{ResultStore, view::end_of_head};
use crate::{Tool, text};

pub(crate) const NAME: &str = "read_result";

/// The part of a page that is reserved for the note at its end.
const NOTE_BYTES: usize = 100;
/// How much of a long line is shown on each side of a match.
const CONTEXT_BYTES: usize = 300;
/// The maximum size of a compiled pattern, which also bounds the time for each byte of text.
const MAX_COMPILED_BYTES: usize = 2 << 20;

/// Returns the tool `read_result {call_id, offset?, pattern?}`, which reads from a [`ResultStore`].
/// A session offers it by itself.
pub fn read_result() -> Tool {
    static TOOL: LazyLock<Tool> = LazyLock::new(|| {
        let description = "Reads or searches a result that was too long to show.";
        Tool::typed(NAME, description, run).builtin().concurrent(true).without_checkpoint()
    });
    TOOL.clone()
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    call_id: String,
    /// The byte to start at.
    offset: Option<usize>,
    /// A regular expression. Returns the lines that match.
    pattern: Option<String>,
}

async fn run(arguments: Arguments, context: CallContext) -> Result<String, String> {
    let Arguments { call_id, offset, pattern } = arguments;
    let pattern = pattern.filter(|pattern| !pattern.is_empty()).map(compile).transpose()?;
    let store = context.extensions().get::<Arc<dyn ResultStore>>();
    let text = store.ok_or("Long results are not kept here.")?.read(&call_id).await?;

    let offset = offset.unwrap_or(0);
    if offset >= text.len() {
        return Err(format!("The offset is past the end. The result has {} bytes.", text.len()));
    }
    let start = text.floor_char_boundary(offset);
    // The page must fit in a view, or it would be cut in turn.
    let room = context.turn().capabilities().max_result_bytes();
    let room = room.saturating_sub(NOTE_BYTES).max(text::MIN_ROOM);
    Ok(match pattern {
        Some(pattern) => search(&text, &pattern, start, room),
        None => page(&text, start, room),
    })
}

fn compile(pattern: String) -> Result<Regex, String> {
    let compiled = RegexBuilder::new(&pattern).size_limit(MAX_COMPILED_BYTES).build();
    compiled.map_err(|error| format!("The pattern cannot be used: {error}"))
}

/// Returns up to `room` bytes of `text` from `start` on, and a note on where to continue.
fn page(text: &str, start: usize, room: usize) -> String {
    let total = text.len();
    if total - start <= room {
        return format!("{}\n[Bytes {start} to {total}, which is the end.]", &text[start..]);
    }
    let end = start + end_of_head(&text[start..], room);
    let page = &text[start..end];
    format!("{page}\n[Bytes {start} to {end} of {total}. Continue with offset {end}.]")
}

/// Returns the lines from `start` on that match `pattern`, each after its offset, in about `room`
/// bytes.
fn search(text: &str, pattern: &Regex, start: usize, room: usize) -> String {
    let mut found = String::new();
    let mut excerpts = matching_excerpts(text, pattern, start, room / 2);
    while let Some(Range { start, end }) = excerpts.next() {
        let length_before = found.len();
        let _ = writeln!(found, "{start}: {}", &text[start..end]);
        if found.len() > room {
            found.truncate(length_before);
            let more = excerpts.count() + 1;
            return format!("{found}[{more} more matches. Continue with offset {start}.]");
        }
    }
    if found.is_empty() {
        return "No line matches.".to_owned();
    }
    found + "[There are no more matches. Each number is an offset.]"
}

/// Returns the range of each line that matches. A long line, such as one of compact JSON, yields an
/// excerpt around each match instead. No range is longer than `max_bytes`.
fn matching_excerpts<'a>(
    text: &'a str,
    pattern: &'a Regex,
    start: usize,
    max_bytes: usize,
) -> impl Iterator<Item = Range<usize>> + 'a {
    let context = CONTEXT_BYTES.min(max_bytes / 4);
    let mut next_line_start = start;
    text[start..].split_inclusive('\n').flat_map(move |line| {
        let line_start = next_line_start;
        next_line_start += line.len();
        let line = line.trim_end_matches(['\r', '\n']);

        // A match is skipped only if the last excerpt showed all of it.
        let mut shown_until = None;
        pattern.find_iter(line).filter_map(move |found| {
            if shown_until.is_some_and(|end| found.end() <= end) {
                return None;
            }
            let (start, end) = if line.len() <= 4 * context {
                (0, line.len())
            } else {
                let start = line.ceil_char_boundary(found.start().saturating_sub(context));
                (start, line.floor_char_boundary((found.end() + context).min(start + max_bytes)))
            };
            shown_until = Some(end);
            Some(line_start + start..line_start + end)
        })
    })
}
