//! Follows a typed answer while the model writes it.

use serde_json::Value;
use tool_router::AnswerSchema;

use crate::{Event, state::FINAL_ANSWER};

/// The JSON that the model has written so far, whether as text or as its call of [`FINAL_ANSWER`].
#[derive(Debug)]
pub(crate) struct PartialAnswer {
    schema: AnswerSchema,
    text: String,
    arguments: String,
    /// How much of the text stays if a reply is withdrawn.
    kept_bytes: usize,
    /// Whether the last reply had a call. Otherwise the next one continues its text.
    has_call: bool,
}

impl PartialAnswer {
    pub(crate) fn new(schema: AnswerSchema) -> Self {
        Self {
            schema,
            text: String::new(),
            arguments: String::new(),
            kept_bytes: 0,
            has_call: false,
        }
    }

    pub(crate) fn follow(&mut self, event: &Event) {
        match event {
            Event::AnswerRestarted => self.text.clear(),
            Event::StepStarted { input, .. } => {
                // After a call or a steer, the model writes a new answer.
                if std::mem::take(&mut self.has_call) || !input.is_empty() {
                    self.text.clear();
                }
                self.arguments.clear();
                self.kept_bytes = self.text.len();
            }
            // What is withdrawn after a finished reply is the whole answer.
            Event::Replied { .. } => self.kept_bytes = 0,
            Event::Withdrawn => {
                self.text.truncate(self.kept_bytes);
                self.arguments.clear();
                self.has_call = false;
            }
            Event::Text { text } => self.text.push_str(text),
            Event::CallArguments { name, text, .. } => {
                self.has_call = true;
                if name == FINAL_ANSWER {
                    self.arguments.push_str(text);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn value(&self) -> Option<Value> {
        self.schema.read_partial(if self.arguments.is_empty() {
            &self.text
        } else {
            &self.arguments
        })
    }
}
