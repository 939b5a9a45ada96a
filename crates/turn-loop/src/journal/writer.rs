//! Appends records in order, however slow the store is and whoever stops waiting for it.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    time::sleep,
};

use super::{Journal, JournalError, Record};

type Stored = Result<(), JournalError>;

pub(crate) struct Writer {
    store: Mutex<Store>,
    idle: Notify,
    linger: Duration,
    runtime: Handle,
}

#[derive(Default)]
struct Store {
    /// There is none while the queue is being drained into it.
    journal: Option<Box<dyn Journal>>,
    /// A record that could not be written stays at the front, so the journal never has a gap.
    queue: VecDeque<Job>,
    /// Why the last drain stopped, until somebody has been told.
    failure: Option<JournalError>,
    is_lingering: bool,
    is_taken_over: bool,
    is_closed: bool,
}

enum Job {
    /// It is never empty.
    Append(Vec<Record>),
    Sync(oneshot::Sender<Stored>),
}

impl Store {
    fn push(&mut self, record: Record) {
        match self.queue.back_mut() {
            Some(Job::Append(records)) => records.push(record),
            _ => self.queue.push_back(Job::Append(vec![record])),
        }
    }
}

impl Writer {
    pub(crate) fn new(journal: Box<dyn Journal>) -> Arc<Self> {
        let linger = journal.linger();
        let store = Store { journal: Some(journal), ..Store::default() }.into();
        Arc::new(Self { store, idle: Notify::new(), linger, runtime: Handle::current() })
    }

    pub(crate) fn append(self: &Arc<Self>, record: Record) {
        let mut store = self.store.lock();
        store.push(record);
        if self.linger.is_zero() {
            drop(store);
            self.start();
        } else if !std::mem::replace(&mut store.is_lingering, true) {
            self.runtime.spawn(self.clone().start_after_lingering());
        }
    }

    /// Takes the record back if the journal fails at once. Nothing else may be appended meanwhile.
    pub(crate) fn try_append(self: &Arc<Self>, record: Record) -> bool {
        self.store.lock().queue.push_back(Job::Append(vec![record]));
        self.start();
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

    async fn start_after_lingering(self: Arc<Self>) {
        sleep(self.linger).await;
        self.store.lock().is_lingering = false;
        self.start();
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
        let (mut left, mut failure) = (Vec::new(), None);
        loop {
            let job = {
                let mut store = self.store.lock();
                if !left.is_empty() {
                    store.queue.push_front(Job::Append(std::mem::take(&mut left)));
                }
                let Some(job) = store.queue.pop_front_if(|_| failure.is_none()) else {
                    store.is_taken_over = matches!(failure, Some(JournalError::TakenOver));
                    (store.journal, store.failure) = (Some(journal), failure);
                    return self.idle.notify_waiters();
                };
                job
            };
            match job {
                Job::Append(records) => {
                    left = records;
                    match unless_panicking(journal.append_some(&left)).await {
                        Ok(0) => failure = Some(JournalError::store("it took no record")),
                        Ok(taken) => _ = left.drain(..taken.min(left.len())),
                        Err(error) => failure = Some(error),
                    }
                }
                Job::Sync(reply) => _ = reply.send(unless_panicking(journal.sync()).await),
            }
        }
    }
}

/// Nobody joins the task that drains, so a panic there would lose a record unseen.
async fn unless_panicking<T>(
    work: impl Future<Output = Result<T, JournalError>>,
) -> Result<T, JournalError> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(JournalError::store("it panicked")))
}
