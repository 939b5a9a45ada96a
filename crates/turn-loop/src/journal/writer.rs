//! Appends records in order, however slow the store is and whoever stops waiting for it.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
};

use super::{Journal, JournalError, Record};

type Stored = Result<(), JournalError>;

pub(crate) struct Writer {
    store: Mutex<Store>,
    idle: Notify,
    runtime: Handle,
}

struct Store {
    /// There is none while the queue is being drained into it.
    journal: Option<Box<dyn Journal>>,
    /// A record that could not be written stays at the front, so the journal never has a gap.
    queue: VecDeque<Job>,
    /// Why the last drain stopped, until somebody has been told.
    failure: Option<JournalError>,
    is_taken_over: bool,
    is_closed: bool,
}

enum Job {
    Append(Record),
    Sync(oneshot::Sender<Stored>),
}

impl Writer {
    pub(crate) fn new(journal: Box<dyn Journal>) -> Arc<Self> {
        let (queue, failure, is_taken_over, is_closed) = Default::default();
        let store =
            Store { journal: Some(journal), queue, failure, is_taken_over, is_closed }.into();
        Arc::new(Self { store, idle: Notify::new(), runtime: Handle::current() })
    }

    pub(crate) fn append(self: &Arc<Self>, record: Record) {
        self.store.lock().queue.push_back(Job::Append(record));
        self.start();
    }

    /// Takes the record back if the journal fails at once. Nothing else may be appended meanwhile.
    pub(crate) fn try_append(self: &Arc<Self>, record: Record) -> bool {
        self.append(record);
        let mut store = self.store.lock();
        store.journal.is_none() || store.queue.pop_back().is_none()
    }

    /// Waits until the queue is empty, or a try to empty it has failed.
    pub(crate) async fn stored(self: &Arc<Self>) -> Stored {
        self.start();
        loop {
            let idle = self.idle.notified();
            {
                let mut store = self.store.lock();
                match store.failure.take() {
                    _ if store.is_taken_over => return Err(JournalError::TakenOver),
                    Some(error) => return Err(error),
                    None if store.is_closed && store.queue.is_empty() => return Ok(()),
                    None if store.is_closed => return Err(JournalError::store("it is closed")),
                    None if store.journal.is_some() && store.queue.is_empty() => return Ok(()),
                    None => {}
                }
            }
            // The store is still at work, or another waiter was told of its failure.
            self.start();
            idle.await;
        }
    }

    pub(crate) async fn synced(self: &Arc<Self>) -> Stored {
        let (reply, synced) = oneshot::channel();
        self.store.lock().queue.push_back(Job::Sync(reply));
        self.stored().await?;
        synced.await.map_err(JournalError::store)?
    }

    /// Tries once more to store what is left, and drops the journal however that ends.
    pub(crate) async fn close(self: &Arc<Self>) -> Stored {
        let stored = self.stored().await;
        loop {
            let idle = self.idle.notified();
            let journal = {
                let mut store = self.store.lock();
                store.is_closed = store.journal.is_some();
                store.journal.take()
            };
            if journal.is_some() {
                self.idle.notify_waiters();
                return stored;
            }
            idle.await;
        }
    }

    /// A store that need not wait has its records when this returns. Only one that must takes a task.
    fn start(self: &Arc<Self>) {
        let mut store = self.store.lock();
        let has_work = !store.queue.is_empty() && !store.is_taken_over;
        let Some(journal) = store.journal.take_if(|_| has_work) else { return };
        store.failure = None;
        drop(store);
        let (mut draining, _in_runtime) =
            (Box::pin(self.clone().drain(journal)), self.runtime.enter());
        if (&mut draining).now_or_never().is_none() {
            self.runtime.spawn(draining);
        }
    }

    async fn drain(self: Arc<Self>, mut journal: Box<dyn Journal>) {
        let mut failed = None;
        loop {
            let job = {
                let mut store = self.store.lock();
                if let Some((error, record)) = failed {
                    store.queue.push_front(Job::Append(record));
                    store.is_taken_over = matches!(error, JournalError::TakenOver);
                    store.failure = Some(error);
                }
                let may_go_on = store.failure.is_none();
                let Some(job) = store.queue.pop_front_if(|_| may_go_on) else {
                    store.journal = Some(journal);
                    return self.idle.notify_waiters();
                };
                job
            };
            failed = match job {
                Job::Append(it) => unless_panicking(journal.append(&it)).await.err().zip(Some(it)),
                Job::Sync(reply) => {
                    let _ = reply.send(unless_panicking(journal.sync()).await);
                    None
                }
            };
        }
    }
}

/// Nobody joins the task that drains, so a panic there would lose a record unseen.
async fn unless_panicking(work: impl Future<Output = Stored>) -> Stored {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(JournalError::store("it panicked")))
}
