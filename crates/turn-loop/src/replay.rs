//! Plays a recorded session for the embedder's present code.

use std::{collections::VecDeque, sync::Arc};

use step_capture::Sources;
use turn_core::{Bytes, Head, Item, Part, Reply, ToolSpec, Turn};

use crate::{
    Answer, Event, TurnError,
    builder::Settings,
    conversation::Conversation,
    event::Events,
    handle::Wires,
    journal::{OpenCalls, Rebuilder, Record, Recording, StepRecord, Worlds, text_diff},
    transcript::Transcript,
};

pub(crate) struct Player {
    records: VecDeque<Record>,
    sources: Sources,
    requests: Rebuilder,
    worlds: Worlds,
}

impl Player {
    /// The id is part of each request, so the session takes the recorded one.
    pub(crate) fn new(recording: Recording, id: &mut String, sources: Sources) -> Self {
        recording.id().clone_into(id);
        let records = recording.into_records().into();
        Self { records, sources, requests: Rebuilder::default(), worlds: Worlds::default() }
    }

    /// Plays the next recorded turn. The embedder's input takes the place of the recorded, and what
    /// was steered in later is played too.
    pub(crate) fn play(
        &mut self,
        turn: &Turn,
        settings: &Settings,
        conversation: &mut Conversation,
        Wires { events, control, .. }: &Wires,
    ) -> Result<Answer, TurnError> {
        let start = self.records.iter().position(|record| matches!(record, Record::Turn { .. }));
        let start =
            start.ok_or_else(|| TurnError::NotRecorded("it has no more turns".to_owned()))?;
        self.records.drain(..=start);
        let mut own_input = control.inbox.close().into_iter();
        let (mut answer, mut is_summary) = (Answer::default(), false);

        while let Some(record) = self.records.pop_front_if(|it| !matches!(it, Record::Turn { .. }))
        {
            match record {
                Record::Input { text } => {
                    conversation.pending.push(own_input.next().unwrap_or(text))
                }
                Record::Step(step) => {
                    is_summary = step.is_summary;
                    self.step(*step, turn, settings, conversation, events)?;
                }
                Record::Reply { reply, .. } => {
                    answer.usage += reply.usage;
                    if !is_summary {
                        answer.text = reply.to_text();
                        self.reply(reply, &mut conversation.transcript, events);
                    }
                }
                Record::Compacted { items, .. } => {
                    conversation.transcript = Transcript::new(items, Bytes::new())
                }
                Record::TurnEnded { error: None, .. } => return Ok(answer),
                Record::TurnEnded { error: Some(error), .. } => {
                    return Err(TurnError::NotRecorded(error));
                }
                _ => {}
            }
        }
        Err(TurnError::NotRecorded("the turn never ended".to_owned()))
    }

    fn step(
        &mut self,
        step: StepRecord,
        turn: &Turn,
        settings: &Settings,
        conversation: &mut Conversation,
        events: &Events,
    ) -> Result<(), TurnError> {
        let recorded = self.requests.apply(&step)?;
        self.worlds.apply(&step);
        if step.is_summary {
            return Ok(());
        }
        let others = self
            .worlds
            .tools
            .values()
            .filter(|it| !self.worlds.own_tools.iter().any(|own| **own == *it.name));
        let mut tools: Vec<_> =
            others.chain(self.sources.own_tools(turn).iter()).cloned().collect();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        let tools: Arc<[ToolSpec]> = tools.into();

        let transcript = &mut conversation.transcript;
        let head = Head { system: &settings.system, tools: &tools, cache_key: Some(&settings.id) };
        transcript.set_head(&settings.model, head, &tools);
        let input = step.take_its_input(&mut conversation.pending);
        let world = step.items.into_iter().filter(|item| matches!(item, Item::World(_)));
        world.chain(input.iter().cloned().map(Item::User)).for_each(|item| transcript.push(item));

        let request = transcript.request().to_vec();
        if request != recorded {
            let diff = text_diff(&readable(recorded), &readable(&request));
            return Err(TurnError::Diverged { step: step.number, diff });
        }
        events.send(|| Event::StepStarted { step: step.number, input, changes: step.changes });
        Ok(())
    }

    fn reply(&mut self, reply: Reply, transcript: &mut Transcript, events: &Events) {
        for part in reply.parts.iter().cloned() {
            match part {
                Part::Text { text, .. } => events.send(|| Event::Text { text }),
                Part::Reasoning { text, .. } => events.send(|| Event::Reasoning { text }),
                _ => {}
            }
        }
        events.send(|| Event::Replied { usage: reply.usage });

        let (mut open, mut steers) = (OpenCalls::of(&reply), Vec::new());
        let is_input = |record: &Record| matches!(record, Record::Input { .. });
        while let Some(record) = self.records.pop_front_if(|it| open.note(it) || is_input(it)) {
            let call = |id: &str| reply.calls().find(|call| call.id == id);
            let event = match &record {
                Record::Call { id, .. } => call(id).map(Event::call_started),
                Record::Result { result, .. } => {
                    call(&result.call_id).map(|it| Event::call_finished(it, result))
                }
                _ => None,
            };
            event.into_iter().for_each(|event| events.send(|| event));
            steers.extend(Some(record).filter(is_input));
        }
        steers.into_iter().rev().for_each(|steer| self.records.push_front(steer));
        [Item::Reply(reply)].into_iter().chain(open.close()).for_each(|item| transcript.push(item));
    }
}

/// A request is one long line, so JSON is spread out for the diff.
fn readable(request: &[u8]) -> String {
    match serde_json::from_slice::<serde_json::Value>(request) {
        Ok(json) => format!("{json:#}"),
        Err(_) => String::from_utf8_lossy(request).into_owned(),
    }
}
