//! `turnstep sessions`: lists the recorded sessions, and reads only the ends of each journal.

use std::time::UNIX_EPOCH;

use serde::Serialize;
use turnstep::journal::Recording;
use turnstep_config::{Dirs, SessionFile};

use crate::{
    args::Format,
    error::Result,
    ui::{self, DIM, PLAIN, format_time, one_line, print},
};

/// A journal's first prompt is among this many records.
const RECORDS_TO_FIRST_PROMPT: usize = 3;
const MAX_PROMPT_CHARS: usize = 60;

/// One session in the list. This is also the JSON of `sessions --json`.
#[derive(Serialize)]
struct SessionRow {
    id: String,
    /// When the journal was last written to, in milliseconds since 1970.
    updated: u64,
    cwd: Option<String>,
    /// The start of the first prompt.
    input: Option<String>,
    /// Whether the last turn is waiting for `turnstep continue`.
    paused: bool,
}

pub(super) fn run(dirs: &Dirs, format: Format) -> Result {
    let files = SessionFile::list(dirs);
    if format.json {
        let rows: Vec<_> = files.into_iter().map(SessionRow::read).collect();
        return Ok(ui::print_json(&rows)?);
    }
    if files.is_empty() {
        ui::status(DIM, "there are no sessions yet");
    }
    for file in files {
        let SessionRow { id, updated, cwd, input, paused } = SessionRow::read(file);
        let time = format_time(updated);
        let cwd = cwd.as_deref().unwrap_or("?");
        let mark = if paused { "[paused] " } else { "" };
        print(PLAIN, format!("{id}  {time}  {cwd}  {mark}{}", input.unwrap_or_default()))?;
    }
    Ok(())
}

impl SessionRow {
    /// Reads what it can. A damaged journal causes a warning, and is still listed.
    fn read(file: SessionFile) -> Self {
        let start = Recording::open_start(&file.path, RECORDS_TO_FIRST_PROMPT)
            .inspect_err(|error| ui::warn(error.to_string()))
            .unwrap_or_default();
        Self {
            updated: file.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
                as u64,
            cwd: start.cwd().map(str::to_owned),
            input: start.first_input().map(|text| one_line(text, MAX_PROMPT_CHARS)),
            paused: Recording::is_paused(&file.path).unwrap_or(false),
            id: file.id,
        }
    }
}
