//! Writes a group of events at once, either for a person or as JSON lines.

use std::io::{self, IsTerminal, Write};

use rustix::pipe::PIPE_BUF;
use schemars::JsonSchema;
use serde::Serialize;
use turnstep::Event;

use super::{
    output::append_json_line,
    progress::{Progress, warning_for},
    screen::is_writable,
    warn,
};

/// One line of `turnstep run --json`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "Line")]
pub(crate) enum JsonLine {
    /// The first line.
    Session {
        /// The id to resume or show it by.
        id: String,
    },
    #[serde(untagged)]
    Event(Event),
}

/// Output that has not been written yet.
#[derive(Default)]
pub(super) struct Batch {
    /// The events for a [`Progress`] to show.
    events: Vec<Event>,
    /// The lines for stdout, if the output is JSON.
    json: Vec<u8>,
    /// The warnings for stderr, if the output is JSON.
    warnings: Vec<String>,
}

impl Batch {
    pub(super) fn new(events: Vec<Event>, as_json: bool) -> io::Result<Self> {
        if !as_json {
            return Ok(Self { events, ..Self::default() });
        }
        let mut batch = Self::default();
        for event in events {
            batch.warnings.extend(warning_for(&event));
            append_json_line(&JsonLine::Event(event), &mut batch.json)?;
        }
        Ok(batch)
    }

    /// Writes as much as possible without blocking, and returns the rest.
    ///
    /// A writable pipe accepts `PIPE_BUF` bytes without blocking. A terminal makes no such promise, so
    /// nothing is written to one.
    pub(super) fn write_without_blocking(mut self) -> io::Result<Option<Self>> {
        let stdout = io::stdout();
        if !self.events.is_empty() || !self.warnings.is_empty() || stdout.is_terminal() {
            return Ok(Some(self));
        }
        let mut rest = &self.json[..];
        while !rest.is_empty() && is_writable(&stdout) {
            let written = rustix::io::write(&stdout, &rest[..rest.len().min(PIPE_BUF)])?;
            rest = &rest[written..];
        }
        self.json = rest.to_vec();
        Ok((!self.json.is_empty()).then_some(self))
    }

    /// Writes everything, and blocks if the reader is slow.
    pub(super) fn write(self, progress: Option<&mut Progress>) -> io::Result<()> {
        if let Some(progress) = progress {
            for event in self.events {
                progress.show(event)?;
            }
        }
        self.warnings.into_iter().for_each(warn);
        io::stdout().write_all(&self.json)
    }
}
