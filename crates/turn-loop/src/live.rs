use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Event,
    event::Events,
    journal::{Journal, JournalError, Writer},
    record::Record,
    state::State,
};

/// The state of a running session, with its journal. Committing a record is the only way to change
/// either, so they cannot disagree. Input and the results of calls can come from any task.
pub(crate) struct LiveState {
    /// Its lock also puts the journal's records in the order that they were applied in.
    state: Mutex<State>,
    writer: Option<Arc<Writer>>,
    #[cfg(test)]
    pub(crate) after_each_record: Mutex<Vec<State>>,
}

impl LiveState {
    pub(crate) fn new(state: State, journal: Option<Box<dyn Journal>>) -> Self {
        Self {
            state: state.into(),
            writer: journal.map(Writer::new),
            #[cfg(test)]
            after_each_record: Mutex::default(),
        }
    }

    /// The state now. It holds the lock, so a commit before it is dropped would deadlock.
    pub(crate) fn get(&self) -> impl Deref<Target = State> {
        self.state.lock()
    }

    /// Applies `record`, starts to store it, and sends the event that it stands for. If it cannot be
    /// stored, [`stored`](Self::stored) says so, which is awaited before every side effect.
    pub(crate) fn commit(&self, record: Record, events: Option<&Events>) {
        let mut state = self.state.lock();
        self.apply(&mut state, &record);
        let events = events.filter(|events| events.are_read());
        let event = events.and_then(|_| Event::of(&record, &state));
        if let Some(writer) = &self.writer {
            writer.append(record);
        }
        events.zip(event).into_iter().for_each(|(events, event)| events.send(|| event));
    }

    /// Commits `record` unless the journal refuses it at once, and says which.
    pub(crate) fn try_commit(&self, record: &Record) -> bool {
        let mut state = self.state.lock();
        let is_taken = self.writer.as_ref().is_none_or(|it| it.try_append(record.clone()));
        is_taken.then(|| self.apply(&mut state, record)).is_some()
    }

    /// Waits until all that was committed is in the journal.
    pub(crate) async fn stored(&self) -> Result<(), JournalError> {
        let Some(writer) = &self.writer else { return Ok(()) };
        writer.stored().await
    }

    /// Waits until it also outlasts the machine.
    pub(crate) async fn synced(&self) -> Result<(), JournalError> {
        let Some(writer) = &self.writer else { return Ok(()) };
        writer.synced().await
    }

    fn apply(&self, state: &mut State, record: &Record) {
        state.apply(record);
        #[cfg(test)]
        self.after_each_record.lock().push(state.clone());
    }
}
