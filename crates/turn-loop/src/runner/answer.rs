//! Checks whether the last reply can be the turn's answer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;
use tool_router::{AnswerSchema, Tool};
use turn_core::ToolSpec;

use super::Runner;
use crate::{
    TurnError, mask,
    record::{HookOutcome, HookPoint, Record},
    state::{Candidate, FINAL_ANSWER},
};

impl Runner<'_> {
    /// Accepts the answer, or records why it goes back to the model.
    pub(super) async fn check_answer(&mut self, answer: Candidate) -> Result<(), TurnError> {
        let id = self.context.state().answer_id();
        let mut outcome = HookOutcome::allowing(HookPoint::Answer, id);
        let mut text = self.read_answer(&answer).unwrap_or_else(|reason| {
            outcome.refusal = Some(reason);
            String::new()
        });
        for hook in &self.context.agent.hooks {
            let replacement =
                self.run_hook(&mut outcome, hook.on_answer(&text, &self.turn)).await?;
            match replacement.map(|replacement| self.check_replacement(&replacement)) {
                Some(Ok(replacement)) => text = replacement,
                Some(Err(reason)) => outcome.refusal = Some(reason),
                None => {}
            }
        }
        let Some(outcome) = self.ask_if_wanted(outcome, "answer", text.clone()).await? else {
            return Ok(());
        };
        self.commit_ruling(&outcome);
        if outcome.refusal.is_none() {
            self.commit(Record::Answered { text: (text != answer.text).then_some(text) });
        }
        Ok(())
    }

    /// Tells the next Step how to ask for a typed answer: with a schema, or with a tool.
    pub(super) fn set_answer_format(&mut self) {
        self.steps.set_extra_tool(self.answer_tool());
        let schema = self.enforced_schema().cloned();
        self.requests.set_turn_options(&self.context.agent, schema.as_ref());
    }

    /// Returns the answer's schema, if the model's provider is expected to accept it.
    pub(super) fn supported_schema(&self) -> Option<&Value> {
        self.schema().map(AnswerSchema::wire).filter(|wire| self.model.takes_answer_schema(wire))
    }

    /// Returns that schema, unless the provider has refused it after all.
    fn enforced_schema(&self) -> Option<&Value> {
        self.supported_schema().filter(|_| self.context.state().may_send_schema())
    }

    /// Whether the model must give a typed answer through a tool.
    pub(super) fn needs_answer_tool(&self) -> bool {
        self.schema().is_some() && self.enforced_schema().is_none()
    }

    fn answer_tool(&self) -> Option<Tool> {
        let schema = self.schema().filter(|_| self.needs_answer_tool())?;
        Some(
            Tool::dynamic(answer_tool_spec(schema), |_, _| async { "Received." })
                .without_checkpoint(),
        )
    }

    fn schema(&self) -> Option<&AnswerSchema> {
        self.context.agent.answer_schema.as_ref()
    }

    /// Returns the text of the answer, or why it is not of the type that was asked for.
    fn read_answer(&self, answer: &Candidate) -> Result<String, String> {
        // A secret may span two pieces.
        let whole =
            mask::text(&(answer.earlier_text.clone() + &answer.text), self.context.secrets());
        let Some(schema) = self.schema() else { return Ok(whole) };
        let value = match &answer.arguments {
            Some(arguments) => schema.read(arguments)?,
            // A provider that enforces the schema makes the model start again, instead of continuing.
            None => {
                schema.read(&whole).or_else(|_| schema.read(&answer.text)).map_err(|reason| {
                    if self.needs_answer_tool() {
                        format!("it must be a call of `{FINAL_ANSWER}`")
                    } else {
                        reason
                    }
                })?
            }
        };
        self.run_own_check(&value)
    }

    /// A hook's replacement for a typed answer must have that type too.
    fn check_replacement(&self, text: &str) -> Result<String, String> {
        let text = mask::json(text, self.context.secrets());
        let Some(schema) = self.schema() else { return Ok(text) };
        let value = serde_json::from_str(&text).map_err(|error| error.to_string());
        let checked = value.and_then(|value| self.run_own_check(&schema.check(value)?));
        checked.map_err(|reason| format!("a hook changed it, and now {reason}"))
    }

    /// Runs the embedder's check, and returns the answer as JSON text.
    fn run_own_check(&self, value: &Value) -> Result<String, String> {
        if let Some(check) = &self.context.agent.answer_check {
            catch_unwind(AssertUnwindSafe(|| check(value)))
                .unwrap_or_else(|_| Err("its check panicked".to_owned()))
                .map_err(|reason| mask::text(&reason, self.context.secrets()))?;
        }
        Ok(value.to_string())
    }
}

/// Returns the tool through which a model without structured output gives a typed answer.
pub(crate) fn answer_tool_spec(schema: &AnswerSchema) -> ToolSpec {
    let description = "Gives your answer and ends the turn. You must answer this way, and not in \
                       words. Call it alone, once all other calls have their results.";
    ToolSpec::new(FINAL_ANSWER, description, schema.wire().clone())
}
