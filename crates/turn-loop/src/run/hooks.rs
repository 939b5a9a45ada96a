//! Puts input, calls and results before the hooks, and records what they rule.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value};
use tool_router::Review;
use turn_core::{ToolCall, ToolOutput};

use super::Run;
use crate::{
    CheckedCall, Ruling, TurnError, mask,
    record::{HookPoint, Question, Record, Ruled},
    state::withheld,
};

impl Run<'_> {
    /// Whether hooks must rule on each input and on the answer.
    pub(super) fn screens(&self) -> bool {
        !self.link.hooks.is_empty() || !self.state.get().open.asked().is_empty()
    }

    /// Lets the first input that the hooks have not seen through, or takes it out.
    pub(super) async fn screen_input(&mut self) -> Result<(), TurnError> {
        let input = self.state.get().unscreened().map(|(it, first)| (it.text.clone(), first));
        let Some((mut text, is_the_prompt)) = input else { return Ok(()) };
        let mut ruled = Ruled::allowing(HookPoint::Input, self.state.get().input_id());
        for hook in &self.link.hooks {
            let other = self.hear(&mut ruled, hook.on_input(&text, &self.turn)).await?;
            other.into_iter().for_each(|other| text = mask::text(&other, self.steps.secrets()));
        }
        ruled.input = ruled.is_replaced.then(|| text.clone());
        match self.settle(ruled, "input", text).await? {
            Some(why) if is_the_prompt => return Err(TurnError::Refused(why)),
            Some(why) => self.warn(format!("an input was refused, and is dropped: {why}")),
            None => {}
        }
        Ok(())
    }

    pub(super) async fn before_call(&self, call: &ToolCall) -> Result<Review, String> {
        let (mut ruled, mut call) =
            (Ruled::allowing(HookPoint::Call, &call.id), CheckedCall::of(call));
        let written = call.arguments.clone();
        for hook in self.link.call_hooks() {
            let other = self.hear(&mut ruled, hook.before_call(&call, &self.turn)).await;
            other.map_err(|it| it.to_string())?.into_iter().for_each(|it| call.arguments = it);
        }
        let Ruled { is_replaced, ask, refusal, .. } = self.note(ruled);
        refusal.map_or(Ok(()), Err)?;
        self.changed
            .lock()
            .extend(note_on(&written, &call.arguments).map(|it| (call.id.clone(), it)));
        Ok(Review { arguments: is_replaced.then(|| call.arguments.to_string()), ask })
    }

    /// Gives why the user must be asked too, if they must.
    pub(super) async fn after_call(
        &self,
        call: &ToolCall,
        mut output: ToolOutput,
    ) -> (ToolOutput, Option<String>) {
        let (mut ruled, call) =
            (Ruled::allowing(HookPoint::Result, &call.id), CheckedCall::of(call));
        for hook in self.link.call_hooks() {
            match self.hear(&mut ruled, hook.after_call(&call, &output, &self.turn)).await {
                Ok(other) => other.into_iter().for_each(|other| output = other),
                Err(cancelled) => return (withheld(&cancelled.to_string()), None),
            }
        }
        match self.note(ruled) {
            Ruled { refusal: Some(why), .. } => (withheld(&why), None),
            Ruled { ask, .. } => (output, ask),
        }
    }

    /// Adds one hook's ruling to `ruled`, and gives what it wants in the thing's place.
    pub(super) async fn hear<T>(
        &self,
        ruled: &mut Ruled,
        ruling: BoxFuture<'_, Ruling<T>>,
    ) -> Result<Option<T>, TurnError> {
        if ruled.refusal.is_some() {
            return Ok(None);
        }
        let ruling = self.turn.unless_cancelled(AssertUnwindSafe(ruling).catch_unwind()).await?;
        let masked = |reason: &str| mask::text(reason, self.steps.secrets());
        match ruling.unwrap_or_else(|_| Ruling::Refuse("a hook panicked".to_owned())) {
            Ruling::Allow => {}
            Ruling::Refuse(reason) => ruled.refusal = Some(masked(&reason)),
            Ruling::Ask(reason) => {
                let earlier = ruled.ask.take().map(|it| it + "\n").unwrap_or_default();
                ruled.ask = Some(earlier + &masked(&reason));
            }
            Ruling::Replace(other) => {
                ruled.is_replaced = true;
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    /// Asks the user about an input or an answer if that is wanted, records what came of it, and gives
    /// the refusal if there is one.
    pub(super) async fn settle(
        &mut self,
        mut ruled: Ruled,
        name: &str,
        detail: String,
    ) -> Result<Option<String>, TurnError> {
        ruled.ask = ruled.ask.or_else(|| self.open_reason(&ruled.id));
        if let Some(reason) = ruled.ask.clone().filter(|_| ruled.refusal.is_none()) {
            ruled.refusal = self.ask((&ruled.id, name), Question { detail, reason }).await?;
        }
        Ok(self.note(ruled).refusal)
    }

    /// Input is screened only once its ruling is recorded, so that is done even if it just allows.
    fn note(&self, ruled: Ruled) -> Ruled {
        if ruled.on == HookPoint::Input || !ruled.only_allows() {
            self.commit(Record::Ruled(ruled.clone().into()));
        }
        ruled
    }
}

/// A model that is not told would report what it asked for. What a hook only adds is none of its business.
fn note_on(written: &Value, now: &Value) -> Option<String> {
    let changed = written.as_object()?.iter().filter(|(key, value)| now[key] != **value);
    let changed: Map<_, _> = changed.map(|(key, _)| (key.clone(), now[key].clone())).collect();
    (!changed.is_empty()).then(|| {
        format!("[A hook changed your arguments: the call ran with {}.]", Value::from(changed))
    })
}
