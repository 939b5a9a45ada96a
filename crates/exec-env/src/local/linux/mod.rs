//! A command and all that it starts, on Linux.
//!
//! Each command has a reaper: a fork of this process that adopts the command's orphans, and kills
//! them all once its socket to us closes. A confined command's reaper is process 1 of the sandbox.
//!
//! Between `fork` and `exec`, another thread may be holding the allocator's lock for ever. So each
//! part has a `new` that prepares, and methods for the child that only make system calls.

mod filter;
mod mounts;
mod reaper;
mod restrictions;
mod sandbox;
#[expect(unsafe_code, reason = "a fork has no safe form")]
mod sys;

use std::{
    io::{self, Read},
    os::unix::net,
    process::{Command, Stdio},
};

use tokio::{io::AsyncReadExt, net::UnixStream, process::Child};

use self::{reaper::Reaper, sandbox::Sandbox};
use super::{NoSandbox, confinement::Confinement};

pub(super) struct Job {
    reaper: Child,
    lifeline: UnixStream,
    lingers: bool,
}

pub(super) fn probe() -> Result<(), NoSandbox> {
    let confinement = Confinement { cwd: "/".into(), ..Confinement::default() };
    let mut command = Command::new("/bin/sh");
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let sandbox = Sandbox::new(&confinement)?;
    let tried = launch(command, Some(sandbox), |mut command| command.status());
    tried.map_err(|error| NoSandbox(error.to_string()))?.map(drop)
}

impl Job {
    /// The outer error is one that running with no sandbox would not cure.
    pub(super) fn confined(
        command: Command,
        confinement: &Confinement,
    ) -> io::Result<Result<Self, NoSandbox>> {
        match Sandbox::new(confinement) {
            Ok(sandbox) => Self::start(command, Some(sandbox)),
            Err(no_sandbox) => Ok(Err(no_sandbox)),
        }
    }

    pub(super) fn unconfined(command: Command) -> io::Result<Self> {
        Self::start(command, None)?.map_err(io::Error::other)
    }

    fn start(command: Command, sandbox: Option<Sandbox>) -> io::Result<Result<Self, NoSandbox>> {
        match launch(command, sandbox, |command| tokio::process::Command::from(command).spawn())? {
            Ok((reaper, lifeline)) => {
                Ok(Ok(Self { reaper, lifeline: lifeline.try_into()?, lingers: true }))
            }
            Err(no_sandbox) => Ok(Err(no_sandbox)),
        }
    }

    /// Waits for the command itself.
    pub(super) async fn exited(&mut self) -> io::Result<i32> {
        let mut report = [0; 2];
        self.lifeline.read_exact(&mut report).await?;
        let [status, is_last] = report;
        self.lingers = is_last == 0;
        Ok(status.into())
    }

    /// Whether background jobs have outlived the command.
    pub(super) fn lingers(&self) -> bool {
        self.lingers
    }

    /// Waits for its background jobs too.
    pub(super) async fn emptied(&mut self) {
        let _ = self.reaper.wait().await;
    }

    pub(super) async fn end(mut self) {
        drop(self.lifeline);
        let _ = self.reaper.wait().await;
    }
}

fn launch<T>(
    mut command: Command,
    sandbox: Option<Sandbox>,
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
