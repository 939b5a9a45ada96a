//! The journal that a session has on a worker. It hands each write to the task that serves the
//! request, which adds the events. So until that task listens, no request is sent and no call runs.

use std::{sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};
use turnstep::{
    async_trait,
    journal::{Journal, JournalError, Record, RecordReader, Records},
};

/// The records, and whom to tell that they are stored.
pub(super) type Write = (Vec<Record>, oneshot::Sender<()>);

pub(super) struct Relay {
    pub(super) loaded: Option<Box<dyn Records>>,
    pub(super) reader: Option<Arc<dyn RecordReader>>,
    pub(super) linger: Duration,
    pub(super) writes: mpsc::UnboundedSender<Write>,
}

#[async_trait]
impl Journal for Relay {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        self.load_lazily().await?.read().collect()
    }

    async fn load_lazily(&mut self) -> Result<Box<dyn Records>, JournalError> {
        self.loaded.take().ok_or(JournalError::TakenOver)
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.append_some(std::slice::from_ref(record)).await.map(drop)
    }

    /// After any failure the request leaves this worker, so the session is as good as taken over.
    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        let (tell, stored) = oneshot::channel();
        let _ = self.writes.send((records.to_vec(), tell));
        stored.await.map(|()| records.len()).map_err(|_| JournalError::TakenOver)
    }

    fn linger(&self) -> Duration {
        self.linger
    }

    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        self.reader.clone()
    }
}
