//! Writes the result of a `shell` or `job` call.
//!
//! The first line says how the command stands, in words that also suit the user. The output follows,
//! and then any notes for the model.

use turn_core::{Exit, ToolOutput};

use crate::jobs::{Status, Update};

pub(super) struct JobResult {
    pub(super) headline: String,
    pub(super) is_error: bool,
    output: String,
    notes: Vec<String>,
}

impl JobResult {
    /// Creates the result for an update. `id` is the job's id, if it has one.
    pub(super) fn new(update: Update, id: Option<u64>) -> Self {
        let Update { status, output, notes, .. } = update;
        let (headline, is_error) = match (status, id) {
            (Status::Running, Some(id)) => (format!("Still running as job {id}."), false),
            (Status::Running, None) => ("The command may still be running.".to_owned(), true),
            (Status::Detached(exit) | Status::Ended(Ok(exit)), _) => {
                (exit.to_string(), matches!(exit, Exit::Status(status) if status != 0))
            }
            (Status::Ended(Err(error)), _) => (error.to_string(), true),
        };
        Self { headline, is_error, output, notes }
    }

    pub(super) fn add_note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub(super) fn into_output(self) -> ToolOutput {
        // The output may be very long, so it is extended in place.
        let Self { headline, is_error, output: mut text, notes } = self;
        text.insert_str(0, &format!("{headline}\n"));
        for note in notes {
            text += &format!("\n[{note}]\n");
        }
        if is_error { ToolOutput::error(text) } else { ToolOutput::text(text) }
    }
}
