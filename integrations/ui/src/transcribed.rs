//! A journal that keeps a transcript of itself, so that an open chat is never read again.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use turn_core::async_trait;
use turn_loop::journal::{Journal, JournalError, Record, RecordReader, Transcript};

use crate::store::blocking;

pub(crate) struct TranscribedJournal {
    pub(crate) journal: Box<dyn Journal>,
    /// Has every record that the journal has stored.
    pub(crate) transcript: Arc<Mutex<Transcript>>,
}

#[async_trait]
impl Journal for TranscribedJournal {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        let (records, transcript) = (self.journal.load().await?, self.transcript.clone());
        blocking(move || {
            *transcript.lock() = records.iter().collect();
            Ok(records)
        })
        .await
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.append_some(std::slice::from_ref(record)).await.map(drop)
    }

    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        let count = self.journal.append_some(records).await?;
        let mut transcript = self.transcript.lock();
        for record in records.iter().take(count) {
            transcript.push(record);
        }
        Ok(count)
    }

    fn linger(&self) -> Duration {
        self.journal.linger()
    }

    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        self.journal.reader()
    }

    async fn sync(&mut self) -> Result<(), JournalError> {
        self.journal.sync().await
    }
}
