//! One local command, from the decision to confine it to the end of its last background job.

use std::{
    io,
    path::Path,
    pin::pin,
    process::{Command, Stdio},
    time::Duration,
};

use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::Receiver,
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use turn_core::{Access, Exit, MachineError, SandboxMode, ShellCommand};

use super::{Local, NoSandbox, bounds::Bounds, job::Job};
use crate::failure::cannot_run;

const CHUNK: usize = 64 * 1024;

/// How long a call waits for its command to die, once that has timed out.
const DYING: Duration = Duration::from_secs(2);

/// What a confined command is held to.
#[cfg_attr(not(all(target_os = "linux", feature = "sandbox")), expect(dead_code))]
pub(super) struct Confinement<'a> {
    pub(super) bounds: Bounds,
    pub(super) cwd: &'a Path,
    pub(super) has_network: bool,
}

pub(super) async fn run(
    local: &Local,
    command: ShellCommand<'_>,
    access: Access<'_>,
    on_output: &mut (dyn FnMut(&[u8]) + Send),
) -> Result<Exit, MachineError> {
    if local.shared.closing.is_cancelled() {
        return Err(cannot_run("its environment has shut down"));
    }
    let (job, mut output) = start(local, command, access)?;
    let stop = local.shared.closing.child_token();
    let stop_on_drop = stop.clone().drop_guard();
    let (report, mut ended) = oneshot::channel();
    local.shared.tasks.spawn(supervise(job, report, stop.clone()));

    let mut buffer = vec![0; CHUNK];
    let mut deadline = pin!(sleep(command.timeout));
    let exit = loop {
        tokio::select! {
            status = &mut ended => break status.map(Exit::Status),
            () = &mut deadline => {
                stop.cancel();
                // What runs as another user cannot be killed, and must not hold the call.
                let status = timeout(DYING, ended).await.ok().and_then(Result::ok);
                break Ok(status.map_or(Exit::TimedOut, Exit::Status));
            }
            Ok(count @ 1..) = output.read(&mut buffer) => on_output(&buffer[..count]),
        }
    };
    // A background job may write for ever, so only what is in the pipe by now is taken.
    buffer.resize(rustix::io::ioctl_fionread(&output).unwrap_or(0) as usize, 0);
    let count = rustix::io::read(&output, &mut buffer).unwrap_or(0);
    on_output(&buffer[..count]);

    stop_on_drop.disarm();
    local.shared.tasks.spawn(stop.run_until_cancelled_owned(discard(output)));
    exit.map_err(|_| MachineError::Unknown("the command was killed before it ended".to_owned()))
}

fn start(
    local: &Local,
    command: ShellCommand<'_>,
    access: Access<'_>,
) -> Result<(Job, Receiver), MachineError> {
    let mode = access.permissions.sandbox;
    let prepare = || prepare(local, command.script, access.cwd).map_err(cannot_run);
    if mode != SandboxMode::DangerFullAccess {
        let reason = if command.escalate {
            "This command runs outside the sandbox.".to_owned()
        } else {
            let (shell, output) = prepare()?;
            let bounds = local.bounds(access).map_err(cannot_run)?;
            let has_network =
                mode == SandboxMode::WorkspaceWrite && access.permissions.network_access;
            let confinement = Confinement { bounds, cwd: access.cwd, has_network };
            match Job::confined(shell, &confinement).map_err(cannot_run)? {
                Ok(job) => return Ok((job, output)),
                Err(NoSandbox(why)) => format!("This command runs with no sandbox: {why}."),
            }
        };
        access.require(reason)?;
    }
    let (shell, output) = prepare()?;
    Ok((Job::unconfined(shell).map_err(cannot_run)?, output))
}

fn prepare(local: &Local, script: &str, cwd: &Path) -> io::Result<(Command, Receiver)> {
    // Models write for bash, whatever they are told.
    let shell = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists());
    let (output, input) = io::pipe()?;
    let mut command = Command::new(shell.unwrap_or("/bin/sh"));
    command
        .args(["-c", "--", script])
        .current_dir(cwd)
        .env_clear()
        .envs(local.variables.for_command())
        .env("PWD", cwd)
        .env("TMPDIR", local.temp()?)
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input);
    Ok((command, Receiver::from_owned_fd(output.into())?))
}

/// Owns the job, so that it is ended and waited for whatever becomes of the call.
async fn supervise(mut job: Job, report: oneshot::Sender<i32>, stop: CancellationToken) {
    let mut report = Some(report);
    let life = async {
        if let Some((status, report)) = job.exited().await.ok().zip(report.take()) {
            let _ = report.send(status);
            job.emptied().await;
        }
    };
    stop.run_until_cancelled(life).await;
    job.end().await;
}

/// Keeps background jobs from blocking on a full pipe, or dying of a closed one.
async fn discard(mut output: Receiver) {
    let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
}
