//! A command and all that it starts, on Linux.
//!
//! Each command has a reaper: a fork of this process that adopts the command's orphans, and kills
//! them all once its socket to us closes. A confined command's reaper is inside the sandbox,
//! where a command can kill it. All of the sandbox is then killed, so nothing goes unwatched.
//!
//! Between `fork` and `exec`, another thread may be holding the allocator's lock for ever. So each
//! part has a `new` that prepares, and methods for the child that only make system calls.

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

/// How long a reaper may take to kill what its command started.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Job {
    reaper: Child,
    lifeline: UnixStream,
    holder: Option<Arc<Holder>>,
    lingers: bool,
    group: i32,
}

pub(crate) fn probe() -> Result<(), NoSandbox> {
    let confinement = Confinement { cwd: "/".into(), ..Confinement::default() };
    let mut command = Command::new("/bin/sh");
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let sandbox = Setup::new(&confinement)?;
    let tried = launch(command, Some(sandbox), |mut command| command.status());
    confinement.namespaces.end();
    tried.map_err(|error| NoSandbox(error.to_string()))?.map(drop)
}

impl Job {
    /// The outer error is one that running with no sandbox would not cure.
    pub(crate) fn confined(
        command: Command,
        confinement: &Confinement,
    ) -> io::Result<Result<Self, NoSandbox>> {
        match Setup::new(confinement) {
            Ok(sandbox) => Self::start(command, Some(sandbox)),
            Err(no_sandbox) => Ok(Err(no_sandbox)),
        }
    }

    pub(crate) fn unconfined(command: Command) -> io::Result<Self> {
        Self::start(command, None)?.map_err(io::Error::other)
    }

    fn start(command: Command, sandbox: Option<Setup>) -> io::Result<Result<Self, NoSandbox>> {
        let holder = sandbox.as_ref().map(|sandbox| sandbox.holder.clone());
        match launch(command, sandbox, |command| tokio::process::Command::from(command).spawn())? {
            Ok((reaper, lifeline)) => Ok(Ok(Self {
                reaper,
                lifeline: lifeline.try_into()?,
                holder,
                lingers: true,
                group: 0,
            })),
            Err(no_sandbox) => Ok(Err(no_sandbox)),
        }
    }

    /// Waits for the command itself.
    pub(crate) async fn exited(&mut self) -> io::Result<i32> {
        let mut report = [0; 6];
        self.lifeline.read_exact(&mut report).await?;
        let [status, is_last, group @ ..] = report;
        (self.lingers, self.group) = (is_last == 0, i32::from_ne_bytes(group));
        Ok(status.into())
    }

    /// Whether background jobs have outlived the command.
    pub(crate) fn lingers(&self) -> bool {
        self.lingers
    }

    /// The process group of a command that has exited, as its neighbours number it.
    pub(crate) fn group(&self) -> i32 {
        self.group
    }

    /// Waits for its background jobs too.
    pub(crate) async fn emptied(&mut self) {
        let _ = self.reaper.wait().await;
    }

    pub(crate) async fn end(mut self) {
        let _ = self.lifeline.shutdown().await;
        // What forks faster than it is killed takes the whole sandbox with it. The socket closes
        // before the reaper's mounts are taken down, which may be slow too.
        let closed = timeout(PATIENCE, self.lifeline.read_to_end(&mut Vec::new())).await;
        self.holder.iter().filter(|_| closed.is_err()).for_each(|holder| holder.kill());
        let _ = self.reaper.wait().await;
    }
}

fn launch<T>(
    mut command: Command,
    sandbox: Option<Setup>,
    spawn: impl FnOnce(Command) -> io::Result<T>,
) -> io::Result<Result<(T, net::UnixStream), NoSandbox>> {
    let (mut ours, theirs) = net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    sys::install(&mut command, Reaper::new(theirs.into(), sandbox));
    let error = match spawn(command) {
        Ok(spawned) => return Ok(Ok((spawned, ours))),
        Err(error) => error,
    };
    let mut stage = [0; 128];
    let count = ours.read(&mut stage).unwrap_or(0);
    match str::from_utf8(&stage[..count]).ok().and_then(|it| it.strip_prefix(reaper::FAILED)) {
        Some(stage) => Ok(Err(NoSandbox(format!("cannot {stage}: {error}")))),
        None => Err(error),
    }
}
