//! Shows the model a Step, and commits the request and the reply.

use serde_json::Value;
use step_capture::{Sampled, Step, StepRequest};
use turn_core::{Delta, Part};

use super::{Run, judge};
use crate::{
    Event, TurnError,
    event::Events,
    mask,
    record::{Record, now},
    state::Input,
};

/// A store that reads its records with `serde_json` takes 128 levels, the record's own included.
const DEEPEST_NATIVE: usize = 100;

impl Run<'_> {
    pub(super) fn record(&mut self, step: Step, input: Vec<Input>) -> StepRequest {
        for message in self.recorder.new_warnings(&step) {
            self.warn(message);
        }
        let (record, request) = self.recorder.step(&self.state.get(), &step, input);
        self.commit(record);
        request
    }

    pub(super) async fn sample(&self, request: StepRequest) -> Result<Sampled, TurnError> {
        let capabilities = self.turn.capabilities();
        let attempt = || async {
            let mut draft = Draft { events: self.events, is_void: false };
            let mut on_delta = |delta| self.count(delta).into_iter().for_each(|it| draft.show(it));
            let sampled = self.traced(request.sample(&mut on_delta), Sampled::reply).await;
            let sampled = sampled.map_err(|error| judge::error(error, capabilities))?;
            judge::reply(sampled.reply(), &self.state.get().history, capabilities)?;
            draft.is_void &= self.is_checking();
            Ok(sampled)
        };
        self.with_retries(attempt).await
    }

    /// Puts the reply into the history.
    pub(super) fn accept(&mut self, sampled: &mut Sampled) {
        self.end_recovery();
        self.recorder.note_reply();
        sampled.edit_call_ids(self.state.get().history.unique_ids());
        let mut reply = mask::reply(sampled.reply(), sampled.secrets());
        reply.parts.iter_mut().for_each(drop_native_if_too_deep);
        self.commit(Record::Reply { reply, at: now() });
    }
}

/// What one attempt streams. It is withdrawn if the attempt fails or is dropped.
struct Draft<'a> {
    events: &'a Events,
    is_void: bool,
}

impl Draft<'_> {
    fn show(&mut self, delta: Delta) {
        self.is_void = true;
        match delta {
            Delta::Text(text) => self.events.send(|| Event::Text { text }),
            Delta::Reasoning(text) => self.events.send(|| Event::Reasoning { text }),
            _ => {}
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if self.is_void {
            self.events.send(|| Event::Withdrawn);
        }
    }
}

fn drop_native_if_too_deep(part: &mut Part) {
    fn fits(value: &Value, levels: usize) -> bool {
        match value {
            Value::Array(items) => levels > 0 && items.iter().all(|it| fits(it, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|it| fits(it, levels - 1)),
            _ => true,
        }
    }
    if let Part::Text { native, .. } | Part::Reasoning { native, .. } | Part::Call { native, .. } =
        part
    {
        native.take_if(|native| !fits(&native.data, DEEPEST_NATIVE));
    }
}
