//! Runs a server as a child process, and stops every process that it starts.

pub(super) mod input_monitor;
mod stderr;

use std::{
    ffi::OsString,
    fmt, io,
    os::fd::{AsFd, OwnedFd},
    process::{self, ExitStatus},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process, kill_process_group},
};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    sync::oneshot,
    task::JoinHandle,
    time::timeout,
};
use tokio_util::task::TaskTracker;

use self::stderr::StderrTail;
use super::unread::{Incoming, UnreadOutput};
use crate::{config::Stdio, error::StartError};

/// The environment variable that identifies a server's descendants.
const MARKER_VARIABLE: &str = "TURNSTEP_MCP_SERVER";

/// How long a server has between `SIGTERM` and `SIGKILL`.
const KILL_DELAY: Duration = Duration::from_millis(500);

/// A running server. Dropping this stops its process tree without a grace period.
pub(crate) struct Process {
    stop: oneshot::Sender<Duration>,
    reaper: JoinHandle<Exit>,
}

impl Process {
    /// How long a server may take to exit by itself once its input has closed.
    pub(crate) const GRACE: Duration = Duration::from_secs(1);
    /// How long to wait for the status of a process that is already exiting.
    pub(crate) const SHORT_GRACE: Duration = Duration::from_millis(100);

    /// Starts the server and its watchdog. Returns the process, its output and its input.
    pub(crate) fn spawn(
        stdio: &Stdio,
        tracker: &TaskTracker,
    ) -> Result<(Self, Incoming<ChildStdout>, ChildStdin), StartError> {
        if let Some(cwd) = stdio.cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(StartError::permanent(format!(
                "its cwd {} is not a folder",
                cwd.display()
            )));
        }
        let marker = format!("{:032x}", fastrand::u128(..));
        // The watchdog starts first, so that the server is never unwatched. As the group's leader,
        // it also keeps the group's id from being reused until it has been reaped.
        let watchdog = spawn_watchdog(&marker).map_err(|error| cannot_run("/bin/sh", &error))?;
        let group = watchdog.id().and_then(|id| id.try_into().ok()).unwrap_or_default();
        let spawned = spawn_server(stdio, &marker, group);
        let (server, input, output, stderr, output_copy) =
            spawned.map_err(|error| cannot_run(&stdio.command, &error))?;

        let (stop, stopped) = oneshot::channel();
        let reaper = tracker.spawn(reap(server, watchdog, stderr, stopped));
        Ok((
            Self { stop, reaper },
            UnreadOutput::track(output, move |_| is_readable(&output_copy)),
            input,
        ))
    }

    /// Waits up to `grace` for the server to exit, stops its whole process tree, and returns how it
    /// ended.
    pub(crate) async fn stop(self, grace: Duration) -> Exit {
        let _ = self.stop.send(grace);
        self.reaper.await.unwrap_or_default()
    }
}

fn cannot_run(command: &str, error: &io::Error) -> StartError {
    StartError::permanent(format!("`{command}` cannot be run: {error}"))
}

fn spawn_watchdog(marker: &str) -> io::Result<Child> {
    // The system's folders come first. The user's `PATH` may start in the workspace, where a
    // command could have planted a program.
    let mut path = OsString::from("/usr/bin:/bin:");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    Command::new("/bin/sh")
        .args([
            "-c",
            include_str!("watchdog.sh"),
            "turnstep-watchdog",
            &format!("{MARKER_VARIABLE}={marker}"),
        ])
        .env_clear()
        .env("PATH", path)
        .current_dir("/")
        .stdin(process::Stdio::piped())
        .stdout(process::Stdio::null())
        .stderr(process::Stdio::null())
        .process_group(0)
        .spawn()
}

fn spawn_server(
    stdio: &Stdio,
    marker: &str,
    group: i32,
) -> io::Result<(Child, ChildStdin, ChildStdout, ChildStderr, OwnedFd)> {
    let mut command = Command::new(&stdio.command);
    command
        .args(&stdio.args)
        .env_clear()
        .envs(Stdio::inherited())
        .envs(&stdio.env)
        .env(MARKER_VARIABLE, marker)
        .stdin(process::Stdio::piped())
        .stdout(process::Stdio::piped())
        .stderr(process::Stdio::piped())
        .process_group(group);
    if let Some(cwd) = &stdio.cwd {
        command.current_dir(cwd);
    }
    let mut child = command.spawn()?;
    let (Some(input), Some(output), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let output_copy = output.as_fd().try_clone_to_owned()?;
    Ok((child, input, output, stderr, output_copy))
}

fn is_readable(pipe: &OwnedFd) -> bool {
    let now = Timespec { tv_sec: 0, tv_nsec: 0 };
    let ready = || poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&now));
    rustix::io::retry_on_intr(ready).is_ok_and(|count| count > 0)
}

/// Waits until the server exits or is asked to stop, and then stops its whole process tree.
async fn reap(
    mut server: Child,
    mut watchdog: Child,
    stderr: ChildStderr,
    stopped: oneshot::Receiver<Duration>,
) -> Exit {
    let pid = |child: &Child| Pid::from_raw(child.id()?.try_into().ok()?);
    let shutdown = async {
        let grace = tokio::select! {
            _ = server.wait() => Duration::ZERO,
            grace = stopped => grace.unwrap_or_default(),
        };
        let status = timeout(grace, server.wait()).await.ok().and_then(Result::ok);
        if let (None, Some(group), Some(server_pid)) = (status, pid(&watchdog), pid(&server)) {
            let _ = kill_process_group(group, Signal::TERM);
            if rustix::process::getpgid(Some(server_pid)) != Ok(group) {
                let _ = kill_process(server_pid, Signal::TERM);
            }
            if timeout(KILL_DELAY, server.wait()).await.is_err() {
                let _ = server.kill().await;
            }
        }
        kill_remaining(&mut watchdog, pid).await;
        status
    };
    let mut tail = StderrTail::new(stderr);
    let status = tail.read_during(shutdown).await;
    Exit { status, stderr: tail.text() }
}

/// Tells the watchdog to kill the remaining processes. If the watchdog does not respond, this kills
/// the process group directly.
async fn kill_remaining(watchdog: &mut Child, pid: impl Fn(&Child) -> Option<Pid>) {
    let was_notified = match &mut watchdog.stdin {
        Some(pipe) => pipe.write_all(b"\n").await.is_ok(),
        None => false,
    };
    if (!was_notified || timeout(KILL_DELAY, watchdog.wait()).await.is_err())
        && let Some(group) = pid(watchdog)
    {
        let _ = kill_process_group(group, Signal::KILL);
        let _ = watchdog.wait().await;
    }
}

/// How a server's process ended.
#[derive(Default)]
pub(crate) struct Exit {
    /// The exit status, or `None` if the process had to be stopped.
    status: Option<ExitStatus>,
    stderr: String,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "its process ended ({status})")?,
            None => write!(f, "its process was stopped")?,
        }
        match self.stderr.as_str() {
            "" => Ok(()),
            stderr => write!(f, ", and its stderr ends with:\n{stderr}"),
        }
    }
}
