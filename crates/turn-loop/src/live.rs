use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Event,
    event::Events,
    journal::{JournalError, Writer},
    record::Record,
    state::State,
};

/// The state of a running session, with its journal. Committing a record is the only way to change
/// either, so they cannot disagree. Input and the results of calls can come from any task.
pub(crate) struct LiveState {
    /// Its lock also puts the journal's records in the order that they were applied in.
    state: Mutex<State>,
    store: Store,
    #[cfg(test)]
    pub(crate) after_each_record: Mutex<Vec<State>>,
}

pub(crate) enum Store {
    Nowhere,
    Journal(Arc<Writer>),
    /// A session that runs as a tool is recorded within the one that made the call with this id.
    Parent(Arc<LiveState>, String),
}

impl LiveState {
    pub(crate) fn new(state: State, store: Store) -> Self {
        Self {
            state: state.into(),
            store,
            #[cfg(test)]
            after_each_record: Mutex::default(),
        }
    }

    pub(crate) fn is_recorded(&self) -> bool {
        !matches!(self.store, Store::Nowhere)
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
        // The event goes first, so a store that keeps events has each by the time of its record.
        let event = events.and_then(|_| Event::of(&record, &state));
        events.zip(event).into_iter().for_each(|(events, event)| events.send(|| event));
        match &self.store {
            Store::Nowhere => {}
            Store::Journal(writer) => writer.append(record),
            Store::Parent(parent, id) => {
                parent.commit(Record::Child { id: id.clone(), record: record.into() }, None);
            }
        }
    }

    /// Commits `record` unless the journal refuses it at once, and says which. Only a steer comes this
    /// way, and nobody can steer a session that runs as a tool.
    pub(crate) fn try_commit(&self, record: &Record) -> bool {
        let mut state = self.state.lock();
        let is_taken = self.writer().is_none_or(|it| it.try_append(record.clone()));
        is_taken.then(|| self.apply(&mut state, record)).is_some()
    }

    /// Waits until all that was committed is in the journal.
    pub(crate) async fn stored(&self) -> Result<(), JournalError> {
        let Some(writer) = self.writer() else { return Ok(()) };
        writer.stored().await
    }

    /// Waits until it also outlasts the machine.
    pub(crate) async fn synced(&self) -> Result<(), JournalError> {
        let Some(writer) = self.writer() else { return Ok(()) };
        writer.synced().await
    }

    /// Waits until the journal has been let go of.
    pub(crate) async fn close(&self) -> Result<(), JournalError> {
        let Store::Journal(writer) = &self.store else { return Ok(()) };
        writer.close().await
    }

    fn writer(&self) -> Option<&Arc<Writer>> {
        match &self.store {
            Store::Nowhere => None,
            Store::Journal(writer) => Some(writer),
            Store::Parent(parent, _) => parent.writer(),
        }
    }

    fn apply(&self, state: &mut State, record: &Record) {
        state.apply(record);
        #[cfg(test)]
        self.after_each_record.lock().push(state.clone());
    }
}
