//! A command and all that it starts, where there is no sandbox and only a process group holds them.

use std::{io, os::unix::process::ExitStatusExt, path::PathBuf, process::Command, time::Duration};

use rustix::process::test_kill_process_group;

use super::{
    Confinement, NoSandbox,
    layers::{Layers, MountedLayer},
};
use crate::process::ProcessGroup;

pub(crate) struct Job(ProcessGroup);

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

pub(crate) fn probe() -> Result<(), NoSandbox> {
    Err(no_sandbox())
}

fn no_sandbox() -> NoSandbox {
    NoSandbox("the sandbox needs Linux, and a build with the `sandbox` feature".to_owned())
}

impl Job {
    pub(crate) fn confined(_: Command, _: &Confinement) -> io::Result<Result<Self, NoSandbox>> {
        Ok(Err(no_sandbox()))
    }

    pub(crate) fn unconfined(command: Command) -> io::Result<Self> {
        ProcessGroup::spawn(command.into()).map(Self)
    }

    /// Waits for the command itself.
    pub(crate) async fn exited(&mut self) -> io::Result<i32> {
        let status = self.0.leader.wait().await?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
    }

    /// Whether background jobs have outlived the command.
    pub(crate) fn lingers(&self) -> bool {
        test_kill_process_group(self.0.id).is_ok()
    }

    pub(crate) fn group(&self) -> i32 {
        self.0.id.as_raw_nonzero().get()
    }

    /// Waits for its background jobs too.
    pub(crate) async fn emptied(&mut self) {
        while self.lingers() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(crate) async fn end(self) {
        self.0.kill().await;
    }
}
