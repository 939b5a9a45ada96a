//! The folder that commands receive as `TMPDIR`. It is removed however this process ends.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tokio::process::Child;

use super::group::spawn_cleanup_script;

/// A private temporary folder. If this is dropped, the folder is removed one second later.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    /// A shell that runs `scratch.sh`.
    remover: Child,
    /// The pipe to the remover's stdin. The remover acts when it reads a line or the pipe closes.
    lifeline: io::PipeWriter,
}

impl Scratch {
    pub(crate) fn new() -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("turnstep-").permissions(private).tempdir()?;
        let (remover, lifeline) =
            spawn_cleanup_script(include_str!("scratch.sh"), &[folder.path().as_ref()])?;
        Ok(Self { path: folder.keep(), remover, lifeline })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the folder immediately. Dropping the future does not cancel the removal.
    pub(crate) async fn remove(mut self) {
        let is_done = writeln!(self.lifeline).is_ok()
            && self.remover.wait().await.is_ok_and(|status| status.success());
        if !is_done {
            // A command that ran outside the sandbox may have killed the remover.
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}
