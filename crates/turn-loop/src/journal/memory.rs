//! A journal that lives only as long as its process.

use std::sync::Arc;

use parking_lot::Mutex;
use turn_core::async_trait;

use super::{Journal, JournalError, Record, RecordReader, Recording};

/// A journal in memory.
///
/// Clones share the records. When one clone appends, any other that had loaded them is
/// [taken over](JournalError::TakenOver).
#[derive(Debug, Default)]
pub struct MemoryJournal {
    records: Arc<Mutex<Vec<Record>>>,
    /// How many records this clone knows of, once it has loaded them.
    known: Option<usize>,
}

impl MemoryJournal {
    /// Returns a copy of the records so far.
    pub fn recording(&self) -> Recording {
        Recording::new(self.records.lock().clone())
    }
}

impl Clone for MemoryJournal {
    fn clone(&self) -> Self {
        Self { records: self.records.clone(), known: None }
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        let records = self.records.lock().clone();
        self.known = Some(records.len());
        Ok(records)
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        let mut records = self.records.lock();
        if self.known.is_some_and(|known| known != records.len()) {
            return Err(JournalError::TakenOver);
        }
        records.push(record.clone());
        self.known = self.known.and(Some(records.len()));
        Ok(())
    }

    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        Some(Arc::new(self.clone()))
    }
}

#[async_trait]
impl RecordReader for MemoryJournal {
    async fn read(&self, index: u64) -> Result<Option<Record>, JournalError> {
        Ok(usize::try_from(index).ok().and_then(|index| self.records.lock().get(index).cloned()))
    }
}
