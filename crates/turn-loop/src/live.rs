use std::ops::Deref;

use parking_lot::{Mutex, MutexGuard};

use crate::{
    Event,
    event::Events,
    journal::{Flush, Journal, JournalError, Writer},
    record::Record,
    state::State,
};

/// The state of a running session, with its journal. Committing a record is the only way to change
/// either, so they cannot disagree. Input and the results of calls can come from any task.
pub(crate) struct LiveState(Mutex<Inner>);

struct Inner {
    state: State,
    writer: Option<Writer>,
    #[cfg(test)]
    after_each_record: Vec<State>,
}

impl LiveState {
    pub(crate) fn new(state: State, journal: Option<Box<dyn Journal>>) -> Self {
        Self(Mutex::new(Inner {
            state,
            writer: journal.map(Writer::new),
            #[cfg(test)]
            after_each_record: Vec::new(),
        }))
    }

    /// The state now. Nothing can be committed until this is dropped.
    pub(crate) fn get(&self) -> impl Deref<Target = State> {
        MutexGuard::map(self.0.lock(), |inner| &mut inner.state)
    }

    /// Applies `record`, starts to store it, and sends the event that it stands for. If it cannot be
    /// stored, [`stored`](Self::stored) says so, which is awaited before every side effect.
    pub(crate) fn commit(&self, record: Record, events: Option<&Events>) {
        let mut inner = self.0.lock();
        inner.apply(&record);
        let events = events.filter(|events| events.are_read());
        let event = events.and_then(|_| Event::of(&record, &inner.state));
        inner.writer.as_mut().map(|writer| writer.append(record));
        events.zip(event).into_iter().for_each(|(events, event)| events.send(|| event));
    }

    /// Commits `record` unless the journal refuses it at once, and says which.
    pub(crate) fn try_commit(&self, record: &Record) -> bool {
        let mut inner = self.0.lock();
        let is_taken = inner.writer.as_mut().is_none_or(|it| it.try_append(record.clone()));
        if is_taken {
            inner.apply(record);
        }
        is_taken
    }

    /// Waits until all that was committed is in the journal.
    pub(crate) async fn stored(&self) -> Result<(), JournalError> {
        let flush = self.0.lock().writer.as_mut().map(Writer::flush);
        flush.unwrap_or(Flush::Done(Ok(()))).wait().await
    }

    /// Waits until it also outlasts the machine.
    pub(crate) async fn synced(&self) -> Result<(), JournalError> {
        let Some(syncing) = self.0.lock().writer.as_mut().map(Writer::sync) else { return Ok(()) };
        syncing.await
    }

    #[cfg(test)]
    pub(crate) fn after_each_record(&self) -> Vec<State> {
        self.0.lock().after_each_record.clone()
    }
}

impl Inner {
    fn apply(&mut self, record: &Record) {
        self.state.apply(record);
        #[cfg(test)]
        self.after_each_record.push(self.state.clone());
    }
}
