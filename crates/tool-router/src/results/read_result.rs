//! The tool through which the model reads a long result.

use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use turn_core::CallContext;

use super::{ResultStore, search::Search, view::end_of_head};
use crate::{Tool, text, thread};

pub(crate) const NAME: &str = "read_result";

/// The part of a page that is reserved for the note at its end.
const NOTE_BYTES: usize = 100;

/// Returns the tool `read_result {call_id, offset?, pattern?, context?}`, which reads from a [`ResultStore`].
/// A session offers it automatically.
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
    /// Lines around each match.
    context: Option<usize>,
}

async fn run(arguments: Arguments, call: CallContext) -> Result<String, String> {
    let Arguments { call_id, offset, pattern, context } = arguments;
    let store = call.extensions().get::<Arc<dyn ResultStore>>();
    let text = store.ok_or("Long results are not kept here.")?.read(&call_id).await?;

    let offset = offset.unwrap_or(0);
    if offset >= text.len() {
        return Err(format!("The offset is past the end. The result has {} bytes.", text.len()));
    }
    let start = text.floor_char_boundary(offset);
    let pattern = pattern.filter(|pattern| !pattern.is_empty());
    if call.is_from_script() && pattern.is_none() {
        return Ok(text[start..].to_owned());
    }
    // The page must fit in a view, or it would be cut in turn.
    let room = call.turn().capabilities().max_result_bytes();
    let room = room.saturating_sub(NOTE_BYTES).max(text::MIN_ROOM);
    let Some(pattern) = pattern else { return Ok(page(&text, start, room)) };
    let search = move || Ok(Search::new(&pattern, context.unwrap_or(0), room)?.page(&text, start));
    thread::run(search).await.unwrap_or_else(|| Err("The search could not be run.".to_owned()))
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
