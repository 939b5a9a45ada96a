//! Stores a turn's events, and the marks of its requests, in the statements that store its records.
//! So whoever takes over knows which requests have had their effect, and a follower misses nothing.

use std::collections::VecDeque;

use turnstep::{
    Event,
    journal::{JournalError, Record},
};
use turnstep_postgres::PostgresJournal;

use crate::events::note;

pub(super) struct Feed {
    pub(super) journal: PostgresJournal,
    events: Vec<Event>,
    /// The keys of the inputs that the turn has been given and has not recorded, in order.
    pub(super) inputs: VecDeque<String>,
    /// The key of the request that continues the turn, until that is recorded.
    pub(super) continues: Option<String>,
}

impl Feed {
    pub(super) fn new(journal: PostgresJournal) -> Self {
        Self { journal, events: Vec::new(), inputs: VecDeque::new(), continues: None }
    }

    pub(super) fn push(&mut self, event: Event) {
        if !self.events.last_mut().is_some_and(|last| join(last, &event)) {
            self.events.push(event);
        }
    }

    /// Stores the records with the events so far.
    pub(super) async fn write(&mut self, records: &[Record]) -> Result<(), JournalError> {
        let taken = records.iter().filter_map(|record| match record {
            Record::Input { .. } => self.inputs.pop_front(),
            Record::Continued { .. } => self.continues.take(),
            _ => None,
        });
        let taken = taken.collect();
        self.store(records, taken).await
    }

    /// Stores what has been streamed, unless an event among it has a record that is about to come.
    pub(super) async fn flush(&mut self) -> Result<(), JournalError> {
        if self.events.is_empty() || self.events.iter().any(has_a_record) {
            return Ok(());
        }
        self.write(&[]).await
    }

    /// Stores the turn's last event, which also answers the request that has `cancelled` it.
    pub(super) async fn end(
        &mut self,
        last: Event,
        cancelled: Option<String>,
    ) -> Result<(), JournalError> {
        let taken = cancelled.filter(|_| matches!(last, Event::TurnCancelled { .. }));
        self.events.push(last);
        self.store(&[], taken.into_iter().collect()).await
    }

    /// Answers a request that has had no effect.
    pub(super) async fn refuse(&mut self, key: &str, error: String) -> Result<(), JournalError> {
        let refusal = Event::TurnFailed { error, usage: Default::default() };
        self.journal.append_with(&[], &[note(Some(key.to_owned()), Some(&refusal))]).await
    }

    async fn store(&mut self, records: &[Record], taken: Vec<String>) -> Result<(), JournalError> {
        let marks = taken.into_iter().map(|key| note(Some(key), None));
        let notes: Vec<_> =
            marks.chain(self.events.drain(..).map(|it| note(None, Some(&it)))).collect();
        self.journal.append_with(records, &notes).await
    }
}

/// Adds a piece of text to the one before, and says whether it could.
fn join(last: &mut Event, next: &Event) -> bool {
    match (last, next) {
        (Event::Text { text }, Event::Text { text: more })
        | (Event::Reasoning { text }, Event::Reasoning { text: more }) => text.push_str(more),
        (Event::Child { id, event }, Event::Child { id: same, event: more }) if id == same => {
            return join(event, more);
        }
        _ => return false,
    }
    true
}

fn has_a_record(event: &Event) -> bool {
    match event {
        Event::Child { event, .. } => has_a_record(event),
        Event::TurnStarted { .. }
        | Event::StepStarted { .. }
        | Event::Replied { .. }
        | Event::CallStarted { .. }
        | Event::CallFinished { .. } => true,
        _ => false,
    }
}
