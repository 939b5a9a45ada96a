//! Runs a script on a thread of its own, so that it never blocks an async runtime.

use std::{
    sync::{Arc, mpsc},
    thread,
};

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};
use tool_router::Completion;

use crate::{
    host::Host,
    limits::MAX_STACK_BYTES,
    vm::{Status, Vm},
    watchdog::Watchdog,
};

/// QuickJS checks its own limit only between calls, so the thread needs room beyond that.
const THREAD_STACK_BYTES: usize = 8 * MAX_STACK_BYTES;

/// A script's status whenever it waits, or the reason that it has failed.
pub(crate) type Report = Result<Status, String>;

/// The handle of a script's thread. Dropping it stops the script, and does not wait for that.
pub(crate) struct Worker {
    host: Arc<Host>,
    completions: mpsc::Sender<Completion>,
    reports: UnboundedReceiver<Report>,
}

impl Worker {
    pub(crate) fn start(code: String, host: Arc<Host>) -> Result<Self, String> {
        let (completions, received) = mpsc::channel();
        let (sender, reports) = unbounded();
        let cannot_start = |error| format!("its thread could not be started: {error}");
        let watchdog = Watchdog::start(host.clone(), sender.clone()).map_err(cannot_start)?;
        let thread_host = host.clone();
        thread::Builder::new()
            .name("script".to_owned())
            .stack_size(THREAD_STACK_BYTES)
            .spawn(move || {
                if let Err(failure) = run(&code, thread_host, &watchdog, &received, &sender) {
                    let _ = sender.unbounded_send(Err(failure));
                }
            })
            .map_err(cannot_start)?;
        Ok(Self { host, completions, reports })
    }

    /// Waits until the script has nothing left to compute.
    pub(crate) async fn status(&mut self) -> Report {
        self.reports.next().await.unwrap_or_else(|| Err("its engine has crashed".to_owned()))
    }

    /// Gives the script the result of a call. If it has failed, [`status`](Self::status) says so.
    pub(crate) fn send(&self, completion: Completion) {
        let _ = self.completions.send(completion);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.host.stop("it was cancelled".to_owned());
    }
}

/// Runs the script until it fails or its [`Worker`] is dropped.
fn run(
    code: &str,
    host: Arc<Host>,
    watchdog: &Watchdog,
    completions: &mpsc::Receiver<Completion>,
    reports: &UnboundedSender<Report>,
) -> Result<(), String> {
    let mut vm = Vm::new(host)?;
    let status = watchdog.time(|| vm.start(code))?;
    let _ = reports.unbounded_send(Ok(status));
    for completion in completions {
        let status = watchdog.time(|| vm.complete(&completion))?;
        let _ = reports.unbounded_send(Ok(status));
    }
    Ok(())
}
