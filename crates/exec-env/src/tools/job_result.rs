//! Writes the result of a `shell` or `job` call.
//!
//! The first line gives the command's state, in words that also suit the user. The output follows,
//! and then any notes for the model.

use turn_core::{Exit, JobState, ToolOutput};

use crate::jobs::Update;

pub(super) struct JobResult {
    pub(super) headline: String,
    pub(super) is_error: bool,
    output: String,
    notes: Vec<String>,
}

impl JobResult {
    /// Creates the result for an update. `id` is the job's id, if it has one.
    pub(super) fn new(update: Update, id: Option<u64>) -> Self {
        let Update { state, is_new_state, error, output, was_redrawn, mut notes, .. } = update;
        if was_redrawn {
            notes
                .push("Redrawn lines show only their last state. `| cat -v` shows all.".to_owned());
        }
        let exit = match state {
            JobState::Ended(exit) => Some(exit),
            JobState::Background(exit) if is_new_state => {
                notes
                    .extend(id.map(|id| format!("Its background processes continue as job {id}.")));
                Some(exit)
            }
            _ => None,
        };
        let (headline, is_error) = match (error, exit, id) {
            (Some(error), ..) => (error.to_string(), true),
            (None, Some(exit), _) => {
                (exit.to_string(), matches!(exit, Exit::Status(status) if status != 0))
            }
            (None, None, Some(id)) => (format!("Still running as job {id}."), false),
            (None, None, None) => ("The command may still be running.".to_owned(), true),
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
