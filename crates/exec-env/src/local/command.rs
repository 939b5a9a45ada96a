//! One local command, from the decision to confine it to the end of its last background job.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::Path,
    pin::pin,
    process::{Command, Stdio},
    sync::atomic::Ordering::SeqCst,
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

use super::{
    Local, NoSandbox,
    confinement::{Confinement, OwedSweep},
    job::Job,
};
use crate::{
    failure::cannot_run,
    variables::{missing_from, without_secret},
};

const CHUNK: usize = 64 * 1024;

/// How long a call waits for its command to die, once that has timed out.
const DYING: Duration = Duration::from_secs(2);

pub(super) async fn run(
    local: &Local,
    command: ShellCommand<'_>,
    access: Access<'_>,
    report_output: &mut (dyn FnMut(&[u8]) + Send),
) -> Result<Exit, MachineError> {
    if local.shared.closing.is_cancelled() {
        return Err(cannot_run("its environment has shut down"));
    }
    let variables = local.variables.for_command();
    let Started { job, owed, mut output, note } = start(local, command, &variables, access).await?;
    let stop = local.shared.closing.child_token();
    let stop_on_drop = stop.clone().drop_guard();
    let (report, mut ended) = oneshot::channel();
    local.shared.tasks.spawn(supervise(job, owed, report, stop.clone()));
    local.shared.activity.fetch_add(1, SeqCst);

    let (missing, mut missed) = (missing_from(&variables), None);
    let mut on_output = |bytes: &[u8]| {
        missed = missed.or_else(|| missing.iter().find(|name| is_a_word_of(name, bytes)));
        report_output(bytes);
    };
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
    let missed = missed.filter(|_| !matches!(exit, Ok(Exit::Status(0)))).map(|name| {
        format!(
            "Commands are not given ${name}. The user can set it in `shell_environment_policy`."
        )
    });
    for news in note.into_iter().chain(missed).chain(local.shared.guard.take_news()) {
        report_output(format!("\n[{news}]\n").as_bytes());
    }

    stop_on_drop.disarm();
    local.shared.tasks.spawn(stop.run_until_cancelled_owned(discard(output)));
    exit.map_err(|_| killed())
}

/// Runs a program in the sandbox, on the streams that it was given.
pub(super) async fn confine(
    local: &Local,
    mut program: Command,
    access: Access<'_>,
) -> Result<Exit, MachineError> {
    let set = program.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let set: Vec<_> = set.filter_map(without_secret).collect();
    program.env_clear().envs(local.variables.for_command()).envs(set);
    program.env("TMPDIR", local.temp().map_err(cannot_run)?);
    let mut confinement = Confinement::new(local, access).await.map_err(cannot_run)?;
    confinement.has_input = true;
    program.get_current_dir().unwrap_or(access.cwd).clone_into(&mut confinement.cwd);

    // The note is left for a process that can tell the user what its sweep finds.
    let (job, _) = confined(program, confinement)?.map_err(cannot_run)?;
    let ((report, ended), stop) = (oneshot::channel(), local.shared.closing.child_token());
    let _stop_on_drop = stop.clone().drop_guard();
    local.shared.tasks.spawn(supervise(job, None, report, stop));
    ended.await.map(Exit::Status).map_err(|_| killed())
}

fn is_a_word_of(word: &str, text: &[u8]) -> bool {
    let goes_on =
        |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_');
    memchr::memmem::find_iter(text, word)
        .any(|at| !goes_on(text[..at].last()) && !goes_on(text.get(at + word.len())))
}

fn killed() -> MachineError {
    MachineError::Unknown("the command was killed before it ended".to_owned())
}

struct Started {
    job: Job,
    owed: Option<OwedSweep>,
    output: Receiver,
    /// What the model should know to read the output.
    note: Option<String>,
}

async fn start(
    local: &Local,
    command: ShellCommand<'_>,
    variables: &BTreeMap<OsString, OsString>,
    access: Access<'_>,
) -> Result<Started, MachineError> {
    let mode = access.permissions.sandbox;
    let prepare = || prepare(local, command.script, variables, access.cwd).map_err(cannot_run);
    if mode != SandboxMode::DangerFullAccess {
        let reason = if command.escalate {
            "This command runs outside the sandbox.".to_owned()
        } else {
            let (shell, output) = prepare()?;
            let confinement = Confinement::new(local, access).await.map_err(cannot_run)?;
            let note = confinement.covers.note_for(command.script);
            match confined(shell, confinement)? {
                Ok((job, owed)) => return Ok(Started { job, owed, output, note }),
                Err(NoSandbox(why)) => format!("This command runs with no sandbox: {why}."),
            }
        };
        access.require(reason)?;
    }
    let (shell, output) = prepare()?;
    Ok(Started { job: Job::unconfined(shell).map_err(cannot_run)?, owed: None, output, note: None })
}

type Confined = Result<(Job, Option<OwedSweep>), NoSandbox>;

fn confined(command: Command, confinement: Confinement) -> Result<Confined, MachineError> {
    let (started, mut owed) = (Job::confined(command, &confinement), confinement.owed);
    if let Some(void) = owed.take_if(|_| !matches!(started, Ok(Ok(_)))) {
        void.settle();
    }
    Ok(started.map_err(cannot_run)?.map(|job| (job, owed)))
}

fn prepare(
    local: &Local,
    script: &str,
    variables: &BTreeMap<OsString, OsString>,
    cwd: &Path,
) -> io::Result<(Command, Receiver)> {
    // Models write for bash, whatever they are told.
    let shell = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists());
    let (output, input) = io::pipe()?;
    let mut command = Command::new(shell.unwrap_or("/bin/sh"));
    command
        .args(["-c", "--", script])
        .current_dir(cwd)
        .env_clear()
        .envs(variables)
        .env("PWD", cwd)
        .env("TMPDIR", local.temp()?)
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input);
    Ok((command, Receiver::from_owned_fd(output.into())?))
}

/// Owns the job, so that it is ended, waited for and swept up after whatever becomes of the call.
async fn supervise(
    mut job: Job,
    owed: Option<OwedSweep>,
    report: oneshot::Sender<i32>,
    stop: CancellationToken,
) {
    let mut status = stop.run_until_cancelled(job.exited()).await.and_then(Result::ok);
    let mut report = Some(report);
    if let Some(status) = status.take_if(|_| job.lingers()) {
        if let Some(owed) = &owed {
            owed.run(true).await;
        }
        let _ = report.take().map(|report| report.send(status));
        stop.run_until_cancelled(job.emptied()).await;
    }
    job.end().await;
    if let Some(owed) = owed {
        owed.run(report.is_some()).await;
        owed.settle();
    }
    let _ = report.zip(status).map(|(report, status)| report.send(status));
}

/// Keeps background jobs from blocking on a full pipe, or dying of a closed one.
async fn discard(mut output: Receiver) {
    let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
}
