//! Stores a turn's events, and the marks of its requests, in the statements that store its records.
//! So whoever takes over knows which requests have had their effect, and a follower sees just what the
//! journal has.

use std::collections::VecDeque;

use turnstep::{
    Event,
    journal::{JournalError, Record, RecordView},
};
use turnstep_postgres::PostgresJournal;

use crate::events::note;

pub(super) struct Feed {
    pub(super) journal: PostgresJournal,
    /// Those that are not stored yet, and how many of them have their records in the journal.
    events: Vec<Event>,
    ready: usize,
    /// The event that ends the turn. Whoever serves the request decides what becomes of it.
    pub(super) last: Option<Event>,
    /// The keys of the inputs that the turn has been given and has not recorded, in order.
    pub(super) inputs: VecDeque<String>,
    /// The key of the request that continues the turn, until that is recorded.
    pub(super) continues: Option<String>,
    /// Whether the request that is served has its mark. Its events must come after that.
    pub(super) is_taken: bool,
}

impl Feed {
    pub(super) fn new(journal: PostgresJournal, is_taken: bool) -> Self {
        let (events, ready, last, inputs, continues) = Default::default();
        Self { journal, events, ready, last, inputs, continues, is_taken }
    }

    pub(super) fn push(&mut self, event: Event) {
        if event.is_last() {
            self.last = Some(event);
        } else if !self.events.last_mut().is_some_and(|last| join(last, &event)) {
            self.events.push(event);
        }
    }

    /// Stores the records, with each event up to the first whose record is yet to come. Their events
    /// must have been pushed.
    pub(super) async fn write(&mut self, records: &[Record]) -> Result<(), JournalError> {
        let mut kinds = records.iter().filter_map(Kind::of_record);
        let is_ready =
            |it: &&Event| Kind::of_event(it).is_none_or(|kind| kinds.any(|it| it == kind));
        self.ready += self.events[self.ready..].iter().take_while(is_ready).count();
        let taken = records.iter().filter_map(|record| match record.view() {
            RecordView::Input { .. } => self.inputs.pop_front(),
            RecordView::Continued => self.continues.take(),
            _ => None,
        });
        let taken: Vec<_> = taken.collect();
        self.is_taken |= !taken.is_empty();
        self.store(records, taken).await
    }

    /// Stores the turn's last event, which also answers the request that has `cancelled` it.
    pub(super) async fn end(
        &mut self,
        last: Event,
        cancelled: Option<String>,
    ) -> Result<(), JournalError> {
        let taken = cancelled.filter(|_| matches!(last, Event::TurnCancelled { .. }));
        self.events.push(last);
        self.ready = self.events.len();
        self.store(&[], taken.into_iter().collect()).await
    }

    /// Answers a request that has had no effect.
    pub(super) async fn refuse(&mut self, key: &str, error: &str) -> Result<(), JournalError> {
        self.journal.append_with(&[], &[note(Some(key.to_owned()), Some(&failed(error)))]).await
    }

    async fn store(&mut self, records: &[Record], taken: Vec<String>) -> Result<(), JournalError> {
        let ready = if self.is_taken { std::mem::take(&mut self.ready) } else { 0 };
        let events = self.events.drain(..ready).map(|event| note(None, Some(&event)));
        let notes: Vec<_> =
            taken.into_iter().map(|key| note(Some(key), None)).chain(events).collect();
        self.journal.append_with(records, &notes).await
    }
}

pub(super) fn failed(error: &str) -> Event {
    Event::TurnFailed { error: error.to_owned(), usage: Default::default() }
}

/// Whether it stands for a reply or a result, at any depth of agents.
pub(super) fn is_an_outcome(event: &Event) -> bool {
    matches!(Kind::of_event(event), Some(Kind::Reply | Kind::Result))
}

/// Adds a piece of text to the one before, and says whether it could.
fn join(last: &mut Event, next: &Event) -> bool {
    match (last, next) {
        (Event::Text { text }, Event::Text { text: more })
        | (Event::Reasoning { text }, Event::Reasoning { text: more }) => text.push_str(more),
        (
            Event::CallArguments { id, text, .. },
            Event::CallArguments { id: same, text: more, .. },
        ) if id == same => {
            text.push_str(more);
        }
        (Event::Child { id, event }, Event::Child { id: same, event: more }) if id == same => {
            return join(event, more);
        }
        _ => return false,
    }
    true
}

/// What an event and the record that it stands for have in common.
#[derive(PartialEq)]
enum Kind {
    Start,
    Step,
    Reply,
    Call,
    Result,
}

impl Kind {
    fn of_event(event: &Event) -> Option<Self> {
        match event {
            Event::Child { event, .. } => Self::of_event(event),
            Event::TurnStarted { .. } => Some(Self::Start),
            Event::StepStarted { .. } => Some(Self::Step),
            Event::Replied { .. } => Some(Self::Reply),
            Event::CallStarted { .. } => Some(Self::Call),
            Event::CallFinished { .. } => Some(Self::Result),
            _ => None,
        }
    }

    fn of_record(record: &Record) -> Option<Self> {
        match record.innermost_view() {
            RecordView::TurnStarted { .. } | RecordView::Continued => Some(Self::Start),
            RecordView::StepStarted { is_summary: false, .. } => Some(Self::Step),
            RecordView::Replied { is_interrupted: false, .. } => Some(Self::Reply),
            RecordView::CallStarted { .. } => Some(Self::Call),
            RecordView::CallFinished { .. } => Some(Self::Result),
            _ => None,
        }
    }
}
