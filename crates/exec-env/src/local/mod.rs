//! This machine, as an environment.

mod command;
mod files;
mod request;
mod start;
mod supervise;
mod tasks;
mod undo;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::timeout};
use turn_core::{
    Access, Checkpoint, Environment, EnvironmentError, Exit, FileChanges, FileRead, FileWrite,
    Finding, Machine, MachineError, Permissions, Probe, Process, ProcessListener, Secrets,
    ShellCommand, Turn, async_trait,
};

use self::{request::OwnedAccess, tasks::Tasks, undo::CallCheckpoint};
use crate::{
    checkpoints,
    failure::cannot_read,
    files::{transaction, unfinished::Unfinished},
    local_folder::LocalFolder,
    process::blocking,
    sandbox::{NoSandbox, Sandbox},
    workspace::Writes,
};

/// How long [`Local::shutdown`] waits for each of its stages.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

const PRIVATE_TMP: &str =
    "What you write to /tmp stays in the sandbox, where the user does not see it.";

/// A folder on this machine, as the environment `local`, whose commands run in a sandbox.
///
/// Clones share the temporary files and the background jobs. Dropping the last one ends those jobs
/// without waiting; [`shutdown`](Self::shutdown) waits.
#[derive(Debug, Clone)]
pub struct Local {
    folder: LocalFolder,
    sandbox: Sandbox,
    tasks: Arc<Tasks>,
    /// Keeps two sessions from checking one file and then both replacing it.
    write_lock: Arc<Mutex<()>>,
    first_recovery: Arc<OnceCell<()>>,
}

impl Local {
    /// Lets tools act on `folder`. This starts nothing and touches no file.
    pub fn new(folder: LocalFolder) -> Self {
        Self {
            sandbox: Sandbox::new(folder.workspace().clone()),
            folder,
            tasks: Arc::default(),
            write_lock: Arc::default(),
            first_recovery: Arc::default(),
        }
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
        self.sandbox.protected.push(path.clone());
        self.with_folder(|folder| folder.hiding(path))
    }

    /// Sets the folder for notes of edits and commands under way, which no tool can reach. If this
    /// process is killed, the next `Local` that uses the folder undoes a half-made edit first.
    ///
    /// The default lies in the system's temp folder, which may not outlast a restart.
    #[must_use]
    pub fn noting_unfinished_work_in(mut self, folder: impl AsRef<Path>) -> Self {
        self.sandbox.unfinished = Unfinished(self.cwd().join(folder));
        self
    }

    /// Keeps what sandboxed commands write to the caches of package managers in `folder`, for later
    /// sessions. Give each project its own folder. Without this, those writes last until shutdown.
    ///
    /// Either way, commands can read the user's own caches, and never change them.
    #[must_use]
    pub fn keeping_caches_in(mut self, folder: impl AsRef<Path>) -> Self {
        self.sandbox.caches = Some(self.cwd().join(&folder));
        self.protecting(folder)
    }

    /// Lets `edit` change each command's variables, after the secrets have been taken out.
    #[must_use]
    pub fn editing_variables(
        mut self,
        edit: impl Fn(&mut BTreeMap<OsString, OsString>) + Send + Sync + 'static,
    ) -> Self {
        self.sandbox.variables.set_edit(Arc::new(edit));
        self
    }

    /// Keeps this variable from every command, and treats its present value as a secret.
    ///
    /// Variables that are named like keys, tokens or passwords, or set one, are always withheld.
    #[must_use]
    pub fn withholding(mut self, name: impl Into<OsString>) -> Self {
        self.sandbox.variables.withhold(name.into());
        self
    }

    /// Masks these in what tools give, and withholds each variable whose value holds one.
    #[must_use]
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        self.sandbox.variables.add_secrets(&secrets);
        self
    }

    /// Calls `listener` with what the user should know: that hooks were disarmed, or that a killed
    /// process's edit was undone. It holds for all clones.
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        *self.sandbox.guard.listener.lock() = Some(Arc::new(listener));
        self
    }

    /// Says whether commands can be confined here. The first call blocks for a few milliseconds
    /// to try it. Nothing else depends on this being called.
    ///
    /// # Errors
    ///
    /// Returns [`NoSandbox`] with the reason if this is not Linux, if the `sandbox` feature is off,
    /// or if a trial command cannot be started in the sandbox.
    pub fn enforcement(&self) -> Result<(), NoSandbox> {
        self.sandbox.enforcement()
    }

    /// A number that grows with each command and edit, or `None` while one of them or a background
    /// job is under way. While it stays the same, no tool has written anything here.
    pub fn activity(&self) -> Option<u64> {
        self.tasks.activity()
    }

    /// Returns the files under `folder` that anyone has created or written since an earlier call gave
    /// `mark`. This includes ignored files, so it can replace a walk of the folder. Start with 0.
    ///
    /// The first call for a folder outside the workspace blocks while it sets the watches.
    pub fn writes_since(&self, folder: &Path, mark: u64) -> Writes {
        self.folder.workspace().writes_since(folder, mark)
    }

    /// Runs `program` to its end in the sandbox that these permissions give a command, on the
    /// streams that it was given. It gets a command's variables, and those of its own that are no
    /// secrets. Where there is no sandbox, it is not run. Dropping the future kills it.
    ///
    /// A repository that it makes is disarmed by the next [`recover`](Self::recover).
    ///
    /// # Errors
    ///
    /// Returns [`MachineError::Failed`] if the program was not run, because there is no sandbox,
    /// the sandbox or its temp folder cannot be set up, or the program cannot be started. Returns
    /// [`MachineError::Unknown`] if [`shutdown`](Self::shutdown) kills the program, or its exit
    /// status cannot be read. A nonzero exit status is not an error.
    pub async fn confine(
        &self,
        program: Command,
        permissions: &Permissions,
    ) -> Result<Exit, MachineError> {
        command::confine(self, program, Access::new(self.cwd(), permissions)).await
    }

    /// Undoes the half-made edits of killed processes, and disarms the repositories that their
    /// commands made. The first capture and each command and edit do this by themselves.
    pub async fn recover(&self) {
        if !self.sandbox.unfinished.is_empty() {
            let sandbox = self.sandbox.clone();
            let _ = blocking(move || sandbox.recover()).await;
        }
    }

    /// Kills everything that commands started, and removes the temporary files. It waits up to five
    /// seconds for each. No clone runs a command afterwards.
    pub async fn shutdown(&self) {
        self.tasks.closing.cancel();
        self.tasks.tracker.close();
        let _ = timeout(SHUTDOWN_TIMEOUT, self.tasks.tracker.wait()).await;
        let namespaces = self.sandbox.namespaces.clone();
        let _ = timeout(SHUTDOWN_TIMEOUT, blocking(move || namespaces.end())).await;
        if let Some(scratch) = self.sandbox.take_scratch() {
            let _ = timeout(SHUTDOWN_TIMEOUT, scratch.remove()).await;
        }
    }

    fn with_folder(mut self, change: impl FnOnce(LocalFolder) -> LocalFolder) -> Self {
        self.folder = change(self.folder);
        self.sandbox.workspace = self.folder.workspace().clone();
        self
    }

    /// This must come before the first look at the files, which would see a half-made edit.
    async fn recover_once(&self) {
        self.first_recovery.get_or_init(|| self.recover()).await;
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
        self.recover_once().await;
        self.folder.changes(since).await
    }

    async fn changes_after(&self, time: SystemTime) -> Option<FileChanges> {
        self.recover_once().await;
        self.folder.changes_after(time).await
    }

    async fn checkpoint(&self, turn: &Turn) -> Option<Box<dyn Checkpoint>> {
        self.recover_once().await;
        Some(Box::new(CallCheckpoint::take(self, turn).await?))
    }

    fn notes(&self, turn: &Turn) -> Vec<String> {
        let has_private_tmp =
            self.sandbox.has_private_tmp(Access::new(self.cwd(), turn.permissions()));
        let mut notes = Vec::from_iter(has_private_tmp.then(|| PRIVATE_TMP.to_owned()));
        if let Some(store) = &self.folder.workspace().settings().store {
            notes.extend(checkpoints::notices(store, &turn.key().session));
        }
        notes
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        self.recover_once().await;
        self.folder.inspect(probes).await
    }
}

#[async_trait]
impl Machine for Local {
    async fn start(
        &self,
        command: ShellCommand<'_>,
        access: Access<'_>,
        listener: ProcessListener,
    ) -> Result<Box<dyn Process>, MachineError> {
        Ok(Box::new(command::start(self, command, access, listener).await?))
    }

    async fn read(
        &self,
        path: &Path,
        limit: usize,
        access: Access<'_>,
    ) -> Result<Option<FileRead>, MachineError> {
        self.recover_once().await;
        self.folder.workspace().refresh_secrets().await;
        let sandbox = self.sandbox.clone();
        let owned_path = path.to_owned();
        let access = OwnedAccess::new(access);
        let reading = blocking(move || files::read(&sandbox, &owned_path, limit, access.get()));
        reading.await.map_err(|error| cannot_read(path, error))?
    }

    async fn list(&self, folder: &Path, limit: usize, access: Access<'_>) -> Vec<OsString> {
        let sandbox = self.sandbox.clone();
        let folder = folder.to_owned();
        let access = OwnedAccess::new(access);
        let listing = blocking(move || files::list(&sandbox, &folder, limit, access.get()));
        listing.await.ok().and_then(Result::ok).unwrap_or_default()
    }

    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError> {
        let sandbox = self.sandbox.clone();
        let write_lock = self.write_lock.clone();
        let writes = writes.to_vec();
        let access = OwnedAccess::new(access);
        let work = self.tasks.begin();
        let _stop_on_drop = work.stop.clone().drop_guard();
        // On a thread of its own, the batch runs to its end even if this future is dropped.
        let writing = self.tasks.tracker.spawn_blocking(move || {
            let _work = work;
            let writes = files::permit(&sandbox, &writes, access.get())?;
            let _lock = write_lock.lock();
            transaction::commit(&writes, &sandbox.unfinished)
        });
        writing.await.map_err(|error| MachineError::Unknown(error.to_string()))?
    }

    fn writable_roots(&self, access: Access<'_>) -> Vec<PathBuf> {
        self.sandbox.rough_bounds(access).map(|bounds| bounds.further_roots()).unwrap_or_default()
    }

    fn system(&self) -> Option<String> {
        let shell = start::shell_path().rsplit('/').next()?;
        Some(format!("{} {}, {shell}", env::consts::OS, env::consts::ARCH))
    }

    fn temp_folder(&self) -> Option<PathBuf> {
        self.sandbox.temp().ok()
    }

    fn secrets(&self) -> Secrets {
        self.sandbox.variables.secrets().and(&self.folder.workspace().secrets())
    }
}
