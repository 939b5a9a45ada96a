//! This machine, as an environment.

mod background;
mod command;
mod files;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::spawn_blocking, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use turn_core::{
    Access, Environment, EnvironmentError, Exit, FileChanges, FileRead, FileWrite, Finding,
    Machine, MachineError, Permissions, Probe, Secrets, ShellCommand, async_trait,
};

use crate::{
    LocalFolder, credentials,
    credentials::Variables,
    failure::{cannot_read, cannot_write},
    files::{transaction, unfinished::Unfinished},
    process::Scratch,
    sandbox::{
        bounds::Bounds,
        covers,
        guard::{self as git, Guard},
        job,
    },
};

const PATIENCE: Duration = Duration::from_secs(5);

/// A folder on this machine, as the environment `local`, whose commands run in a sandbox.
///
/// Clones share the temp folder and the background jobs. Dropping the last one ends those jobs
/// without waiting; [`shutdown`](Self::shutdown) waits.
#[derive(Debug, Clone)]
pub struct Local {
    folder: LocalFolder,
    protected: Vec<PathBuf>,
    pub(crate) caches: Option<PathBuf>,
    variables: Variables,
    pub(crate) unfinished: Unfinished,
    pub(crate) shared: Arc<Shared>,
}

#[derive(Debug, Default)]
pub(crate) struct Shared {
    temp: Mutex<Option<Scratch>>,
    enforcement: OnceLock<Result<(), NoSandbox>>,
    /// Keeps two sessions from checking one file and then both replacing it.
    writing: Arc<Mutex<()>>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) namespaces: Arc<job::Namespaces>,
    recovered: OnceCell<()>,
    activity: AtomicU64,
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// Why commands cannot be confined here. Each then needs the user's approval.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSandbox(pub(crate) String);

impl Local {
    /// Lets tools act on `folder`. This starts nothing and touches no file.
    pub fn new(folder: LocalFolder) -> Self {
        let (protected, caches, variables, unfinished, shared) = Default::default();
        Self { folder, protected, caches, variables, unfinished, shared }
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

    /// Sets the folder for notes of edits and commands under way, which no tool can reach. If this
    /// process is killed, the next `Local` that uses the folder undoes a half-made edit first.
    ///
    /// The default lies in the system's temp folder, which may not outlast a restart.
    #[must_use]
    pub fn noting_unfinished_work_in(self, folder: impl AsRef<Path>) -> Self {
        Self { unfinished: Unfinished(self.folder.cwd().join(folder)), ..self }
    }

    /// Gives npm, pip, uv, go and cargo caches that sandboxed commands can write, and keeps them in
    /// `folder`. Give each project its own. The user's caches are never written, and without this
    /// they are all there is.
    #[must_use]
    pub fn keeping_caches_in(self, folder: impl AsRef<Path>) -> Self {
        let caches = Some(self.folder.cwd().join(&folder));
        Self { caches, ..self.protecting(folder) }
    }

    /// Lets `edit` change each command's variables, after the secrets have been taken out.
    #[must_use]
    pub fn editing_variables(
        mut self,
        edit: impl Fn(&mut BTreeMap<OsString, OsString>) + Send + Sync + 'static,
    ) -> Self {
        self.variables.edit = Some(Arc::new(edit));
        self
    }

    /// Keeps this variable from every command, and treats its present value as a secret.
    ///
    /// Variables that are named like keys, tokens or passwords, or set one, are always withheld.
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

    /// Calls `listener` with what the user should know: that hooks were disarmed, or that a killed
    /// process's edit was undone. It holds for all clones.
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        *self.shared.guard.listener.lock() = Some(Arc::new(listener));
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
        self.shared.enforcement.get_or_init(job::probe).clone()
    }

    /// A number that grows with each command and edit, or `None` while one of them or a background
    /// job is under way. While it stays the same, no tool has written anything here.
    pub fn activity(&self) -> Option<u64> {
        self.shared.tasks.is_empty().then(|| self.shared.activity.load(SeqCst))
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
        if !self.unfinished.is_empty() {
            let (guard, unfinished) = (self.shared.guard.clone(), self.unfinished.clone());
            let _ = blocking(move || guard.recover(&unfinished)).await;
        }
    }

    /// Kills all that commands started, and removes the temp folder. It waits up to five seconds
    /// for each. No clone runs a command afterwards.
    pub async fn shutdown(&self) {
        self.shared.closing.cancel();
        self.shared.tasks.close();
        let _ = timeout(PATIENCE, self.shared.tasks.wait()).await;
        let namespaces = self.shared.namespaces.clone();
        let _ = timeout(PATIENCE, blocking(move || namespaces.end())).await;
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

    /// Credentials are hidden even where no home was given to read skills from.
    pub(crate) fn users_home(&self) -> Option<PathBuf> {
        self.folder.home().or_else(std::env::home_dir)
    }

    fn protected(&self) -> Vec<PathBuf> {
        self.protected.iter().chain([&self.unfinished.0]).cloned().collect()
    }

    fn bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        let temp = self.shared.temp.lock().as_ref().map(|temp| temp.path().to_owned());
        Bounds::new(access, self.users_home().as_deref(), temp, &self.protected())
    }

    /// The bounds with only those repositories sealed that take no search to find.
    pub(crate) fn rough_bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        let mut bounds = self.bounds(access)?;
        for repository in git::around(bounds.lasting_roots().iter().map(PathBuf::as_path)) {
            bounds.guard(&repository, self.users_home().as_deref());
        }
        Ok(bounds)
    }

    /// The bounds with the user's repositories sealed.
    pub(crate) async fn guarded_bounds(&self, access: Access<'_>) -> io::Result<Bounds> {
        // A repository that a killed command left must not pass for the user's.
        self.recover().await;
        let (mut bounds, guard) = (self.bounds(access)?, self.shared.guard.clone());
        let home = self.users_home();
        blocking(move || guard.seal(&mut bounds, home.as_ref()).map(|()| bounds)).await?
    }

    async fn recover_once(&self) {
        self.shared.recovered.get_or_init(|| self.recover()).await;
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    Ok(spawn_blocking(work).await?)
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
        self.recover_once().await;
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

    async fn read(
        &self,
        path: &Path,
        limit: usize,
        access: Access<'_>,
    ) -> Result<Option<FileRead>, MachineError> {
        self.recover_once().await;
        let (owned, protected) = (path.to_owned(), self.protected());
        let (skills, home) = (self.home(), self.users_home());
        let cwd = access.cwd.to_owned();
        let reading = blocking(move || {
            let found = files::read(&owned, limit, &protected, skills.as_deref())?;
            Ok(found.map(|(file, links)| (file, links, covers::stores(home, &cwd))))
        });
        let found = reading.await.map_err(|error| cannot_read(path, error))??;
        found
            .map(|(file, links, stores)| credentials::screen(file, &links, &stores, access))
            .transpose()
    }

    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError> {
        let bounds = self.guarded_bounds(access).await;
        let bounds = bounds.map_err(|error| cannot_write(access.cwd, error))?;
        let (writes, unfinished) =
            (files::permit(writes, bounds, access)?, self.unfinished.clone());
        let writing = self.shared.writing.clone();
        // On a thread of its own, the batch runs to its end even if this future is dropped.
        let committing = self.shared.tasks.spawn_blocking(move || {
            let _alone = writing.lock();
            transaction::commit(&writes, &unfinished)
        });
        self.shared.activity.fetch_add(1, SeqCst);
        committing.await.map_err(|error| MachineError::Unknown(error.to_string()))?
    }

    fn writable_roots(&self, access: Access<'_>) -> Vec<PathBuf> {
        self.rough_bounds(access).map(|it| it.further_roots()).unwrap_or_default()
    }

    fn temp_folder(&self) -> Option<PathBuf> {
        self.temp().ok()
    }

    fn secrets(&self) -> Secrets {
        self.variables.secrets()
    }
}
