//! The folder that commands get as `TMPDIR`, which does not outlive us however we go.

use std::{
    fs::Permissions,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tokio::process::Child;

use super::group::spawn_cleanup_script;

/// Dropping this has the folder removed a second later.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    remover: Child,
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

    /// Removes it at once. Dropping the future does not stop that.
    pub(crate) async fn remove(mut self) {
        let is_done = writeln!(self.lifeline).is_ok()
            && self.remover.wait().await.is_ok_and(|status| status.success());
        if !is_done {
            // An unconfined command can have killed the remover.
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}
