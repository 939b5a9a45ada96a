//! Brings a session back from its records.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use step_capture::{Capturer, Memory, Sources};
use turn_core::{Bytes, FileSeen, FilesSeen, Item, Secrets};

use super::{
    JournalError, OpenCalls, Rebuilder, Record, Recorder, StepRecord, Worlds, Writer, patch::Differ,
};
use crate::{
    conversation::Conversation,
    transcript::{Transcript, forget_reasoning},
};

#[derive(Default)]
pub(crate) struct Restored {
    pub(crate) id: String,
    memory: Arc<Memory>,
    /// When the last Step was captured.
    captured_at: Option<u64>,
    items: Vec<Item>,
    pending: Vec<String>,
    turns: u64,
    steps: u64,
    /// Whether the last request was for a summary, whose reply is no part of the history.
    is_summary: bool,
    knows_the_world: bool,
    has_shown_a_mask: bool,
    files_seen: FilesSeen,
    worlds: Worlds,
    requests: Rebuilder,
}

impl Restored {
    pub(crate) fn from(records: Vec<Record>) -> Result<Self, JournalError> {
        let (mut restored, mut open) = (Self::default(), OpenCalls::default());
        for record in records {
            if open.note(&record) {
                continue;
            }
            // Input may come at any moment, also between two calls.
            if !matches!(record, Record::Input { .. }) {
                restored.items.extend(std::mem::take(&mut open).close());
            }
            match record {
                Record::Session { id, history, .. } => {
                    (restored.id, restored.items) = (id, history)
                }
                Record::Turn { .. } => restored.turns += 1,
                Record::Input { text } => restored.pending.push(text),
                Record::Step(step) => restored.step(*step)?,
                Record::Reply { reply, .. } if !restored.is_summary => {
                    open = OpenCalls::of(&reply);
                    restored.items.push(Item::Reply(reply));
                }
                Record::Compacted { items, .. } => {
                    (restored.items, restored.knows_the_world) = (items, false);
                    restored.files_seen.forget_text();
                }
                _ => {}
            }
        }
        restored.items.extend(open.close());
        // No Step has said whether a mask in these stands for a secret.
        if let Some(Item::Results(last)) = restored.items.last() {
            let is_masked = last.iter().any(|it| it.output.to_text().contains(Secrets::MASK));
            restored.has_shown_a_mask |= is_masked;
        }
        Ok(restored)
    }

    fn step(&mut self, step: StepRecord) -> Result<(), JournalError> {
        self.requests.apply(&step)?;
        self.worlds.apply(&step);
        (self.steps, self.is_summary) = (step.number, step.is_summary);
        if !step.is_summary {
            step.take_its_input(&mut self.pending);
            (self.knows_the_world, self.captured_at) = (true, Some(step.at));
        }
        self.has_shown_a_mask |= step.shows_a_mask;
        for FileSeen { environment, path, view } in step.files_seen {
            self.files_seen.note_written(&environment, &path, view);
        }
        if step.forgot_reasoning {
            forget_reasoning(&mut self.items);
        }
        self.items.extend(step.items);
        self.memory = step.memory.unwrap_or_else(|| self.memory.clone());
        Ok(())
    }

    pub(crate) fn capturer(&self, sources: Sources) -> Capturer {
        // The record's time is rounded down, and what changed within its millisecond has been told.
        let time = |at: u64| UNIX_EPOCH.checked_add(Duration::from_millis(at.saturating_add(1)));
        let capturer = match self.captured_at.and_then(time) {
            Some(time) => Capturer::resume(sources, self.memory.clone(), time),
            None => Capturer::new(sources),
        };
        if self.has_shown_a_mask {
            capturer.secrets().note_masked();
        }
        capturer.files_seen().restore(&self.files_seen);
        capturer
    }

    pub(crate) fn into_conversation(self, journal: Writer) -> Conversation {
        let last_request = Bytes::from(self.requests.into_last());
        let mut recorder = Recorder::new(journal.clone());
        recorder.differ = Differ::after(last_request.clone());
        (recorder.world, recorder.memory) = (self.worlds.current(), self.memory);
        recorder.own_tools = self.worlds.own_tools;
        Conversation {
            transcript: Transcript::new(self.items, last_request),
            known: self.knows_the_world.then(|| recorder.world.clone()),
            pending: self.pending,
            turns: self.turns,
            steps: self.steps,
            journal,
            recorder,
            ..Conversation::default()
        }
    }
}
