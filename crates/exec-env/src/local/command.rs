//! Follows one local command, from its start to the end of its last background job.

use std::{pin::pin, process::Command, time::Duration};

use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::Receiver,
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use turn_core::{Access, Exit, MachineError, SandboxMode, ShellCommand};

use super::{
    Local,
    background::{self, Place},
    request::{OwnedAccess, OwnedCommand},
    start::{self, Process, Report},
    tasks::{TIME_TO_DIE, Work},
};
use crate::{
    credentials::variables::missing_from,
    failure::cannot_run,
    process::blocking,
    sandbox::{Cleanup, Sandbox},
};

const BUFFER_BYTES: usize = 64 * 1024;

/// A process that ends this soon after its command, as git's maintenance does, is not a background job.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

pub(super) async fn run(
    local: &Local,
    command: ShellCommand<'_>,
    access: Access<'_>,
    report_output: &mut (dyn FnMut(&[u8]) + Send),
) -> Result<Exit, MachineError> {
    let variables = local.sandbox.variables.for_command();
    let withheld = missing_from(&variables);
    let owned_command = OwnedCommand::new(command);
    let owned_access = OwnedAccess::new(access);
    let start = move |sandbox: &Sandbox| {
        start::command(sandbox, owned_command.get(), &variables, owned_access.get())
    };
    let (running, Report { mut output, mut hints, mut notes }) = launch(local, start).await?;
    let Running { number, stop, stop_on_drop, ended } = running;

    let mut named_variable = None;
    let on_output = |bytes: &[u8]| {
        named_variable =
            named_variable.or_else(|| withheld.iter().find(|name| has_word(bytes, name)));
        if let Some(hints) = &mut hints {
            hints.read(bytes);
        }
        report_output(bytes);
    };
    let (exit, job_group) = follow(&mut output, ended, command.timeout, &stop, on_output).await;

    let has_failed = exit != Ok(Exit::Status(0));
    if let Some(hints) = &hints {
        notes.extend(hints.finish(
            has_failed,
            local.sandbox.namespaces.network_files(),
            access.can_ask,
        ));
    }
    if let Some(name) = named_variable.filter(|_| has_failed) {
        notes.push(format!(
            "Commands are not given ${name}. The user can set it in `shell_environment_policy`."
        ));
    }
    notes.extend(local.sandbox.guard.take_news(access.can_ask));
    let place = match &hints {
        Some(hints) if hints.has_network() => Place::InReach,
        Some(_) => Place::OnOwnLoopback,
        None if access.permissions.sandbox == SandboxMode::DangerFullAccess => Place::InReach,
        None => Place::OutsideTheSandbox,
    };
    let begin_log =
        |group| background::begin(&local.sandbox.temp().ok()?, number, group, place).ok();
    let (log, job_note) = job_group.and_then(begin_log).unzip();
    for note in notes.into_iter().chain(job_note) {
        report_output(format!("\n[{note}]\n").as_bytes());
    }

    stop_on_drop.disarm();
    local.tasks.tracker.spawn(stop.run_until_cancelled_owned(background::copy(output, log)));
    exit
}

/// Runs a program to its end in a sandbox of its own.
pub(super) async fn confine(
    local: &Local,
    program: Command,
    access: Access<'_>,
) -> Result<Exit, MachineError> {
    let access = OwnedAccess::new(access);
    let start = move |sandbox: &Sandbox| Ok((start::program(sandbox, program, access.get())?, ()));
    let (running, ()) = launch(local, start).await?;
    running.ended.await.map(|ended| Exit::Status(ended.status)).map_err(|_| killed())
}

/// A process under supervision.
struct Running {
    number: u64,
    /// Kills the process and its background jobs.
    stop: CancellationToken,
    stop_on_drop: DropGuard,
    ended: oneshot::Receiver<Ended>,
}

struct Ended {
    status: i32,
    /// The command's process group, if a background job has outlived the command.
    job_group: Option<i32>,
}

/// Calls `start` on a thread that may block. The process is supervised from that thread on, so it is
/// killed and cleaned up after even if this future is dropped.
async fn launch<T: Send + 'static>(
    local: &Local,
    start: impl FnOnce(&Sandbox) -> Result<(Process, T), MachineError> + Send + 'static,
) -> Result<(Running, T), MachineError> {
    if local.tasks.closing.is_cancelled() {
        return Err(cannot_run("its environment has shut down"));
    }
    let work = local.tasks.begin();
    let (report, ended) = oneshot::channel();
    let stop = work.stop.clone();
    let running =
        Running { number: work.number, stop_on_drop: stop.clone().drop_guard(), stop, ended };
    let sandbox = local.sandbox.clone();
    let tracker = local.tasks.tracker.clone();
    let starting = local.tasks.tracker.spawn_blocking(move || {
        let (process, extra) = start(&sandbox)?;
        tracker.spawn(supervise(process, work, report));
        Ok(extra)
    });
    let extra = starting.await.map_err(|error| MachineError::Unknown(error.to_string()))??;
    Ok((running, extra))
}

/// Waits for the process and then for its background jobs, and cleans up after both.
async fn supervise(
    Process { mut job, cleanup }: Process,
    work: Work,
    report: oneshot::Sender<Ended>,
) {
    let stop = work.stop.clone();
    let status = stop.run_until_cancelled(job.exited()).await.and_then(Result::ok);
    let Some(status) = status else {
        job.end().await;
        return finish(clean_up(cleanup, true).await);
    };
    if job.lingers() && timeout(GRACE_PERIOD, job.emptied()).await.is_err() {
        let cleanup = clean_up(cleanup, true).await;
        let _ = report.send(Ended { status, job_group: Some(job.group()) });
        stop.run_until_cancelled(job.emptied()).await;
        job.end().await;
        finish(clean_up(cleanup, false).await);
    } else {
        // No process of the command is left, so the call need not wait for the sandbox's teardown.
        finish(clean_up(cleanup, true).await);
        let _ = report.send(Ended { status, job_group: None });
        job.end().await;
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

/// Passes on the output until the command ends. Also returns the group of any job that it leaves.
async fn follow(
    output: &mut Receiver,
    mut ended: oneshot::Receiver<Ended>,
    time_limit: Duration,
    stop: &CancellationToken,
    mut on_output: impl FnMut(&[u8]),
) -> (Result<Exit, MachineError>, Option<i32>) {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut deadline = pin!(sleep(time_limit));
    let (ended, otherwise) = loop {
        tokio::select! {
            ended = &mut ended => break (ended.ok(), Err(killed())),
            () = &mut deadline => {
                stop.cancel();
                break (timeout(TIME_TO_DIE, ended).await.ok().and_then(Result::ok), Ok(Exit::TimedOut));
            }
            Ok(count @ 1..) = output.read(&mut buffer) => on_output(&buffer[..count]),
        }
    };
    // A background job may write for ever, so only what is in the pipe by now is taken.
    buffer.resize(rustix::io::ioctl_fionread(&*output).unwrap_or(0) as usize, 0);
    let count = rustix::io::read(&*output, &mut buffer).unwrap_or(0);
    on_output(&buffer[..count]);
    ended.map_or((otherwise, None), |ended| (Ok(Exit::Status(ended.status)), ended.job_group))
}

fn has_word(text: &[u8], word: &str) -> bool {
    let is_in_word =
        |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    memchr::memmem::find_iter(text, word)
        .any(|start| !is_in_word(text[..start].last()) && !is_in_word(text.get(start + word.len())))
}

fn killed() -> MachineError {
    MachineError::Unknown("the command was killed before it ended".to_owned())
}
