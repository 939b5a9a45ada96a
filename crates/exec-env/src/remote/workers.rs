//! The links that tools use: one for each call in flight, dialled on demand and kept for the next.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use turn_core::MachineError;

use super::{
    link::{Dialer, Link, Record},
    script::Script,
};

/// By default, sshd starts to refuse connections when ten are logging in at once.
const MAX_LINKS: usize = 8;
const PING_PATIENCE: Duration = Duration::from_secs(5);
const FILE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub(super) struct Workers {
    dialer: Arc<Dialer>,
    idle: Mutex<Vec<Link>>,
    places: Semaphore,
}

/// A link on loan. Unless it is [given back](Workers::give_back), it closes.
pub(super) struct Worker<'a> {
    pub(super) link: Link,
    _place: SemaphorePermit<'a>,
}

impl Workers {
    pub(super) fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, idle: Mutex::default(), places: Semaphore::new(MAX_LINKS) }
    }

    pub(super) async fn take(&self) -> Result<Worker<'_>, MachineError> {
        let _place = self.places.acquire().await.map_err(|error| self.unreachable(error))?;
        let idle = self.idle.lock().pop();
        // A link may have died unseen while idle. Finding out only after sending would leave the
        // outcome unknown.
        if let Some(mut link) = idle
            && link.exchange(&Script::default().request(), PING_PATIENCE).await.is_ok()
        {
            return Ok(Worker { link, _place });
        }
        let link = self.dialer.dial().await.map_err(|reason| self.unreachable(reason))?;
        Ok(Worker { link, _place })
    }

    pub(super) fn give_back(&self, worker: Worker<'_>) {
        let mut idle = self.idle.lock();
        if !self.dialer.closing.is_cancelled() {
            idle.push(worker.link);
        }
    }

    pub(super) fn drop_idle(&self) {
        self.idle.lock().clear();
    }

    /// Makes one exchange. If the link is lost during it, `lost` says what that means.
    pub(super) async fn ask(
        &self,
        script: &Script,
        lost: impl FnOnce(String) -> MachineError,
    ) -> Result<Vec<Record>, MachineError> {
        let mut worker = self.take().await?;
        match worker.link.exchange(&script.request(), FILE_PATIENCE).await {
            Ok(records) => {
                self.give_back(worker);
                Ok(records)
            }
            Err(error) => Err(lost(worker.link.close(error).await)),
        }
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> MachineError {
        let name = &self.dialer.settings.name;
        MachineError::Failed(format!("Nothing was done, as {name} cannot be reached: {why}."))
    }
}
