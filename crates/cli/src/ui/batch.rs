//! Events on their way to stdout and stderr.

use std::io::{self, IsTerminal, Write};

use rustix::pipe::PIPE_BUF;
use schemars::JsonSchema;
use serde::Serialize;
use turnstep::Event;

use super::{
    progress::{Progress, what_the_user_must_know},
    push_json,
    screen::has_room,
    warn,
};

/// One line of `turnstep run --json`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Line {
    /// The first line.
    Session {
        /// The id to resume or show it by.
        id: String,
    },
    #[serde(untagged)]
    Event(Event),
}

#[derive(Default)]
pub(super) struct Batch {
    for_a_person: Vec<Event>,
    warnings: Vec<String>,
    json: Vec<u8>,
}

impl Batch {
    pub(super) fn new(events: Vec<Event>, as_json: bool) -> io::Result<Self> {
        let mut batch = Self::default();
        if !as_json {
            return Ok(Self { for_a_person: events, ..batch });
        }
        for event in events {
            batch.warnings.extend(what_the_user_must_know(&event));
            push_json(&Line::Event(event), &mut batch.json)?;
        }
        Ok(batch)
    }

    /// Shows what needs no wait, and gives the rest. A pipe that has room takes `PIPE_BUF` bytes at
    /// once, which a terminal does not promise.
    pub(super) fn show_at_once(mut self) -> io::Result<Option<Self>> {
        let stdout = io::stdout();
        if !self.for_a_person.is_empty() || !self.warnings.is_empty() || stdout.is_terminal() {
            return Ok(Some(self));
        }
        let mut rest = &self.json[..];
        while !rest.is_empty() && has_room(&stdout) {
            rest = &rest[rustix::io::write(&stdout, &rest[..rest.len().min(PIPE_BUF)])?..];
        }
        self.json = rest.to_vec();
        Ok((!self.json.is_empty()).then_some(self))
    }

    pub(super) fn show(self, progress: Option<&mut Progress>) -> io::Result<()> {
        if let Some(progress) = progress {
            self.for_a_person.into_iter().try_for_each(|event| progress.show(event))?;
        }
        self.warnings.into_iter().for_each(warn);
        io::stdout().write_all(&self.json)
    }
}
