//! Starts a command, in the sandbox unless the user has allowed otherwise. Everything here blocks.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::{Command, Stdio},
};

use tokio::net::unix::pipe::Receiver;
use turn_core::{Access, MachineError, ShellCommand};

use crate::{
    credentials::variables::without_secret,
    failure::{WORKSPACE_IS_GONE, cannot_run},
    sandbox::{Cleanup, Confinement, Hints, Job, NoSandbox, Reach, Sandbox},
};

const JOBS_WERE_LOST: &str = "All background jobs of earlier commands have been killed.";

/// A process that has started.
pub(super) struct Process {
    pub(super) job: Job,
    pub(super) cleanup: Option<Cleanup>,
}

/// What the caller needs to report on a command.
pub(super) struct Report {
    pub(super) output: Receiver,
    /// This is `None` outside the sandbox.
    pub(super) hints: Option<Hints>,
    /// What the model should know to understand the output.
    pub(super) notes: Vec<String>,
}

pub(super) fn command(
    sandbox: &Sandbox,
    command: ShellCommand<'_>,
    variables: &BTreeMap<OsString, OsString>,
    access: Access<'_>,
) -> Result<(Process, Report), MachineError> {
    if !access.cwd.is_dir() {
        return Err(cannot_run(WORKSPACE_IS_GONE));
    }
    let temp = sandbox.temp().map_err(cannot_run)?;
    let notes = Vec::from_iter(sandbox.namespaces.were_lost().then(|| JOBS_WERE_LOST.to_owned()));
    let shell_with =
        |variables: &_| shell(command.script, variables, access.cwd, &temp).map_err(cannot_run);
    let path = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    if let Some(reach) = Reach::of(sandbox, command, &path, access)? {
        let mut variables = variables.clone();
        let confinement =
            Confinement::for_command(sandbox, command.script, access.cwd, &reach, &mut variables)
                .map_err(cannot_run)?;
        let hints = Some(Hints::new(sandbox, command.script, &confinement, reach, &variables));
        let (shell, output) = shell_with(&variables)?;
        match confinement.start(shell).map_err(cannot_run)? {
            Ok((job, cleanup)) => {
                return Ok((Process { job, cleanup }, Report { output, hints, notes }));
            }
            Err(NoSandbox(reason)) => {
                // This probe is remembered. If it fails too, later Steps stop saying that /tmp is private.
                let _ = sandbox.enforcement();
                access.require(format!("This command runs with no sandbox: {reason}."))?;
            }
        }
    }
    let (shell, output) = shell_with(variables)?;
    let job = Job::unconfined(shell).map_err(cannot_run)?;
    Ok((Process { job, cleanup: None }, Report { output, hints: None, notes }))
}

/// Starts a program in a sandbox of its own, on the streams that it was given.
pub(super) fn program(
    sandbox: &Sandbox,
    mut program: Command,
    access: Access<'_>,
) -> Result<Process, MachineError> {
    let own = program.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let own: Vec<_> = own.filter_map(without_secret).collect();
    program.env_clear().envs(sandbox.variables.for_command()).envs(own);
    program.env("TMPDIR", sandbox.temp().map_err(cannot_run)?);
    let start_in = program.get_current_dir().unwrap_or(access.cwd);
    let confinement = Confinement::for_program(sandbox, access, start_in).map_err(cannot_run)?;
    // The cleanup's note is left for a process that can tell the user what the sweep finds.
    let (job, _) = confinement.start(program).map_err(cannot_run)?.map_err(cannot_run)?;
    Ok(Process { job, cleanup: None })
}

/// Returns the shell for `script`, and the pipe that receives its stdout and stderr.
fn shell(
    script: &str,
    variables: &BTreeMap<OsString, OsString>,
    cwd: &Path,
    temp: &Path,
) -> io::Result<(Command, Receiver)> {
    // Models write for bash, whatever they are told.
    let bash = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists());
    let (output, input) = io::pipe()?;
    let mut command = Command::new(bash.unwrap_or("/bin/sh"));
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
