//! Appends records in order, however slow the store is and even if nobody waits for it any more.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    time::sleep,
};

use super::{Journal, JournalError, Record};

pub(crate) struct Writer {
    queue: Mutex<Queue>,
    /// Notified whenever the journal is returned to the queue.
    idle: Notify,
    linger: Duration,
    runtime: Handle,
}

#[derive(Default)]
struct Queue {
    /// This is `None` while the operations are being written to it.
    journal: Option<Box<dyn Journal>>,
    /// A record that could not be written stays at the front, so the journal never has a gap.
    operations: VecDeque<Operation>,
    /// Why writing last stopped, until a waiter has received that error.
    failure: Option<JournalError>,
    is_lingering: bool,
    is_taken_over: bool,
    is_closed: bool,
}

enum Operation {
    /// Appends at least one record.
    Append(Vec<Record>),
    Sync(oneshot::Sender<Result<(), JournalError>>),
}

impl Writer {
    pub(crate) fn new(journal: Box<dyn Journal>) -> Arc<Self> {
        let linger = journal.linger();
        let queue = Queue { journal: Some(journal), ..Queue::default() }.into();
        Arc::new(Self { queue, idle: Notify::new(), linger, runtime: Handle::current() })
    }

    pub(crate) fn append(self: &Arc<Self>, record: Record) {
        let mut queue = self.queue.lock();
        match queue.operations.back_mut() {
            Some(Operation::Append(records)) => records.push(record),
            _ => queue.operations.push_back(Operation::Append(vec![record])),
        }
        if self.linger.is_zero() {
            drop(queue);
            self.start();
        } else if !std::mem::replace(&mut queue.is_lingering, true) {
            self.runtime.spawn(self.clone().start_after_lingering());
        }
    }

    /// Appends `record`, but takes it back and returns false if the journal fails at once. The caller
    /// must keep other records from being appended meanwhile.
    pub(crate) fn try_append(self: &Arc<Self>, record: Record) -> bool {
        self.queue.lock().operations.push_back(Operation::Append(vec![record]));
        self.start();
        let mut queue = self.queue.lock();
        let is_being_written = queue.journal.is_none();
        // Another thread may have queued a sync behind the record, and that operation must stay.
        match queue
            .operations
            .iter()
            .rposition(|operation| matches!(operation, Operation::Append(_)))
        {
            Some(index) if !is_being_written => {
                queue.operations.remove(index);
                false
            }
            _ => true,
        }
    }

    /// Waits until every operation is done, or an attempt at one has failed.
    pub(crate) async fn stored(self: &Arc<Self>) -> Result<(), JournalError> {
        self.start();
        loop {
            let idle = self.idle.notified();
            if let Some(outcome) = self.queue.lock().take_outcome() {
                return outcome;
            }
            // The store is still at work, or another waiter has received its error.
            self.start();
            idle.await;
        }
    }

    pub(crate) async fn synced(self: &Arc<Self>) -> Result<(), JournalError> {
        let (reply, synced) = oneshot::channel();
        self.queue.lock().operations.push_back(Operation::Sync(reply));
        self.stored().await?;
        synced.await.map_err(JournalError::store)?
    }

    /// Tries once more to store what is left, and then drops the journal in any case.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<(), JournalError> {
        let stored = self.stored().await;
        loop {
            let idle = self.idle.notified();
            let journal = {
                let mut queue = self.queue.lock();
                queue.is_closed = queue.journal.is_some();
                queue.journal.take()
            };
            if journal.is_some() {
                self.idle.notify_waiters();
                return stored;
            }
            idle.await;
        }
    }

    async fn start_after_lingering(self: Arc<Self>) {
        sleep(self.linger).await;
        self.queue.lock().is_lingering = false;
        self.start();
    }

    /// Starts writing. A store that never has to wait is done when this returns, and needs no task.
    fn start(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        let has_work = !queue.operations.is_empty() && !queue.is_taken_over;
        let Some(journal) = queue.journal.take_if(|_| has_work) else { return };
        queue.failure = None;
        drop(queue);
        let _in_runtime = self.runtime.enter();
        let mut writing = Box::pin(self.clone().write_queued(journal));
        if (&mut writing).now_or_never().is_none() {
            self.runtime.spawn(writing);
        }
    }

    async fn write_queued(self: Arc<Self>, mut journal: Box<dyn Journal>) {
        let (mut unwritten, mut failure) = (Vec::new(), None);
        loop {
            let operation = {
                let mut queue = self.queue.lock();
                if !unwritten.is_empty() {
                    queue.operations.push_front(Operation::Append(std::mem::take(&mut unwritten)));
                }
                let Some(operation) = queue.operations.pop_front_if(|_| failure.is_none()) else {
                    queue.is_taken_over = matches!(failure, Some(JournalError::TakenOver));
                    queue.journal = Some(journal);
                    queue.failure = failure;
                    return self.idle.notify_waiters();
                };
                operation
            };
            match operation {
                Operation::Append(records) => {
                    unwritten = records;
                    match catch_panic(journal.append_some(&unwritten)).await {
                        Ok(0) => failure = Some(JournalError::store("it took no record")),
                        Ok(count) => drop(unwritten.drain(..count.min(unwritten.len()))),
                        Err(error) => failure = Some(error),
                    }
                }
                Operation::Sync(reply) => {
                    let _ = reply.send(catch_panic(journal.sync()).await);
                }
            }
        }
    }
}

impl Queue {
    /// Returns what a waiter should be told, unless it has to keep waiting.
    fn take_outcome(&mut self) -> Option<Result<(), JournalError>> {
        if self.is_taken_over {
            Some(Err(JournalError::TakenOver))
        } else if let Some(error) = self.failure.take() {
            Some(Err(error))
        } else if self.operations.is_empty() && (self.is_closed || self.journal.is_some()) {
            Some(Ok(()))
        } else if self.is_closed {
            Some(Err(JournalError::store("it is closed")))
        } else {
            None
        }
    }
}

/// Nobody joins the task that writes, so a panic in it would lose a record unnoticed.
async fn catch_panic<T>(
    work: impl Future<Output = Result<T, JournalError>>,
) -> Result<T, JournalError> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(JournalError::store("it panicked")))
}

#[cfg(test)]
mod tests {
    use std::sync::{OnceLock, Weak};

    use turn_core::async_trait;

    use super::*;
    use crate::record;

    type SyncReply = oneshot::Sender<Result<(), JournalError>>;

    /// Refuses its first record. Meanwhile, it queues a sync, as another thread could at that moment.
    #[derive(Clone, Default)]
    struct Racing {
        writer: Arc<OnceLock<Weak<Writer>>>,
        sync: Arc<Mutex<Option<SyncReply>>>,
        records: Arc<Mutex<Vec<Record>>>,
    }

    #[async_trait]
    impl Journal for Racing {
        async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
            Ok(Vec::new())
        }

        async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
            if let Some(reply) = self.sync.lock().take() {
                let writer = self.writer.get().and_then(Weak::upgrade).unwrap();
                writer.queue.lock().operations.push_back(Operation::Sync(reply));
                return Err(JournalError::store("the disk is full"));
            }
            self.records.lock().push(record.clone());
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_refused_record_is_taken_back_and_a_sync_behind_it_is_not() {
        let (journal, (reply, synced)) = (Racing::default(), oneshot::channel());
        let writer = Writer::new(Box::new(journal.clone()));
        journal.writer.set(Arc::downgrade(&writer)).unwrap();
        *journal.sync.lock() = Some(reply);

        assert!(!writer.try_append(Record(record::Record::Deferred { id: "refused".into() })));
        writer.stored().await.unwrap();
        assert_eq!(*journal.records.lock(), []);
        synced.await.unwrap().unwrap();
    }
}
