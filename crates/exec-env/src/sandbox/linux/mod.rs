//! Runs a command on Linux, and keeps track of every process that it starts.
//!
//! Each command has a reaper: a fork of this process that adopts the command's orphans, and kills
//! them all once its socket to this process closes. A confined command's reaper is inside the
//! sandbox, where a command can kill it. If that happens, everything in the sandbox is killed, so
//! that no process runs unsupervised.
//!
//! Code that runs between `fork` and `exec` must not allocate, because another thread may have held
//! the allocator's lock at the time of the fork. Each part therefore has a `new` that does the
//! preparation in the parent, and methods for the child that only make system calls.

mod filter;
mod layer_mounts;
mod mirror;
mod mount_calls;
mod mounts;
mod namespaces;
mod reaper;
mod restrictions;
mod setup;
#[expect(unsafe_code, reason = "a fork has no safe form")]
mod sys;

use std::{
    io::{self, Read},
    os::unix::net,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::Child,
    time::timeout,
};

pub(crate) use self::namespaces::Namespaces;
use self::{namespaces::Holder, reaper::Reaper, setup::Setup};
use super::{Confinement, NoSandbox};
use crate::process::Stdin;

/// How long a reaper may take to kill what its command started.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// A running command, together with every process that it has started.
pub(crate) struct ProcessTree {
    reaper: Child,
    /// The socket to the reaper. Closing it tells the reaper to kill all of the job's processes.
    lifeline: UnixStream,
    /// The holder of the sandbox's namespaces, if the command is confined.
    holder: Option<Arc<Holder>>,
    lingers: bool,
}

/// Checks that the sandbox works on this system, by running an empty shell in it.
pub(crate) fn probe() -> Result<(), NoSandbox> {
    let confinement = Confinement { cwd: "/".into(), ..Confinement::default() };
    let mut command = Command::new("/bin/sh");
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let sandbox = Setup::new(&confinement)?;
    let outcome = launch(command, Some(sandbox), Stdin::Closed, |mut command| command.status());
    confinement.namespaces.end();
    outcome.map_err(|error| NoSandbox(error.to_string()))?.map(drop)
}

impl ProcessTree {
    /// Starts `command` in the sandbox.
    ///
    /// The inner error means that the sandbox is unavailable. The outer error is one that would
    /// also occur without a sandbox.
    pub(crate) fn confined(
        command: Command,
        confinement: &Confinement,
    ) -> io::Result<Result<Self, NoSandbox>> {
        match Setup::new(confinement) {
            Ok(sandbox) => Self::start(command, Some(sandbox), confinement.stdin),
            Err(no_sandbox) => Ok(Err(no_sandbox)),
        }
    }

    /// Starts `command` with a reaper, but without a sandbox.
    pub(crate) fn unconfined(command: Command, stdin: Stdin) -> io::Result<Self> {
        Self::start(command, None, stdin)?.map_err(io::Error::other)
    }

    fn start(
        command: Command,
        sandbox: Option<Setup>,
        stdin: Stdin,
    ) -> io::Result<Result<Self, NoSandbox>> {
        let holder = sandbox.as_ref().map(|sandbox| sandbox.holder.clone());
        let spawn = |command| tokio::process::Command::from(command).spawn();
        match launch(command, sandbox, stdin, spawn)? {
            Ok((reaper, lifeline)) => {
                Ok(Ok(Self { reaper, lifeline: lifeline.try_into()?, holder, lingers: true }))
            }
            Err(no_sandbox) => Ok(Err(no_sandbox)),
        }
    }

    /// Waits for the command itself, but not for its background jobs, and returns its exit status.
    pub(crate) async fn exited(&mut self) -> io::Result<i32> {
        let mut report = [0; 2];
        self.lifeline.read_exact(&mut report).await?;
        let [status, is_last] = report;
        self.lingers = is_last == 0;
        Ok(status.into())
    }

    /// Returns whether any background jobs have outlived the command.
    pub(crate) fn lingers(&self) -> bool {
        self.lingers
    }

    /// Waits until the command's background processes have exited too. Returns the status of the
    /// first one that failed, or else 0.
    pub(crate) async fn emptied(&mut self) -> Option<i32> {
        self.lifeline.read_u8().await.ok().map(i32::from)
    }

    /// Kills the command and every process that it started, and waits for the reaper to exit.
    pub(crate) async fn end(mut self) {
        let _ = self.lifeline.shutdown().await;
        // If the job forks faster than the reaper can kill it, the whole sandbox is killed. The
        // timeout applies to the socket and not to the reaper's exit, because the socket closes
        // before the reaper's mounts are torn down, which can also be slow.
        let closed = timeout(KILL_TIMEOUT, self.lifeline.read_to_end(&mut Vec::new())).await;
        if closed.is_err()
            && let Some(holder) = &self.holder
        {
            holder.kill();
        }
        let _ = self.reaper.wait().await;
    }
}

/// Spawns `command` under a reaper, and returns the result of `spawn` and the socket to the reaper.
/// The errors are the same as for [`ProcessTree::confined`].
fn launch<T>(
    mut command: Command,
    sandbox: Option<Setup>,
    stdin: Stdin,
    spawn: impl FnOnce(Command) -> io::Result<T>,
) -> io::Result<Result<(T, net::UnixStream), NoSandbox>> {
    let (mut ours, theirs) = net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    sys::install(&mut command, Reaper::new(theirs.into(), sandbox, stdin));
    let error = match spawn(command) {
        Ok(spawned) => return Ok(Ok((spawned, ours))),
        Err(error) => error,
    };
    // If setting up the sandbox failed, the reaper has sent the name of the stage that failed.
    let mut stage = [0; 128];
    let count = ours.read(&mut stage).unwrap_or(0);
    let message = str::from_utf8(&stage[..count]).ok();
    match message.and_then(|message| message.strip_prefix(reaper::FAILED)) {
        Some(stage) => Ok(Err(NoSandbox(format!("cannot {stage}: {error}")))),
        None => Err(error),
    }
}
