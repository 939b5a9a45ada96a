//! Shows input, calls and results to the hooks, and records their rulings.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value};
use tool_router::Review;
use turn_core::{ToolCall, ToolOutput};

use super::{Runner, approver::Verdict};
use crate::{
    CheckedCall, Ruling, TurnError, mask,
    record::{HookOutcome, HookPoint, Question, Record},
    state::withheld,
};

impl Runner<'_> {
    /// Lets an input through, replaces it or refuses it.
    pub(super) async fn screen_input(
        &mut self,
        id: String,
        mut text: String,
    ) -> Result<(), TurnError> {
        let mut outcome = HookOutcome::allowing(HookPoint::Input, id);
        for hook in &self.context.agent.hooks {
            if let Some(replacement) =
                self.run_hook(&mut outcome, hook.on_input(&text, &self.turn)).await?
            {
                text = mask::text(&replacement, self.context.secrets());
            }
        }
        outcome.input = outcome.is_replaced.then(|| text.clone());
        if let Some(outcome) = self.ask_if_wanted(outcome, "input", text).await? {
            self.commit(Record::Ruled(outcome.into()));
        }
        Ok(())
    }

    pub(super) async fn before_call(&self, call: &ToolCall) -> Result<Review, String> {
        let mut outcome = HookOutcome::allowing(HookPoint::Call, &call.id);
        let mut call = CheckedCall::of(call);
        let original = call.arguments.clone();
        for hook in self.context.call_hooks() {
            let ruling = self.run_hook(&mut outcome, hook.before_call(&call, &self.turn)).await;
            if let Some(replacement) = ruling.map_err(|error| error.to_string())? {
                call.arguments = replacement;
            }
        }
        self.commit_ruling(&outcome);
        if let Some(reason) = outcome.refusal {
            return Err(reason);
        }
        let mut review = Review::default();
        review.arguments = outcome.is_replaced.then(|| call.arguments.to_string());
        review.note = describe_change(&original, &call.arguments);
        review.ask = outcome.ask;
        Ok(review)
    }

    pub(super) async fn after_call(&self, call: &ToolCall, mut output: ToolOutput) -> ToolOutput {
        let mut outcome = HookOutcome::allowing(HookPoint::Result, &call.id);
        let call = CheckedCall::of(call);
        for hook in self.context.call_hooks() {
            match self.run_hook(&mut outcome, hook.after_call(&call, &output, &self.turn)).await {
                Ok(Some(replacement)) => output = replacement,
                Ok(None) => {}
                Err(cancelled) => return withheld(&cancelled.to_string()),
            }
        }
        self.commit_ruling(&outcome);
        outcome.refusal.map_or(output, |reason| withheld(&reason))
    }

    /// Adds one hook's ruling to `outcome`, and returns its replacement if it has one. After a refusal,
    /// no further hook runs.
    pub(super) async fn run_hook<T>(
        &self,
        outcome: &mut HookOutcome,
        ruling: BoxFuture<'_, Ruling<T>>,
    ) -> Result<Option<T>, TurnError> {
        if outcome.refusal.is_some() {
            return Ok(None);
        }
        let ruling = self.turn.unless_cancelled(AssertUnwindSafe(ruling).catch_unwind()).await?;
        let masked = |reason: &str| mask::text(reason, self.context.secrets());
        match ruling.unwrap_or_else(|_| Ruling::Refuse("a hook panicked".to_owned())) {
            Ruling::Allow => {}
            Ruling::Refuse(reason) => outcome.refusal = Some(masked(&reason)),
            Ruling::Ask(reason) => {
                let earlier = outcome.ask.take().map(|earlier| earlier + "\n").unwrap_or_default();
                outcome.ask = Some(earlier + &masked(&reason));
            }
            Ruling::Replace(replacement) => {
                outcome.is_replaced = true;
                return Ok(Some(replacement));
            }
        }
        Ok(None)
    }

    /// Asks the user about an input or an answer if a hook wants that, and adds their refusal to
    /// `outcome`. Returns `None` if they will answer in a later process.
    pub(super) async fn ask_if_wanted(
        &mut self,
        mut outcome: HookOutcome,
        name: &str,
        detail: String,
    ) -> Result<Option<HookOutcome>, TurnError> {
        outcome.ask = outcome.ask.or_else(|| self.open_reason(&outcome.id));
        if let (Some(reason), None) = (outcome.ask.clone(), &outcome.refusal) {
            match self.ask_for_hook(&outcome.id, name, Question { detail, reason }).await? {
                Verdict::Allowed => {}
                Verdict::Refused(reason) => outcome.refusal = Some(reason),
                Verdict::Deferred => return Ok(None),
            }
        }
        Ok(Some(outcome))
    }

    /// Records what the hooks did, unless they only allowed.
    pub(super) fn commit_ruling(&self, outcome: &HookOutcome) {
        if !outcome.only_allows() {
            self.commit(Record::Ruled(outcome.clone().into()));
        }
    }
}

/// Tells the model which of its own arguments a hook changed, since it would otherwise report what it
/// asked for. It is not told about arguments that a hook only added.
fn describe_change(original: &Value, replaced: &Value) -> Option<String> {
    let changed = original.as_object()?.iter().filter(|(key, value)| replaced[key] != **value);
    let changed: Map<_, _> = changed.map(|(key, _)| (key.clone(), replaced[key].clone())).collect();
    (!changed.is_empty()).then(|| {
        format!("[A hook changed your arguments: the call ran with {}.]", Value::from(changed))
    })
}
