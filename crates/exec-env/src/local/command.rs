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
    background::{self, Place},
};
use crate::{
    credentials::variables::{missing_from, without_secret},
    failure::cannot_run,
    sandbox::{
        confinement::{Confinement, OwedSweep},
        hint::Watch,
        job::Job,
        reach::Reach,
    },
};

const CHUNK: usize = 64 * 1024;

/// How long a call waits for its command to die, once that has timed out.
const DYING: Duration = Duration::from_secs(2);

/// What ends this soon after its command, as git's upkeep does, is no background job.
const STRAGGLING: Duration = Duration::from_millis(100);

/// With no network, npm would try for over a minute. Only a retry makes pip say what is wrong.
const NO_RETRIES: [(&str, &str); 4] = [
    ("CARGO_NET_RETRY", "0"),
    ("npm_config_fetch_retries", "0"),
    ("PIP_RETRIES", "1"),
    ("UV_HTTP_RETRIES", "0"),
];

const LOST: &str = "All background jobs of earlier commands have been killed.";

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
    let (missing, mut missed) = (missing_from(&variables), None);
    let Started { job, owed, mut output, mut watch, mut notes } =
        start(local, command, variables, access).await?;
    let stop = local.shared.closing.child_token();
    let stop_on_drop = stop.clone().drop_guard();
    let (report, ended) = oneshot::channel();
    local.shared.tasks.spawn(supervise(job, owed, report, stop.clone()));
    let number = local.shared.activity.fetch_add(1, SeqCst) + 1;

    let on_output = |bytes: &[u8]| {
        missed = missed.or_else(|| missing.iter().find(|name| is_a_word_of(name, bytes)));
        if let Some(watch) = &mut watch {
            watch.read(bytes);
        }
        report_output(bytes);
    };
    let (exit, lingering) = follow(&mut output, ended, (command.timeout, &stop), on_output).await;

    let has_failed = exit != Ok(Exit::Status(0));
    let network = local.shared.namespaces.network_files();
    notes.extend(watch.iter().flat_map(|it| it.hints(has_failed, network.clone(), access.can_ask)));
    notes.extend(missed.filter(|_| has_failed).map(|name| {
        format!(
            "Commands are not given ${name}. The user can set it in `shell_environment_policy`."
        )
    }));
    notes.extend(local.shared.guard.take_news(access.can_ask));
    let place = match &watch {
        Some(watch) if watch.has_network() => Place::InReach,
        Some(_) => Place::OnOwnLoopback,
        None if access.permissions.sandbox == SandboxMode::DangerFullAccess => Place::InReach,
        None => Place::OutsideTheSandbox,
    };
    let begin = |group| background::begin(&local.temp().ok()?, number, group, place).ok();
    let (log, note) = lingering.and_then(begin).unzip();
    for note in notes.into_iter().chain(note) {
        report_output(format!("\n[{note}]\n").as_bytes());
    }

    stop_on_drop.disarm();
    local.shared.tasks.spawn(stop.run_until_cancelled_owned(background::copy(output, log)));
    exit
}

/// Passes on the output until the command ends, and gives the group of any job that it leaves.
async fn follow(
    output: &mut Receiver,
    mut ended: oneshot::Receiver<Ended>,
    (limit, stop): (Duration, &CancellationToken),
    mut on_output: impl FnMut(&[u8]),
) -> (Result<Exit, MachineError>, Option<i32>) {
    let (mut buffer, mut deadline) = (vec![0; CHUNK], pin!(sleep(limit)));
    let (ended, otherwise) = loop {
        tokio::select! {
            ended = &mut ended => break (ended.ok(), Err(killed())),
            () = &mut deadline => {
                stop.cancel();
                // What runs as another user cannot be killed, and must not hold the call.
                break (timeout(DYING, ended).await.ok().and_then(Result::ok), Ok(Exit::TimedOut));
            }
            Ok(count @ 1..) = output.read(&mut buffer) => on_output(&buffer[..count]),
        }
    };
    // A background job may write for ever, so only what is in the pipe by now is taken.
    buffer.resize(rustix::io::ioctl_fionread(&*output).unwrap_or(0) as usize, 0);
    let count = rustix::io::read(&*output, &mut buffer).unwrap_or(0);
    on_output(&buffer[..count]);
    ended.map_or((otherwise, None), |it| (Ok(Exit::Status(it.status)), it.lingering))
}

/// Runs a program in a sandbox of its own, on the streams that it was given.
pub(super) async fn confine(
    local: &Local,
    mut program: Command,
    access: Access<'_>,
) -> Result<Exit, MachineError> {
    let set = program.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let set: Vec<_> = set.filter_map(without_secret).collect();
    program.env_clear().envs(local.variables.for_command()).envs(set);
    program.env("TMPDIR", local.temp().map_err(cannot_run)?);
    let reach = Reach::baseline(access.permissions);
    let mut confinement = Confinement::new(local, access.cwd, &reach).await.map_err(cannot_run)?;
    (confinement.has_input, confinement.namespaces) = (true, Default::default());
    program.get_current_dir().unwrap_or(access.cwd).clone_into(&mut confinement.cwd);

    // The note is left for a process that can tell the user what its sweep finds.
    let (job, _) = confined(program, &mut confinement)?.map_err(cannot_run)?;
    let ((report, ended), stop) = (oneshot::channel(), local.shared.closing.child_token());
    let _stop_on_drop = stop.clone().drop_guard();
    local.shared.tasks.spawn(supervise(job, None, report, stop));
    ended.await.map(|it| Exit::Status(it.status)).map_err(|_| killed())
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
    /// There is one if the command is in the sandbox.
    watch: Option<Watch>,
    /// What the model should know to read the output.
    notes: Vec<String>,
}

async fn start(
    local: &Local,
    command: ShellCommand<'_>,
    variables: BTreeMap<OsString, OsString>,
    access: Access<'_>,
) -> Result<Started, MachineError> {
    let path = variables.get(std::ffi::OsStr::new("PATH")).cloned().unwrap_or_default();
    let temp = local.temp().map_err(cannot_run)?;
    let prepare = |it: &_| prepare(command.script, it, access.cwd, &temp).map_err(cannot_run);
    if let Some(reach) = Reach::of(local, command, &path, access)? {
        let mut confinement =
            Confinement::new(local, access.cwd, &reach).await.map_err(cannot_run)?;
        let mut own = confinement.with_caches(local, variables.clone()).await;
        for (name, count) in NO_RETRIES.iter().filter(|_| !reach.has_network) {
            own.entry(name.into()).or_insert(count.into());
        }
        let (shell, output) = prepare(&own)?;
        let lost = local.shared.namespaces.were_lost().then(|| LOST.to_owned());
        let network = local.shared.namespaces.network_files();
        let watch = Watch::new(
            (command.script, access.cwd),
            (confinement.bounds.policy.clone(), reach),
            network,
            &variables,
        );
        let hidden = confinement.covers.note_for(command.script, &watch, access.can_ask);
        let notes = lost.into_iter().chain(hidden).collect();
        match confined(shell, &mut confinement)? {
            Ok((job, owed)) => return Ok(Started { job, owed, output, watch: Some(watch), notes }),
            Err(NoSandbox(why)) => {
                access.require(format!("This command runs with no sandbox: {why}."))?
            }
        }
    }
    let (shell, output) = prepare(&variables)?;
    let job = Job::unconfined(shell).map_err(cannot_run)?;
    Ok(Started { job, owed: None, output, watch: None, notes: Vec::new() })
}

type Confined = Result<(Job, Option<OwedSweep>), NoSandbox>;

fn confined(command: Command, confinement: &mut Confinement) -> Result<Confined, MachineError> {
    let (started, mut owed) = (Job::confined(command, confinement), confinement.owed.take());
    if let Some(void) = owed.take_if(|_| !matches!(started, Ok(Ok(_)))) {
        void.settle();
    }
    Ok(started.map_err(cannot_run)?.map(|job| (job, owed)))
}

fn prepare(
    script: &str,
    variables: &BTreeMap<OsString, OsString>,
    cwd: &Path,
    temp: &Path,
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
        .env("TMPDIR", temp)
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input);
    Ok((command, Receiver::from_owned_fd(output.into())?))
}

struct Ended {
    status: i32,
    /// The command's process group, if a job has outlived it.
    lingering: Option<i32>,
}

/// Owns the job, so that it is ended, waited for and swept up after whatever becomes of the call.
async fn supervise(
    mut job: Job,
    owed: Option<OwedSweep>,
    report: oneshot::Sender<Ended>,
    stop: CancellationToken,
) {
    let mut status = stop.run_until_cancelled(job.exited()).await.and_then(Result::ok);
    let mut report = Some(report);
    let lingers =
        status.is_some() && job.lingers() && timeout(STRAGGLING, job.emptied()).await.is_err();
    if let Some(status) = status.take_if(|_| lingers) {
        if let Some(owed) = &owed {
            owed.run(true).await;
        }
        let _ = report.take().map(|it| it.send(Ended { status, lingering: Some(job.group()) }));
        stop.run_until_cancelled(job.emptied()).await;
    }
    job.end().await;
    if let Some(owed) = owed {
        owed.run(report.is_some()).await;
        owed.settle();
    }
    let _ = report.zip(status).map(|(it, status)| it.send(Ended { status, lingering: None }));
}
