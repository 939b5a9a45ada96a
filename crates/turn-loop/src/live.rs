//! The state of a running session, together with its journal.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Event,
    event::Events,
    journal::{self, JournalError, Writer},
    record::Record,
    state::State,
};

/// Committing a record is the only way to change either the state or the journal, so the two cannot
/// disagree. Any task may commit, since input and the results of calls arrive at any time.
pub(crate) struct LiveState {
    /// This lock also keeps the journal's records in the order that they were applied in.
    state: Mutex<State>,
    store: Store,
    #[cfg(test)]
    pub(crate) trace: Mutex<Vec<crate::state::tests::Observed>>,
}

pub(crate) enum Store {
    Nowhere,
    Journal(Arc<Writer>),
    /// A session that runs as a tool is recorded inside the call that it runs in.
    Parent {
        parent: Arc<LiveState>,
        call_id: String,
    },
}

impl LiveState {
    pub(crate) fn new(state: State, store: Store) -> Self {
        Self {
            state: state.into(),
            store,
            #[cfg(test)]
            trace: Mutex::default(),
        }
    }

    pub(crate) fn is_recorded(&self) -> bool {
        !matches!(self.store, Store::Nowhere)
    }

    /// Locks the state for reading. Drop the guard before the next commit, which would deadlock.
    pub(crate) fn state(&self) -> impl Deref<Target = State> {
        self.state.lock()
    }

    /// Applies `record`, sends its event, and starts to store it. A failure to store it is reported by
    /// [`stored`](Self::stored), which the runner awaits before every side effect.
    pub(crate) fn commit(&self, record: Record, events: Option<&Events>) {
        let mut state = self.state.lock();
        self.apply(&mut state, &record);
        // The event goes first, so that a store which also keeps events has each one before its record.
        if let Some(events) = events.filter(|events| events.have_a_reader())
            && let Some(event) = Event::of(&record, &state)
        {
            events.send(|| event);
        }
        match &self.store {
            Store::Nowhere => {}
            Store::Journal(writer) => writer.append(journal::Record(record)),
            Store::Parent { parent, call_id } => {
                parent.commit(Record::Child { id: call_id.clone(), record: record.into() }, None);
            }
        }
    }

    /// Commits a steer unless the journal refuses it at once, and returns whether it did. Nobody can
    /// steer a session that runs as a tool.
    pub(crate) fn try_commit(&self, record: &Record) -> bool {
        let mut state = self.state.lock();
        let is_accepted =
            self.writer().is_none_or(|writer| writer.try_append(journal::Record(record.clone())));
        if is_accepted {
            self.apply(&mut state, record);
        }
        is_accepted
    }

    /// Waits until everything that was committed is in the journal.
    pub(crate) async fn stored(&self) -> Result<(), JournalError> {
        let Some(writer) = self.writer() else { return Ok(()) };
        writer.stored().await
    }

    /// Waits until it would also survive a power cut.
    pub(crate) async fn synced(&self) -> Result<(), JournalError> {
        let Some(writer) = self.writer() else { return Ok(()) };
        writer.synced().await
    }

    /// Waits until the journal has been released.
    pub(crate) async fn close(&self) -> Result<(), JournalError> {
        let Store::Journal(writer) = &self.store else { return Ok(()) };
        writer.close().await
    }

    fn writer(&self) -> Option<&Arc<Writer>> {
        match &self.store {
            Store::Nowhere => None,
            Store::Journal(writer) => Some(writer),
            Store::Parent { parent, .. } => parent.writer(),
        }
    }

    fn apply(&self, state: &mut State, record: &Record) {
        state.apply(record);
        #[cfg(test)]
        self.trace.lock().push(crate::state::tests::Observed::State(state.clone().into()));
    }
}
