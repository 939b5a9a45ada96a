//! Decides whether the last reply stands as the turn's answer, or goes back to the model.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;
use tool_router::{AnswerSchema, Tool};
use turn_core::ToolSpec;

use super::Run;
use crate::{
    TurnError, mask,
    record::{HookPoint, Record, Ruled},
    state::{FINAL_ANSWER, StepSummary},
};

impl Run<'_> {
    /// Says whether the answer stands.
    pub(super) async fn conclude(&mut self) -> Result<bool, TurnError> {
        if self.plan.answer_schema.is_none() && !self.screens() {
            return Ok(true);
        }
        let Some(step) = self.state.get().final_step().cloned() else { return Ok(false) };
        let mut ruled = Ruled::allowing(HookPoint::Answer, self.state.get().answer_id());
        let mut text = String::new();
        match self.read_answer(&step) {
            Ok(read) => text = read,
            Err(why) => ruled.refusal = Some(why),
        }
        for hook in &self.link.hooks {
            let other = self.hear(&mut ruled, hook.on_answer(&text, &self.turn)).await?;
            match other.map(|other| self.checked(&other)) {
                Some(Ok(other)) => text = other,
                Some(Err(why)) => ruled.refusal = Some(why),
                None => {}
            }
        }
        let stands = self.settle(ruled, "answer", text.clone()).await?.is_none();
        if stands && text != self.state.get().answer().text {
            self.commit(Record::Answered { text });
        }
        Ok(stands)
    }

    /// The schema, if this model's provider holds it to that.
    pub(super) fn native_schema(&self) -> Option<&Value> {
        let wire = self.plan.answer_schema.as_ref().map(AnswerSchema::wire);
        wire.filter(|wire| self.model.takes_answer_schema(wire))
    }

    /// The tool for a typed answer, if this model needs one.
    pub(super) fn answer_tool(&self) -> Option<Tool> {
        let schema = self.plan.answer_schema.as_ref().filter(|_| self.native_schema().is_none())?;
        let about = "Gives your answer and ends the turn. You must answer this way, and not in words. \
                     Call it alone, once all other calls have their results.";
        let spec = ToolSpec::new(FINAL_ANSWER, about, schema.wire().clone());
        Some(Tool::dynamic(spec, |_, _| async { "Received." }))
    }

    fn read_answer(&self, step: &StepSummary) -> Result<String, String> {
        let Some(schema) = &self.plan.answer_schema else { return Ok(step.text.clone()) };
        let value = match step.calls.first() {
            Some(it) => schema.read(&it.call.arguments),
            None if self.native_schema().is_some() => schema.read(&step.text),
            None => schema
                .read(&step.text)
                .map_err(|_| format!("it must be a call of `{FINAL_ANSWER}`")),
        };
        self.passed(value?)
    }

    /// What a hook puts in a typed answer's place must have that type too.
    fn checked(&self, text: &str) -> Result<String, String> {
        let text = mask::json(text, self.steps.secrets());
        let Some(schema) = &self.plan.answer_schema else { return Ok(text) };
        let value = serde_json::from_str(&text).map_err(|error| error.to_string());
        let passed = value.and_then(|it| schema.check(it)).and_then(|it| self.passed(it));
        passed.map_err(|why| format!("a hook changed it, and now {why}"))
    }

    fn passed(&self, value: Value) -> Result<String, String> {
        let check = || self.plan.answer_check.iter().try_for_each(|check| check(&value));
        let checked = catch_unwind(AssertUnwindSafe(check));
        let checked = checked.unwrap_or_else(|_| Err("its check panicked".to_owned()));
        checked.map(|()| value.to_string()).map_err(|why| mask::text(&why, self.steps.secrets()))
    }
}
