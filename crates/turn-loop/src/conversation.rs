//! What a session carries from turn to turn. Each change is recorded as it is made.

use std::sync::Arc;

use serde_json::Value;
use step_capture::{Step, World};
use turn_core::{Capabilities, Head, Item, Model, Part, Reply, Request, Secrets};

use crate::{
    Event, TurnError,
    builder::Settings,
    event::Events,
    journal::{Record, Recorder, Writer, now},
    mask,
    transcript::{Transcript, tokens_in},
};

/// A store that reads its records with `serde_json` takes 128 levels, the record's own included.
const DEEPEST_NATIVE: usize = 100;

#[derive(Default)]
pub(crate) struct Conversation {
    pub(crate) transcript: Transcript,
    /// The world as the model has been told it, if it has.
    pub(crate) known: Option<World>,
    /// Input that no request has carried yet.
    pub(crate) pending: Vec<String>,
    /// How many of the user's messages in the history are of this turn.
    pub(crate) inputs_of_turn: usize,
    /// Whether the model has not replied since the last compaction, so another would gain nothing.
    pub(crate) is_compacted: bool,
    /// The tokens that were left after the last compaction, which another would leave too.
    pub(crate) floor: usize,
    pub(crate) turns: u64,
    pub(crate) steps: u64,
    pub(crate) journal: Writer,
    pub(crate) recorder: Recorder,
    pub(crate) warnings: Arc<[String]>,
}

impl Conversation {
    /// Appends what is new in the world and the pending input, and gives this Step's request.
    pub(crate) fn advance(
        &mut self,
        step: &Step,
        model: &Arc<dyn Model>,
        settings: &Settings,
        events: &Events,
    ) -> Result<Request, TurnError> {
        self.warn(step, events);
        let news = step.news(self.known.as_ref());
        let input = std::mem::take(&mut self.pending);
        let world = (!news.is_empty()).then(|| Item::World(news.to_string()));
        let items: Vec<_> =
            world.into_iter().chain(input.iter().cloned().map(Item::User)).collect();

        let head =
            Head { system: &settings.system, tools: step.tools(), cache_key: Some(&settings.id) };
        let forgot_reasoning = self.transcript.set_head(model, head, step.tools());
        items.iter().cloned().for_each(|item| self.transcript.push(item));
        let request = self.transcript.request();

        self.known = Some(step.world().clone());
        self.inputs_of_turn += input.len();
        self.steps += 1;
        self.recorder.write_step(self.steps, step, &news, items, forgot_reasoning, &request);
        self.journal.check()?;
        events.send(|| Event::StepStarted {
            step: self.steps,
            input,
            changes: news.changes().to_vec(),
        });
        Ok(request)
    }

    pub(crate) fn add_reply(&mut self, reply: &mut Reply, secrets: &Secrets) {
        self.transcript.make_ids_unique(reply);
        let mut reply = mask::reply(reply, secrets);
        reply.parts.iter_mut().for_each(drop_native_if_too_deep);
        self.journal.write(|| Record::Reply { reply: reply.clone(), at: now() });
        self.transcript.push(Item::Reply(reply));
        if std::mem::take(&mut self.is_compacted) {
            self.floor = self.transcript.tokens();
        }
    }

    pub(crate) fn is_nearly_full(&self, capabilities: &Capabilities) -> bool {
        let pending: usize = self.pending.iter().map(|input| tokens_in(input)).sum();
        let tenth = capabilities.context_window / 10;
        // A compaction that frees little would come before every Step, and take each result with it.
        let threshold = (9 * tenth).max(self.floor.saturating_add(tenth));
        self.transcript.tokens().saturating_add(pending) >= threshold && self.can_compact()
    }

    /// Whether the history holds more than this turn's input and the world, which would both stay.
    pub(crate) fn can_compact(&self) -> bool {
        let said = self.transcript.items().iter().filter(|item| !matches!(item, Item::World(_)));
        !self.is_compacted && said.count() > self.inputs_of_turn
    }

    /// Each warning is given once, when its cause appears.
    fn warn(&mut self, step: &Step, events: &Events) {
        if !Arc::ptr_eq(&self.warnings, step.warnings()) {
            for message in step.warnings().iter().filter(|it| !self.warnings.contains(it)) {
                events.send(|| Event::Warning { message: message.clone() });
            }
            self.warnings = step.warnings().clone();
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
