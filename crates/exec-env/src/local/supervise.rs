//! Waits for a process and for those that it leaves in the background, and cleans up after them.

use std::time::Duration;

use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use turn_core::{Exit, MachineError};

use super::{Local, start::Started, tasks::Work};
use crate::{
    failure::cannot_run,
    process::blocking,
    sandbox::{Cleanup, Sandbox},
};

/// A process that ends this soon after its command, as git's maintenance does, is not a background job.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

/// A process under supervision.
pub(super) struct Supervised {
    /// Kills the process and its background processes.
    pub(super) stop: CancellationToken,
    pub(super) stop_on_drop: DropGuard,
    /// Cancel this once the process has outlived its call.
    pub(super) detached: CancellationToken,
    /// This closes without a value if the process is killed.
    pub(super) exited: oneshot::Receiver<Exited>,
}

pub(super) struct Exited {
    pub(super) status: i32,
    /// Reports the end of the background processes, if any have outlived the process.
    pub(super) background: Option<oneshot::Receiver<Exit>>,
}

/// Calls `start` on a thread that may block. The process is supervised from that thread on, so it is
/// killed and cleaned up after even if this future is dropped.
pub(super) async fn launch<T: Send + 'static>(
    local: &Local,
    start: impl FnOnce(&Sandbox) -> Result<(Started, T), MachineError> + Send + 'static,
) -> Result<(Supervised, T), MachineError> {
    if local.tasks.closing.is_cancelled() {
        return Err(cannot_run("its environment has shut down"));
    }
    let work = local.tasks.begin();
    let (report, exited) = oneshot::channel();
    let stop = work.stop.clone();
    let detached = CancellationToken::new();
    let supervised = Supervised {
        stop_on_drop: stop.clone().drop_guard(),
        stop,
        detached: detached.clone(),
        exited,
    };
    let sandbox = local.sandbox.clone();
    let tracker = local.tasks.tracker.clone();
    let starting = local.tasks.tracker.spawn_blocking(move || {
        let (started, extra) = start(&sandbox)?;
        tracker.spawn(supervise(started, work, detached, report));
        Ok(extra)
    });
    let extra = starting.await.map_err(|error| MachineError::Unknown(error.to_string()))??;
    Ok((supervised, extra))
}

async fn supervise(
    started: Started,
    work: Work,
    detached: CancellationToken,
    report: oneshot::Sender<Exited>,
) {
    let Started { mut tree, cleanup } = started;
    let status = work.stop.run_until_cancelled(tree.exited()).await.and_then(Result::ok);
    // A repository that has appeared since the call returned may be the user's.
    let adopts = !detached.is_cancelled();
    let Some(status) = status else {
        tree.end().await;
        return finish(clean_up(cleanup, adopts).await);
    };
    if tree.lingers() && timeout(GRACE_PERIOD, tree.emptied()).await.is_err() {
        let cleanup = clean_up(cleanup, adopts).await;
        let (report_background, background) = oneshot::channel();
        let _ = report.send(Exited { status, background: Some(background) });
        let exit = match work.stop.run_until_cancelled(tree.emptied()).await {
            Some(status) => status.map_or(Exit::Unknown, Exit::Status),
            None => Exit::Stopped,
        };
        tree.end().await;
        finish(clean_up(cleanup, false).await);
        let _ = report_background.send(exit);
    } else {
        // No process of the command is left, so the call need not wait for the sandbox's teardown.
        finish(clean_up(cleanup, adopts).await);
        let _ = report.send(Exited { status, background: None });
        tree.end().await;
    }
}

fn finish(cleanup: Option<Cleanup>) {
    if let Some(cleanup) = cleanup {
        cleanup.finish();
    }
}

async fn clean_up(cleanup: Option<Cleanup>, adopts: bool) -> Option<Cleanup> {
    let mut cleanup = cleanup?;
    let running = blocking(move || {
        cleanup.run(adopts);
        cleanup
    });
    running.await.ok()
}
