//! Stops a script once it has computed for too long.
//!
//! QuickJS looks for an interrupt only between instructions, and one built-in function can run for a
//! long time. So the limit is kept by another thread, which can report the failure in any case.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use futures::channel::mpsc::UnboundedSender;
use parking_lot::Mutex;

use crate::{host::Host, worker::Report};

/// How long a script has to report its own interruption, which then comes with its line.
const GRACE: Duration = Duration::from_millis(200);
/// The shortest wait between two looks at the stopwatch.
const MIN_WAIT: Duration = Duration::from_millis(10);

/// Dropping this value ends the watchdog's thread.
pub(crate) struct Watchdog {
    stopwatch: Arc<Mutex<Stopwatch>>,
    _keep_alive: mpsc::Sender<()>,
}

#[derive(Default)]
struct Stopwatch {
    /// The time that the script had computed for when it last began to wait.
    total: Duration,
    running_since: Option<Instant>,
}

impl Watchdog {
    pub(crate) fn start(host: Arc<Host>, reports: UnboundedSender<Report>) -> io::Result<Self> {
        let (keep_alive, alive) = mpsc::channel();
        let stopwatch = Arc::<Mutex<Stopwatch>>::default();
        let watchdog = Self { stopwatch: stopwatch.clone(), _keep_alive: keep_alive };
        let is_alive_after = move |wait| alive.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        thread::Builder::new().name("script-watchdog".to_owned()).spawn(move || {
            let limit = host.limits.computing_time;
            let time_left = || limit.checked_sub(stopwatch.lock().elapsed());
            while let Some(left) = time_left() {
                if !is_alive_after(left.max(MIN_WAIT)) {
                    return;
                }
            }
            let reason = format!("it computed for longer than the time limit of {limit:?}. `Date` advances only when a call returns.");
            host.stop(reason.clone());
            if is_alive_after(GRACE) {
                let _ = reports.unbounded_send(Err(reason));
            }
        })?;
        Ok(watchdog)
    }

    /// Runs `work`, and counts its time towards the limit.
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        self.stopwatch.lock().running_since = Some(Instant::now());
        let outcome = work();
        let mut stopwatch = self.stopwatch.lock();
        *stopwatch = Stopwatch { total: stopwatch.elapsed(), running_since: None };
        outcome
    }
}

impl Stopwatch {
    fn elapsed(&self) -> Duration {
        self.total + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
