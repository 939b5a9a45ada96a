//! This machine, as an environment.

mod bounds;
mod command;
mod files;
mod folder;
#[cfg_attr(all(target_os = "linux", feature = "sandbox"), path = "linux/mod.rs")]
mod job;
mod resolve;
mod scratch;
mod transaction;

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use step_capture::LocalFolder;
use tokio::{task::spawn_blocking, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turn_core::{
    Access, Environment, EnvironmentError, Exit, FileChanges, FileWrite, Finding, Machine,
    MachineError, Probe, Secrets, ShellCommand, async_trait,
};

use self::{bounds::Bounds, scratch::Scratch};
use crate::{failure::cannot_read, variables::Variables};

const PATIENCE: Duration = Duration::from_secs(5);

/// A folder on this machine, as the environment `local`, whose commands run in a sandbox.
///
/// Clones share the temp folder and the background jobs. Dropping the last one ends those jobs
/// without waiting; [`shutdown`](Self::shutdown) waits.
#[derive(Debug, Clone)]
pub struct Local {
    folder: LocalFolder,
    protected: Vec<PathBuf>,
    variables: Variables,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    temp: Mutex<Option<Scratch>>,
    enforcement: OnceLock<Result<(), NoSandbox>>,
    /// Keeps two sessions from checking one file and then both replacing it.
    writing: Arc<Mutex<()>>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// Why commands cannot be confined here. Each then needs the user's approval.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSandbox(String);

impl Local {
    /// Lets tools act on `folder`. This starts nothing and touches no file.
    pub fn new(folder: LocalFolder) -> Self {
        let (protected, variables, shared) = Default::default();
        Self { folder, protected, variables, shared }
    }

    /// Keeps sandboxed commands, the file tools and capture from reading, writing, renaming or
    /// replacing `path`. A relative one starts at the folder.
    ///
    /// If the user's home lies in it, the skills there can still be read.
    ///
    /// If nothing is there, the first sandboxed command makes an empty folder to hold the place.
    #[must_use]
    pub fn protecting(mut self, path: impl AsRef<Path>) -> Self {
        let path = self.folder.cwd().join(path);
        self.folder = self.folder.hiding(&path);
        self.protected.push(path);
        self
    }

    /// Keeps this variable from every command, and treats its present value as a secret.
    ///
    /// Variables that are named like keys, tokens or passwords are always withheld.
    #[must_use]
    pub fn withholding(mut self, name: impl Into<OsString>) -> Self {
        self.variables.withhold(name.into());
        self
    }

    /// Masks these in what tools give, and withholds each variable whose value holds one.
    #[must_use]
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        self.variables.add_secrets(&secrets);
        self
    }

    /// Says whether commands can be confined here. The first call blocks for a few milliseconds
    /// to try it. Nothing else depends on this being called.
    pub fn enforcement(&self) -> Result<(), NoSandbox> {
        self.shared.enforcement.get_or_init(job::probe).clone()
    }

    /// Kills all that commands started, and removes the temp folder. It waits up to five seconds
    /// for each. No clone runs a command afterwards.
    pub async fn shutdown(&self) {
        self.shared.closing.cancel();
        self.shared.tasks.close();
        let _ = timeout(PATIENCE, self.shared.tasks.wait()).await;
        let temp = self.shared.temp.lock().take();
        if let Some(temp) = temp {
            let _ = timeout(PATIENCE, temp.remove()).await;
        }
    }

    /// The folder that commands get as `TMPDIR`, made on first use.
    fn temp(&self) -> io::Result<PathBuf> {
        let mut slot = self.shared.temp.lock();
        if let Some(temp) = slot.as_ref().filter(|temp| temp.path().is_dir()) {
            return Ok(temp.path().to_owned());
        }
        Ok(slot.insert(Scratch::new()?).path().to_owned())
    }

    fn bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        let temp = self.shared.temp.lock().as_ref().map(|temp| temp.path().to_owned());
        Bounds::new(access, temp, &self.protected)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

#[async_trait]
impl Environment for Local {
    fn name(&self) -> &str {
        self.folder.name()
    }

    fn cwd(&self) -> &Path {
        self.folder.cwd()
    }

    fn home(&self) -> Option<PathBuf> {
        self.folder.home()
    }

    async fn changes(&self, since: Option<u64>) -> Option<FileChanges> {
        self.folder.changes(since).await
    }

    async fn changes_after(&self, time: std::time::SystemTime) -> Option<FileChanges> {
        self.folder.changes_after(time).await
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        self.folder.inspect(probes).await
    }
}

#[async_trait]
impl Machine for Local {
    async fn run(
        &self,
        command: ShellCommand<'_>,
        access: Access<'_>,
        on_output: &mut (dyn for<'a> FnMut(&'a [u8]) + Send),
    ) -> Result<Exit, MachineError> {
        command::run(self, command, access, on_output).await
    }

    async fn read(&self, path: &Path, limit: usize) -> Result<Option<Bytes>, MachineError> {
        let (owned, protected, home) = (path.to_owned(), self.protected.clone(), self.home());
        let reading =
            spawn_blocking(move || files::read(&owned, limit, &protected, home.as_deref()));
        reading.await.map_err(|error| cannot_read(path, error))?
    }

    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError> {
        let bounds = self.bounds(access).map_err(|error| cannot_read(access.cwd, error))?;
        let writes = files::permit(writes, &bounds, access)?;
        let writing = self.shared.writing.clone();
        // On a thread of its own, the batch runs to its end even if this future is dropped.
        let committing = self.shared.tasks.spawn_blocking(move || {
            let _alone = writing.lock();
            transaction::commit(&writes)
        });
        committing.await.map_err(|error| MachineError::Unknown(error.to_string()))?
    }

    fn temp_folder(&self) -> Option<PathBuf> {
        self.temp().ok()
    }

    fn secrets(&self) -> Secrets {
        self.variables.secrets()
    }
}
