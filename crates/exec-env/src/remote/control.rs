//! The link that answers inspections and decides a remote's readiness, and its reconnection.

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

/// How long an inspection may take. A link that is any slower counts as lost.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone)]
pub(super) struct Control {
    state: watch::Receiver<State>,
    requests: mpsc::Sender<Request>,
    /// Counts the requests to dial at once.
    retries: watch::Sender<u64>,
}

#[derive(Debug)]
struct State {
    readiness: Readiness,
    home: Option<PathBuf>,
    temp: Option<PathBuf>,
    /// How many retries had been requested when the last failed attempt began.
    retried: u64,
}

type Request = (Script, oneshot::Sender<Result<Vec<Record>, String>>);

impl Control {
    pub(super) fn start(dialer: Arc<Dialer>, workers: Arc<Workers>) -> Self {
        let state = State { readiness: Readiness::Starting, home: None, temp: None, retried: 0 };
        let (state, watcher) = watch::channel(state);
        let (retries, requested) = watch::channel(0);
        let (requests, inbox) = mpsc::channel(64);
        let (tasks, closing) = (dialer.tasks.clone(), dialer.closing.clone());
        let mut supervisor =
            Supervisor { dialer, workers, state, inbox, requested, pause: FIRST_PAUSE };
        tasks.spawn(async move {
            closing.run_until_cancelled(supervisor.stay_connected()).await;
            supervisor.leave_ready(Readiness::Failed("it was shut down".to_owned()));
        });
        Self { state: watcher, requests, retries }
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

    /// If it has failed, waits for an attempt that begins after now, as an older one may have
    /// missed whatever the caller has just mended.
    pub(super) async fn retry(&self) {
        let has_failed = |state: &State| matches!(state.readiness, Readiness::Failed(_));
        if has_failed(&self.state.borrow()) {
            self.retries.send_modify(|count| *count += 1);
            let (ours, mut state) = (*self.retries.borrow(), self.state.clone());
            let _ = state.wait_for(|state| state.retried >= ours || !has_failed(state)).await;
        }
    }

    pub(super) async fn until(&self, mut wanted: impl FnMut(&Readiness) -> bool) -> Readiness {
        let mut state = self.state.clone();
        let found = state.wait_for(|state| wanted(&state.readiness)).await;
        found.map_or_else(|_| self.readiness(), |state| state.readiness.clone())
    }

    /// The supervisor makes the exchange, so dropping this future does not cost the link.
    pub(super) async fn ask(&self, script: Script) -> Result<Vec<Record>, String> {
        if self.readiness() != Readiness::Ready {
            return Err("it is not connected".to_owned());
        }
        let (answer, answered) = oneshot::channel();
        let asking = async {
            self.requests.send((script, answer)).await.ok()?;
            answered.await.ok()
        };
        match timeout(PATIENCE, asking).await {
            Ok(answer) => answer.unwrap_or_else(|| Err("its link was lost".to_owned())),
            Err(_) => Err(format!("it gave no answer within {PATIENCE:?}")),
        }
    }
}

struct Supervisor {
    dialer: Arc<Dialer>,
    workers: Arc<Workers>,
    state: watch::Sender<State>,
    inbox: mpsc::Receiver<Request>,
    requested: watch::Receiver<u64>,
    pause: Duration,
}

impl Supervisor {
    async fn stay_connected(&mut self) {
        loop {
            let retried = *self.requested.borrow_and_update();
            let mut dialled = self.dialer.dial().await;
            let reason = loop {
                let since = Instant::now();
                match dialled {
                    Ok(link) => self.serve(link).await,
                    Err(reason) => break reason,
                }
                // A link that dies as soon as it is up must not be dialled in a tight loop.
                if since.elapsed() > LONGEST_PAUSE {
                    self.pause = FIRST_PAUSE;
                }
                dialled = self.redial().await;
            };
            self.leave_ready(Readiness::Failed(reason));
            self.state.send_modify(|state| state.retried = retried);
            tokio::select! {
                () = sleep(self.next_pause()) => {}
                Ok(()) = self.requested.changed() => {}
            }
        }
    }

    /// What has worked before is likely to come back, so it gets all of its start-up time-out.
    async fn redial(&mut self) -> Result<Link, String> {
        let patience = self.dialer.settings.startup_timeout;
        let mut reason = format!("it gave no answer within {patience:?}");
        let dialling = async {
            loop {
                // However long the pauses have grown, there has to be time for a few attempts.
                sleep(self.next_pause().min(patience / 8)).await;
                match self.dialer.dial().await {
                    Ok(link) => return link,
                    Err(why) => reason = why,
                }
            }
        };
        timeout(patience, dialling).await.map_err(|_| reason)
    }

    fn next_pause(&mut self) -> Duration {
        let pause = self.pause;
        self.pause = LONGEST_PAUSE.min(pause * 2);
        pause
    }

    async fn serve(&mut self, mut link: Link) {
        self.state.send_modify(|state| {
            state.readiness = Readiness::Ready;
            (state.home, state.temp) = (link.home.take(), link.temp.take());
        });
        loop {
            let (script, answer) = tokio::select! {
                Some(request) = self.inbox.recv() => request,
                () = closed(&mut link) => return self.leave_ready(Readiness::Starting),
            };
            if answer.is_closed() {
                continue;
            }
            match link.exchange(&script.request(), PATIENCE).await {
                Ok(records) => _ = answer.send(Ok(records)),
                Err(error) => {
                    self.leave_ready(Readiness::Starting);
                    _ = answer.send(Err(link.close(error).await));
                    return;
                }
            }
        }
    }

    fn leave_ready(&mut self, readiness: Readiness) {
        self.state.send_modify(|state| state.readiness = readiness);
        self.workers.drop_idle();
        while self.inbox.try_recv().is_ok() {}
    }
}

async fn closed(link: &mut Link) {
    while link.receive().await.is_ok() {}
}
