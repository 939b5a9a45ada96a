//! Writes the result of a `shell` or `job` call.
//!
//! The first line gives the command's state, in words that also suit the user. The output follows,
//! and then any notes for the model. A script receives the same as `{exit_code, output, job?, notes?}`.

use serde_json::{Value, json};
use tool_router::ScriptValue;
use turn_core::{CallContext, Exit, JobState, ToolOutput};

use crate::jobs::Update;

pub(super) struct JobResult {
    pub(super) headline: String,
    pub(super) is_error: bool,
    output: String,
    is_cut: bool,
    notes: Vec<String>,
    exit_code: Option<i32>,
    /// The job's id, if any of the command's processes is still running.
    running_job: Option<u64>,
}

impl JobResult {
    /// Creates the result for an update. `id` is the job's id, if it has one.
    pub(super) fn new(update: Update, id: Option<u64>) -> Self {
        let Update { state, is_new_state, error, output, was_redrawn, is_cut, mut notes, .. } =
            update;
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
        let exit_code = if let Some(Exit::Status(code)) = exit { Some(code) } else { None };
        let running_job = id.filter(|_| !state.has_ended());
        Self { headline, is_error, output, is_cut, notes, exit_code, running_job }
    }

    pub(super) fn add_note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub(super) fn into_output(self, call: &CallContext) -> ToolOutput {
        if self.is_cut && call.is_from_script() {
            let advice = "Its output is too long to keep whole. Filter it, or send it to a file.";
            return ToolOutput::error(format!("{}\n{advice}", self.headline));
        }
        // A command that was killed or lost has only a part of its output, so its script gets an error.
        if self.exit_code.is_some() || !self.is_error {
            ScriptValue::offer(call, || self.to_json().to_string(), revised_json);
        }
        // The output may be very long, so it is extended in place.
        let Self { headline, is_error, output: mut text, notes, .. } = self;
        text.insert_str(0, &format!("{headline}\n"));
        for note in notes {
            text += &format!("\n[{note}]\n");
        }
        if is_error { ToolOutput::error(text) } else { ToolOutput::text(text) }
    }

    fn to_json(&self) -> Value {
        let mut json = json!({ "exit_code": self.exit_code, "output": self.output });
        if let Some(id) = self.running_job {
            json["job"] = id.into();
        }
        if !self.notes.is_empty() {
            json["notes"] = json!(self.notes);
        }
        json
    }
}

/// Returns what a script receives if a hook has changed a result that is not an error.
fn revised_json(output: &ToolOutput) -> Value {
    let text = output.to_text();
    match text.strip_prefix(&format!("{}\n", Exit::Status(0))) {
        Some(printed) => json!({ "exit_code": 0, "output": printed }),
        None => json!({ "exit_code": null, "output": text }),
    }
}
