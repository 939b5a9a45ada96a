//! The pool of links that tools use.
//!
//! Each call in flight has its own link. Links are opened on demand and kept for later calls.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use turn_core::MachineError;

use super::{
    link::{Dialer, Link, Record},
    script::Script,
};

/// The maximum number of links in use, apart from those of running commands. By default, sshd starts
/// to refuse connections when ten are logging in at once.
const MAX_LINKS: usize = 8;
/// How long an idle link has to show that it still works.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an exchange that reads or writes files may take.
const FILE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct Workers {
    dialer: Arc<Dialer>,
    idle: Mutex<Vec<Link>>,
    /// Limits the links in use to [`MAX_LINKS`].
    permits: Semaphore,
}

/// A link that is borrowed from the pool. Dropping it closes the link, so [give it
/// back](Workers::give_back) to have it reused.
pub(super) struct Worker<'a> {
    pub(super) link: Link,
    _permit: SemaphorePermit<'a>,
}

impl Workers {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, idle: Mutex::default(), permits: Semaphore::new(MAX_LINKS) }
    }

    /// Borrows an idle link or opens a new one. Waits if too many links are in use.
    pub(super) async fn take(&self) -> Result<Worker<'_>, MachineError> {
        let _permit =
            self.permits.acquire().await.map_err(|error| self.unreachable_error(error))?;
        let idle = self.idle.lock().pop();
        // A link may have died unnoticed while it was idle, so it is pinged first. Finding out only
        // after sending a request would leave the outcome of that request unknown.
        if let Some(mut link) = idle
            && link.exchange(&Script::default().request(), PING_TIMEOUT).await.is_ok()
        {
            return Ok(Worker { link, _permit });
        }
        let link = self.dialer.dial().await.map_err(|reason| self.unreachable_error(reason))?;
        Ok(Worker { link, _permit })
    }

    /// Returns a link to the pool, or closes it if the pool is full or the remote is shutting down.
    pub(super) fn give_back(&self, link: Link) {
        let mut idle = self.idle.lock();
        if !self.dialer.closing.is_cancelled() && idle.len() < MAX_LINKS {
            idle.push(link);
        }
    }

    pub(super) fn close_idle(&self) {
        self.idle.lock().clear();
    }

    /// Runs `script` on a link from the pool, and returns the records of its reply.
    ///
    /// If the link is lost during the exchange, `on_link_lost` turns the reason into the error to
    /// return.
    pub(super) async fn exchange(
        &self,
        script: &Script,
        on_link_lost: impl FnOnce(String) -> MachineError,
    ) -> Result<Vec<Record>, MachineError> {
        let mut worker = self.take().await?;
        match worker.link.exchange(&script.request(), FILE_TIMEOUT).await {
            Ok(records) => {
                self.give_back(worker.link);
                Ok(records)
            }
            Err(error) => Err(on_link_lost(worker.link.close(error).await)),
        }
    }

    fn unreachable_error(&self, why: impl std::fmt::Display) -> MachineError {
        let name = &self.dialer.settings.name;
        MachineError::Failed(format!("Nothing was done, as {name} cannot be reached: {why}."))
    }
}
