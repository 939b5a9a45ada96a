//! The state of a running session, together with its journal.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Event,
    event::Events,
    journal::{self, JournalError, Writer},
    mask,
    record::Record,
    state::State,
    whole_texts::WholeTexts,
};

/// Committing a record is the only way to change either the state or the journal, so the two cannot
/// disagree. Any task may commit, since input and the results of calls arrive at any time.
pub(crate) struct LiveState {
    /// This lock also keeps the journal's records in the order that they were applied in.
    state: Mutex<Arc<State>>,
    store: Store,
    /// A session that runs as a tool uses its parent's instead.
    whole_texts: Arc<WholeTexts>,
    /// Is notified of each steer.
    steers: Notify,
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
            state: Mutex::new(Arc::new(state)),
            store,
            whole_texts: Arc::new(WholeTexts::new(None)),
            steers: Notify::new(),
            #[cfg(test)]
            trace: Mutex::default(),
        }
    }

    pub(crate) fn with_whole_texts(self, whole_texts: Arc<WholeTexts>) -> Self {
        Self { whole_texts, ..self }
    }

    pub(crate) fn is_recorded(&self) -> bool {
        !matches!(self.store, Store::Nowhere)
    }

    /// Returns the id of the call that this session runs inside, if it runs as a tool.
    pub(crate) fn parent_call_id(&self) -> Option<&String> {
        if let Store::Parent { call_id, .. } = &self.store { Some(call_id) } else { None }
    }

    /// Returns the state as it is now. A commit has to copy the state if anybody still holds it.
    pub(crate) fn state(&self) -> Arc<State> {
        self.state.lock().clone()
    }

    /// Masks `record`, applies it, sends its event, and starts to store it. A failure to store it is
    /// reported by [`stored`](Self::stored), which is awaited before every request and every call.
    pub(crate) fn commit(&self, record: Record, events: &Events) {
        self.commit_at_next_index(record, events);
    }

    /// Commits the whole text of a long result, which is masked already, and returns its key.
    pub(crate) fn commit_whole_text(&self, text: Arc<String>) -> u64 {
        if let Store::Parent { parent, .. } = &self.store {
            return parent.commit_whole_text(text);
        }
        let index =
            self.commit_at_next_index(Record::WholeText { text: text.clone() }, &Events::unread());
        self.whole_texts.add(index, &text);
        index
    }

    pub(crate) fn whole_texts(&self) -> &WholeTexts {
        match &self.store {
            Store::Parent { parent, .. } => parent.whole_texts(),
            Store::Nowhere | Store::Journal(_) => &self.whole_texts,
        }
    }

    /// Waits until there is input that no request has carried yet.
    pub(crate) async fn steered(&self) {
        loop {
            let next_steer = self.steers.notified();
            if self.state().input.has_unsent() {
                return;
            }
            next_steer.await;
        }
    }

    /// Commits `record`, and returns its index among this session's records.
    fn commit_at_next_index(&self, record: Record, events: &Events) -> u64 {
        let record = mask::record(record, &events.secrets);
        let mut state = self.state.lock();
        self.apply(&mut state, &record);
        // The event goes first, so that a store which also keeps events has each one before its record.
        if events.have_a_reader() {
            for event in Event::all_of(&record, &state) {
                events.send(|| event);
            }
        }
        match &self.store {
            Store::Nowhere => {}
            Store::Journal(writer) => writer.append(journal::Record(record)),
            Store::Parent { parent, call_id } => {
                parent.commit(Record::Child { id: call_id.clone(), record: record.into() }, events);
            }
        }
        state.record_count - 1
    }

    /// Commits a steer unless the journal refuses it at once, and returns whether it did. Nobody can
    /// steer a session that runs as a tool.
    pub(crate) fn try_commit(&self, record: &Record) -> bool {
        let mut state = self.state.lock();
        let is_accepted =
            self.writer().is_none_or(|writer| writer.try_append(journal::Record(record.clone())));
        if is_accepted {
            self.apply(&mut state, record);
            self.steers.notify_waiters();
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

    fn apply(&self, state: &mut Arc<State>, record: &Record) {
        Arc::make_mut(state).apply(record);
        #[cfg(test)]
        self.trace.lock().push(crate::state::tests::Observed::State(state.clone()));
    }
}
