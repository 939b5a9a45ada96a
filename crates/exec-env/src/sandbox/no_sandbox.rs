//! Runs commands in builds that have no sandbox. Only a process group keeps track of a command and
//! the processes that it starts.

use std::{io, os::unix::process::ExitStatusExt, path::PathBuf, process::Command, time::Duration};

use rustix::process::test_kill_process_group;

use super::{
    Confinement, NoSandbox,
    layers::{Layers, MountedLayer},
};
use crate::process::{ProcessGroup, Stdin};

/// A running command, together with the processes in its process group.
pub(crate) struct ProcessTree(ProcessGroup);

/// A stub with the same interface as the Linux sandbox's namespaces.
#[derive(Debug, Default)]
pub(crate) struct Namespaces;

impl Namespaces {
    pub(super) fn layers(&self, _: impl FnOnce() -> Layers) -> io::Result<Vec<MountedLayer>> {
        Ok(Vec::new())
    }

    pub(super) fn refreshed_layers(
        &self,
        _: impl FnOnce() -> Layers,
    ) -> io::Result<Vec<MountedLayer>> {
        Ok(Vec::new())
    }

    pub(crate) fn network_files(&self) -> Option<PathBuf> {
        None
    }

    pub(crate) fn were_lost(&self) -> bool {
        false
    }

    pub(crate) fn end(&self) {}
}

/// Always fails, because this build cannot confine commands.
pub(crate) fn probe() -> Result<(), NoSandbox> {
    Err(no_sandbox())
}

fn no_sandbox() -> NoSandbox {
    NoSandbox("the sandbox needs Linux, and a build with the `sandbox` feature".to_owned())
}

impl ProcessTree {
    pub(crate) fn confined(_: Command, _: &Confinement) -> io::Result<Result<Self, NoSandbox>> {
        Ok(Err(no_sandbox()))
    }

    pub(crate) fn unconfined(command: Command, stdin: Stdin) -> io::Result<Self> {
        ProcessGroup::spawn(command.into(), stdin).map(Self)
    }

    /// Waits for the command itself, but not for its background jobs, and returns its exit status.
    pub(crate) async fn exited(&mut self) -> io::Result<i32> {
        let status = self.0.leader.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
    }

    /// Returns whether any background jobs have outlived the command.
    pub(crate) fn lingers(&self) -> bool {
        test_kill_process_group(self.0.id).is_ok()
    }

    /// Waits until the command's background processes have exited too. They are not our children, so
    /// their status is not known.
    pub(crate) async fn emptied(&mut self) -> Option<i32> {
        while self.lingers() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        None
    }

    /// Kills the command's process group.
    pub(crate) async fn end(self) {
        self.0.kill().await;
    }
}
