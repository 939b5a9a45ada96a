use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use super::{Journal, JournalError, Record};

/// Appends a session's records in order. Clones share it, since input can come from any task.
#[derive(Clone, Default)]
pub(crate) struct Writer(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    journal: Option<Box<dyn Journal>>,
    /// Records that could not be written yet. They go first, so the journal never has a gap.
    backlog: VecDeque<Record>,
    failure: Option<JournalError>,
}

impl Writer {
    pub(crate) fn new(journal: Option<Box<dyn Journal>>) -> Self {
        Self(Arc::new(Mutex::new(State { journal, ..State::default() })))
    }

    pub(crate) fn has_journal(&self) -> bool {
        self.0.lock().journal.is_some()
    }

    /// A failure is kept for [`check`](Self::check), which comes before every side effect.
    pub(crate) fn write(&self, record: impl FnOnce() -> Record) {
        let State { journal: Some(journal), backlog, failure } = &mut *self.0.lock() else {
            return;
        };
        backlog.push_back(record());
        *failure = None;
        while let Some(record) = backlog.front() {
            if let Err(error) = journal.append(record) {
                *failure = Some(error);
                return;
            }
            backlog.pop_front();
        }
    }

    /// Writes the record now or never, and says which.
    pub(crate) fn try_write(&self, record: &Record) -> bool {
        let State { journal, backlog, .. } = &mut *self.0.lock();
        backlog.is_empty() && journal.as_mut().is_none_or(|it| it.append(record).is_ok())
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.0.lock().backlog.is_empty()
    }

    pub(crate) fn check(&self) -> Result<(), JournalError> {
        self.0.lock().failure.take().map_or(Ok(()), Err)
    }

    /// This is for the end of a turn, when nothing else writes.
    pub(crate) async fn sync(&self) -> Result<(), JournalError> {
        let Some(mut journal) = self.0.lock().journal.take() else { return Ok(()) };
        let synced = journal.sync().await;
        self.0.lock().journal = Some(journal);
        synced.and_then(|()| self.check())
    }
}
