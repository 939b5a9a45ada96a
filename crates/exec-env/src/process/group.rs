//! A child's process group, which does not outlive us however we go.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    io::Write,
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Dropping this has the watchdog kill the group a second later.
pub(crate) struct Group {
    pub(crate) leader: Child,
    pub(crate) id: Pid,
    watchdog: Child,
    _lifeline: io::PipeWriter,
}

impl Group {
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        let (watchdog, mut lifeline) = survivor(include_str!("watchdog.sh"), &[])?;
        let leader = command.process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let id = id.ok_or(io::ErrorKind::NotFound)?;
        writeln!(lifeline, "{}", id.as_raw_nonzero())?;
        Ok(Self { leader, id, watchdog, _lifeline: lifeline })
    }

    pub(crate) async fn kill(mut self) {
        let _ = kill_process_group(self.id, Signal::KILL);
        let _ = self.leader.kill().await;
        let _ = self.watchdog.kill().await;
    }
}

/// Starts a script that is to tidy up after us. Its input ends when the pipe is dropped, or we die.
pub(crate) fn survivor(script: &str, arguments: &[&OsStr]) -> io::Result<(Child, io::PipeWriter)> {
    // The user's path may begin in the workspace, where a command could have planted a program.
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
