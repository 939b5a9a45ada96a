//! Starts a command, in the sandbox unless the user has allowed otherwise. Everything here blocks.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::Command,
    sync::LazyLock,
};

use turn_core::{Access, MachineError, SandboxMode, ShellCommand};

use crate::{
    credentials::variables::without_secret,
    failure::{WORKSPACE_IS_GONE, cannot_run},
    process::{Stdin, Streams},
    sandbox::{Cleanup, Confinement, Hints, NoSandbox, ProcessTree, Reach, Sandbox},
};

const JOBS_WERE_LOST: &str = "All jobs of earlier commands have been killed.";

/// A process that has started.
pub(super) struct Started {
    pub(super) tree: ProcessTree,
    pub(super) cleanup: Option<Cleanup>,
}

/// What the caller needs to follow a command and to report on it.
pub(super) struct Report {
    pub(super) streams: Streams,
    /// This is `None` outside the sandbox.
    pub(super) hints: Option<Hints>,
    /// What the model should know to understand the output.
    pub(super) notes: Vec<String>,
    /// Whether the command may do more than the Turn's permissions allow every command.
    pub(super) is_privileged: bool,
}

pub(super) fn command(
    sandbox: &Sandbox,
    command: ShellCommand<'_>,
    variables: &BTreeMap<OsString, OsString>,
    access: Access<'_>,
) -> Result<(Started, Report), MachineError> {
    if !access.cwd.is_dir() {
        return Err(cannot_run(WORKSPACE_IS_GONE));
    }
    let temp = sandbox.temp().map_err(cannot_run)?;
    let notes = Vec::from_iter(sandbox.namespaces.were_lost().then(|| JOBS_WERE_LOST.to_owned()));
    let shell_with =
        |variables: &_| shell(command, variables, access.cwd, &temp).map_err(cannot_run);
    let stdin = if command.tty { Stdin::Terminal } else { Stdin::Closed };
    let path = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    if let Some(reach) = Reach::of(sandbox, command, &path, access)? {
        let mut variables = variables.clone();
        let confinement =
            Confinement::for_command(sandbox, command.script, access.cwd, &reach, &mut variables)
                .map_err(cannot_run)?;
        let is_privileged = reach.exceeds(access.permissions);
        let hints = Some(Hints::new(sandbox, command.script, &confinement, reach, &variables));
        let (shell, streams) = shell_with(&variables)?;
        match confinement.start(shell, stdin).map_err(cannot_run)? {
            Ok((tree, cleanup)) => {
                let report = Report { streams, hints, notes, is_privileged };
                return Ok((Started { tree, cleanup }, report));
            }
            Err(NoSandbox(reason)) => {
                // This probe is remembered. If it fails too, later Steps stop saying that /tmp is private.
                let _ = sandbox.enforcement();
                access.require(format!("This command runs with no sandbox: {reason}."))?;
            }
        }
    }
    let (shell, streams) = shell_with(variables)?;
    let tree = ProcessTree::unconfined(shell, stdin).map_err(cannot_run)?;
    let is_privileged = access.permissions.sandbox != SandboxMode::DangerFullAccess;
    let report = Report { streams, hints: None, notes, is_privileged };
    Ok((Started { tree, cleanup: None }, report))
}

/// Starts a program in a sandbox of its own, on the streams that it was given.
pub(super) fn program(
    sandbox: &Sandbox,
    mut program: Command,
    access: Access<'_>,
) -> Result<Started, MachineError> {
    let own = program.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let own: Vec<_> = own.filter_map(without_secret).collect();
    program.env_clear().envs(sandbox.variables.for_command()).envs(own);
    program.env("TMPDIR", sandbox.temp().map_err(cannot_run)?);
    let start_in = program.get_current_dir().unwrap_or(access.cwd);
    let confinement = Confinement::for_program(sandbox, access, start_in).map_err(cannot_run)?;
    // The cleanup's note is left for a process that can tell the user what the sweep finds.
    let (tree, _) =
        confinement.start(program, Stdin::Given).map_err(cannot_run)?.map_err(cannot_run)?;
    Ok(Started { tree, cleanup: None })
}

/// Returns the shell that runs commands. Models write for bash, whatever they are told.
pub(super) fn shell_path() -> &'static str {
    static BASH: LazyLock<Option<&str>> = LazyLock::new(|| {
        ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists())
    });
    BASH.unwrap_or("/bin/sh")
}

/// Returns the shell for `command`, and our end of its streams.
fn shell(
    command: ShellCommand<'_>,
    variables: &BTreeMap<OsString, OsString>,
    cwd: &Path,
    temp: &Path,
) -> io::Result<(Command, Streams)> {
    let mut shell = Command::new(shell_path());
    shell.args(["-c", "--", command.script]).current_dir(cwd);
    shell.env_clear().envs(variables).env("PWD", cwd).env("TMPDIR", temp);
    let connect = if command.tty { Streams::terminal } else { Streams::pipe };
    let streams = connect(&mut shell)?;
    Ok((shell, streams))
}
