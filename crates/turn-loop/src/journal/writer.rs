//! Appends records in order, however slow the store is and whoever stops waiting for it.

use std::{collections::VecDeque, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::{JoinHandle, coop::unconstrained},
};

use super::{Journal, JournalError, Record};

type Stored = Result<(), JournalError>;

pub(crate) struct Writer {
    shared: Arc<Shared>,
    runtime: Handle,
}

struct Shared {
    /// A record that could not be written stays at the front, so the journal never has a gap.
    queue: Mutex<VecDeque<Job>>,
    /// There is none once another writer has taken over.
    journal: tokio::sync::Mutex<Option<Box<dyn Journal>>>,
}

enum Job {
    Append(Record),
    Sync(oneshot::Sender<Stored>),
}

/// One try to empty the queue. It goes on if this is dropped.
pub(crate) enum Flush {
    Done(Stored),
    Running(JoinHandle<Stored>),
}

impl Writer {
    pub(crate) fn new(journal: Box<dyn Journal>) -> Self {
        let shared = Shared { queue: Mutex::default(), journal: Some(journal).into() };
        Self { shared: shared.into(), runtime: Handle::current() }
    }

    pub(crate) fn append(&mut self, record: Record) -> Flush {
        self.shared.queue.lock().push_back(Job::Append(record));
        self.flush()
    }

    /// Takes the record back if the journal fails at once. No other flush was under way then, or
    /// this one would have had to wait, so the record is still the last in the queue.
    pub(crate) fn try_append(&mut self, record: Record) -> bool {
        let is_refused = matches!(self.append(record), Flush::Done(Err(_)));
        if is_refused {
            self.shared.queue.lock().pop_back();
        }
        !is_refused
    }

    pub(crate) fn sync(&mut self) -> impl Future<Output = Stored> + use<> {
        let (reply, synced) = oneshot::channel();
        self.shared.queue.lock().push_back(Job::Sync(reply));
        let flush = self.flush();
        async {
            flush.wait().await?;
            synced.await.map_err(JournalError::store)?
        }
    }

    /// A store that need not wait has its records when this returns. Only one that must takes a task.
    pub(crate) fn flush(&mut self) -> Flush {
        let mut draining = Box::pin(self.shared.clone().drain());
        let _in_runtime = self.runtime.enter();
        match unconstrained(&mut draining).now_or_never() {
            Some(stored) => Flush::Done(stored),
            None => Flush::Running(self.runtime.spawn(draining)),
        }
    }
}

impl Shared {
    async fn drain(self: Arc<Self>) -> Stored {
        let mut slot = self.journal.lock().await;
        let journal = slot.as_mut().ok_or(JournalError::TakenOver)?;
        loop {
            let job = self.queue.lock().pop_front();
            match job {
                None => return Ok(()),
                Some(Job::Sync(reply)) => _ = reply.send(journal.sync().await),
                Some(Job::Append(record)) => {
                    if let Err(error) = journal.append(&record).await {
                        self.queue.lock().push_front(Job::Append(record));
                        slot.take_if(|_| matches!(error, JournalError::TakenOver));
                        return Err(error);
                    }
                }
            }
        }
    }
}

impl Flush {
    pub(crate) async fn wait(self) -> Stored {
        match self {
            Self::Done(stored) => stored,
            Self::Running(task) => task.await.map_err(JournalError::store)?,
        }
    }
}
