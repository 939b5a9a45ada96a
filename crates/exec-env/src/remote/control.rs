//! The control link, which answers inspections and determines a remote's readiness.
//!
//! A background task, the [`Supervisor`], owns the link and reconnects when it is lost.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, timeout},
};
use turn_core::Readiness;

use super::{
    link::{Dialer, Link, Record},
    script::Script,
    workers::Workers,
};

/// How long an inspection may take. A link that takes longer is treated as lost.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The delay before the first attempt to reconnect. It doubles with each attempt.
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

/// A handle to the [`Supervisor`] task.
#[derive(Debug, Clone)]
pub(super) struct Control {
    state: watch::Receiver<State>,
    requests: mpsc::Sender<Request>,
    /// Counts the requests to reconnect without waiting for the backoff.
    retry_requests: watch::Sender<u64>,
}

/// What the supervisor publishes about the remote.
#[derive(Debug)]
struct State {
    readiness: Readiness,
    home: Option<PathBuf>,
    temp: Option<PathBuf>,
    system: Option<String>,
    /// How many retries had been requested when the last failed attempt began.
    retries_handled: u64,
}

/// A script to run on the control link, and the channel that receives its reply.
type Request = (Script, oneshot::Sender<Result<Vec<Record>, String>>);

impl Control {
    /// Spawns the supervisor, which runs until the remote shuts down.
    pub(super) fn start(dialer: Arc<Dialer>, workers: Arc<Workers>) -> Self {
        let state = State {
            readiness: Readiness::Starting,
            home: None,
            temp: None,
            system: None,
            retries_handled: 0,
        };
        let (state, watcher) = watch::channel(state);
        let (retry_requests, retry_inbox) = watch::channel(0);
        let (requests, inbox) = mpsc::channel(64);
        let tasks = dialer.tasks.clone();
        let closing = dialer.closing.clone();
        let mut supervisor =
            Supervisor { dialer, workers, state, inbox, retry_inbox, backoff: INITIAL_BACKOFF };
        tasks.spawn(async move {
            closing.run_until_cancelled(supervisor.stay_connected()).await;
            supervisor.set_not_ready(Readiness::Failed("it was shut down".to_owned()));
        });
        Self { state: watcher, requests, retry_requests }
    }

    pub(super) fn readiness(&self) -> Readiness {
        self.state.borrow().readiness.clone()
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.state.borrow().home.clone()
    }

    pub(super) fn temp(&self) -> Option<PathBuf> {
        self.state.borrow().temp.clone()
    }

    pub(super) fn system(&self) -> Option<String> {
        self.state.borrow().system.clone()
    }

    /// If the remote has failed, requests a new attempt to connect and waits for it.
    ///
    /// An attempt that is already in progress does not count, because it may have begun before the
    /// caller fixed the problem.
    pub(super) async fn retry(&self) {
        let has_failed = |state: &State| matches!(state.readiness, Readiness::Failed(_));
        if has_failed(&self.state.borrow()) {
            self.retry_requests.send_modify(|count| *count += 1);
            let this_retry = *self.retry_requests.borrow();
            let mut state = self.state.clone();
            let _ = state
                .wait_for(|state| state.retries_handled >= this_retry || !has_failed(state))
                .await;
        }
    }

    /// Waits until `wanted` accepts the readiness or the supervisor stops, and returns the
    /// readiness.
    pub(super) async fn until(&self, mut wanted: impl FnMut(&Readiness) -> bool) -> Readiness {
        let mut state = self.state.clone();
        let found = state.wait_for(|state| wanted(&state.readiness)).await;
        found.map_or_else(|_| self.readiness(), |state| state.readiness.clone())
    }

    /// Runs `script` on the control link, and returns the records of its reply.
    ///
    /// The supervisor performs the exchange, so the link stays usable if this future is dropped.
    pub(super) async fn exchange(&self, script: Script) -> Result<Vec<Record>, String> {
        if self.readiness() != Readiness::Ready {
            return Err("it is not connected".to_owned());
        }
        let (reply, reply_receiver) = oneshot::channel();
        let exchanging = async {
            self.requests.send((script, reply)).await.ok()?;
            reply_receiver.await.ok()
        };
        match timeout(INSPECT_TIMEOUT, exchanging).await {
            Ok(reply) => reply.unwrap_or_else(|| Err("its link was lost".to_owned())),
            Err(_) => Err(format!("it gave no answer within {INSPECT_TIMEOUT:?}")),
        }
    }
}

/// The task that owns the control link, serves requests on it, and reconnects it.
struct Supervisor {
    dialer: Arc<Dialer>,
    workers: Arc<Workers>,
    state: watch::Sender<State>,
    inbox: mpsc::Receiver<Request>,
    retry_inbox: watch::Receiver<u64>,
    /// The delay before the next attempt to connect.
    backoff: Duration,
}

impl Supervisor {
    /// Connects, serves requests and reconnects, until the future is dropped.
    async fn stay_connected(&mut self) {
        loop {
            let retries_handled = *self.retry_inbox.borrow_and_update();
            let mut dialled = self.dialer.dial().await;
            let reason = loop {
                let connected_at = Instant::now();
                match dialled {
                    Ok(link) => self.serve(link).await,
                    Err(reason) => break reason,
                }
                // Only a link that lasted resets the backoff. Otherwise, a link that dies as soon
                // as it is up would be dialled in a tight loop.
                if connected_at.elapsed() > MAX_BACKOFF {
                    self.backoff = INITIAL_BACKOFF;
                }
                dialled = self.redial().await;
            };
            self.set_not_ready(Readiness::Failed(reason));
            self.state.send_modify(|state| state.retries_handled = retries_handled);
            tokio::select! {
                () = sleep(self.next_backoff()) => {}
                Ok(()) = self.retry_inbox.changed() => {}
            }
        }
    }

    /// Tries to replace a lost link until the startup timeout expires.
    ///
    /// A remote that has worked before is likely to come back, so it is allowed the whole timeout
    /// before it is reported as failed.
    async fn redial(&mut self) -> Result<Link, String> {
        let startup_timeout = self.dialer.settings.startup_timeout;
        let mut reason = format!("it gave no answer within {startup_timeout:?}");
        let dialling = async {
            loop {
                // However long the backoff has grown, there must be time for a few attempts.
                sleep(self.next_backoff().min(startup_timeout / 8)).await;
                match self.dialer.dial().await {
                    Ok(link) => return link,
                    Err(why) => reason = why,
                }
            }
        };
        timeout(startup_timeout, dialling).await.map_err(|_| reason)
    }

    /// Returns the delay before the next attempt, and doubles it for the attempt after that.
    fn next_backoff(&mut self) -> Duration {
        let backoff = self.backoff;
        self.backoff = MAX_BACKOFF.min(backoff * 2);
        backoff
    }

    /// Marks the remote as ready, and answers requests until `link` is lost.
    async fn serve(&mut self, mut link: Link) {
        self.state.send_modify(|state| {
            state.readiness = Readiness::Ready;
            state.home = link.home.take();
            state.temp = link.temp.take();
            state.system = link.system.take();
        });
        loop {
            let (script, reply) = tokio::select! {
                Some(request) = self.inbox.recv() => request,
                () = wait_until_closed(&mut link) => return self.set_not_ready(Readiness::Starting),
            };
            if reply.is_closed() {
                continue;
            }
            match link.exchange(&script.request(), INSPECT_TIMEOUT).await {
                Ok(records) => _ = reply.send(Ok(records)),
                Err(error) => {
                    self.set_not_ready(Readiness::Starting);
                    _ = reply.send(Err(link.close(error).await));
                    return;
                }
            }
        }
    }

    /// Publishes `readiness`, closes the idle worker links, and discards the queued requests.
    fn set_not_ready(&mut self, readiness: Readiness) {
        self.state.send_modify(|state| state.readiness = readiness);
        self.workers.close_idle();
        while self.inbox.try_recv().is_ok() {}
    }
}

/// Discards whatever arrives on `link` until it closes.
async fn wait_until_closed(link: &mut Link) {
    while link.receive().await.is_ok() {}
}
