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
}

impl PartialAnswer {
    pub(crate) fn new(schema: AnswerSchema) -> Self {
        Self { schema, text: String::new(), arguments: String::new() }
    }

    pub(crate) fn follow(&mut self, event: &Event) {
        match event {
            Event::StepStarted { .. } | Event::Withdrawn => {
                self.text.clear();
                self.arguments.clear();
            }
            Event::Text { text } => self.text.push_str(text),
            Event::CallArguments { name, text, .. } if name == FINAL_ANSWER => {
                self.arguments.push_str(text);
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
