//! Runs a child in its own process group, which is killed even if this process dies abruptly.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    io::Write,
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::{Stdin, session};

/// A child's process group. If this is dropped, a watchdog kills the group one second later.
pub(crate) struct ProcessGroup {
    /// The child that was spawned.
    pub(crate) leader: Child,
    pub(crate) id: Pid,
    /// A shell that runs `watchdog.sh`.
    watchdog: Child,
    /// The pipe to the watchdog's stdin. The watchdog acts when this closes.
    _lifeline: io::PipeWriter,
}

impl ProcessGroup {
    /// Spawns `command` as the leader of a new process group, and starts the group's watchdog.
    pub(crate) fn spawn(mut command: Command, stdin: Stdin) -> io::Result<Self> {
        let (watchdog, mut lifeline) = spawn_cleanup_script(include_str!("watchdog.sh"), &[])?;
        if stdin == Stdin::Terminal {
            session::start_with_terminal(&mut command);
        } else {
            command.process_group(0);
        }
        let leader = command.spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let id = id.ok_or(io::ErrorKind::NotFound)?;
        writeln!(lifeline, "{}", id.as_raw_nonzero())?;
        Ok(Self { leader, id, watchdog, _lifeline: lifeline })
    }

    /// Kills the group and its watchdog immediately.
    pub(crate) async fn kill(mut self) {
        let _ = kill_process_group(self.id, Signal::KILL);
        let _ = self.leader.kill().await;
        let _ = self.watchdog.kill().await;
    }
}

/// Starts a shell script that outlives this process in order to clean up after it.
///
/// The script's stdin ends when the returned pipe is dropped, or when this process dies.
pub(crate) fn spawn_cleanup_script(
    script: &str,
    arguments: &[&OsStr],
) -> io::Result<(Child, io::PipeWriter)> {
    // The system folders come first, because the user's `PATH` may start with a folder in the
    // workspace, where a command could have planted a program.
    let mut path = OsString::from("/usr/bin:/bin:");
    path.push(env::var_os("PATH").unwrap_or_default());
    let (input, lifeline) = io::pipe()?;
    let child = Command::new("/bin/sh")
        .args(["-c", script, "turnstep-watchdog"])
        .args(arguments)
        .env_clear()
        .env("PATH", path)
        .current_dir("/")
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok((child, lifeline))
}
