//! An environment on another machine, reached through any command that opens a POSIX shell on its
//! stdin.

mod builder;
mod command;
mod control;
mod files;
mod frames;
mod inspect;
mod link;
mod script;
mod workers;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio_util::sync::DropGuard;
use turn_core::{
    Access, Environment, EnvironmentError, FileRead, FileWrite, Finding, Machine, MachineError,
    Probe, Process, ProcessListener, Readiness, SandboxMode, Secrets, ShellCommand, Turn,
    async_trait,
};

pub use self::builder::RemoteBuilder;
use self::{control::Control, link::Dialer, workers::Workers};
use crate::credentials;

/// An environment that is reached through `ssh`, `docker exec -i`, `kubectl exec -i` or a similar
/// command. Nothing is installed on the remote machine.
///
/// Each connection to the remote is called a link. One link answers
/// [`inspect`](Environment::inspect) and determines the readiness. Tools use other links, so that a
/// Step never waits behind a command. A lost link is reconnected, but nothing that was sent over it
/// is ever sent twice.
///
/// While a lost link is being reconnected, the readiness is [`Starting`](Readiness::Starting), for
/// at most the startup timeout. If the remote has failed, [`started`](Environment::started)
/// reconnects immediately, and waits for that attempt.
///
/// Clones share the links. Dropping the last clone closes the links without waiting for them. To
/// wait, call [`shutdown`](Self::shutdown).
#[derive(Debug, Clone)]
pub struct Remote {
    dialer: Arc<Dialer>,
    control: Control,
    workers: Arc<Workers>,
    _close_on_drop: Arc<DropGuard>,
}

impl Remote {
    /// Returns a builder for a remote. `argv` is the command that opens a shell there, and `cwd` is
    /// the absolute path of the remote working directory.
    pub fn builder(
        name: impl Into<String>,
        argv: impl IntoIterator<Item = impl Into<String>>,
        cwd: impl Into<PathBuf>,
    ) -> RemoteBuilder {
        RemoteBuilder::new(name.into(), argv.into_iter().map(Into::into).collect(), cwd.into())
    }

    fn start(settings: RemoteBuilder) -> Self {
        let dialer = Arc::new(Dialer::new(settings));
        let workers = Arc::new(Workers::new(dialer.clone()));
        let control = Control::start(dialer.clone(), workers.clone());
        let _close_on_drop = Arc::new(dialer.closing.clone().drop_guard());
        Self { dialer, control, workers, _close_on_drop }
    }

    /// Waits until `wanted` accepts the readiness or the remote shuts down, and returns the
    /// readiness. A state that lasts only a moment may be missed.
    pub async fn until(&self, wanted: impl FnMut(&Readiness) -> bool) -> Readiness {
        self.control.until(wanted).await
    }

    /// Closes every link, which ends the running commands, and waits for the transports to exit. A
    /// transport that takes more than two seconds is killed.
    pub async fn shutdown(&self) {
        self.dialer.closing.cancel();
        self.dialer.tasks.close();
        self.dialer.tasks.wait().await;
    }
}

#[async_trait]
impl Environment for Remote {
    fn name(&self) -> &str {
        &self.dialer.settings.name
    }

    fn cwd(&self) -> &Path {
        &self.dialer.settings.cwd
    }

    fn home(&self) -> Option<PathBuf> {
        self.control.home()
    }

    fn is_required(&self) -> bool {
        self.dialer.settings.is_required
    }

    fn readiness(&self) -> Readiness {
        self.control.readiness()
    }

    async fn started(&self) {
        self.control.retry().await;
        self.until(|readiness| *readiness != Readiness::Starting).await;
    }

    fn notes(&self, turn: &Turn) -> Vec<String> {
        let note = match turn.permissions().sandbox {
            SandboxMode::DangerFullAccess => return Vec::new(),
            SandboxMode::WorkspaceWrite if self.dialer.settings.is_sandbox => {
                "This machine is its own sandbox. The limits on writes and the network do not apply."
            }
            _ => "This machine has no sandbox, so each command needs approval.",
        };
        vec![note.to_owned()]
    }

    fn machine(&self) -> Option<&dyn Machine> {
        Some(self)
    }

    async fn inspect(&self, probes: &[Probe]) -> Result<Vec<Finding>, EnvironmentError> {
        let records = self.control.exchange(inspect::build_script(probes)).await;
        records
            .and_then(|records| inspect::parse_findings(probes, records))
            .map_err(EnvironmentError)
    }
}

#[async_trait]
impl Machine for Remote {
    async fn start(
        &self,
        command: ShellCommand<'_>,
        access: Access<'_>,
        listener: ProcessListener,
    ) -> Result<Box<dyn Process>, MachineError> {
        let (mode, name) = (access.permissions.sandbox, self.name());
        // A remote that is itself a sandbox protects everything outside it, but it does not enforce
        // read-only mode.
        let is_mode_enforced = mode == SandboxMode::DangerFullAccess
            || mode == SandboxMode::WorkspaceWrite && self.dialer.settings.is_sandbox;
        if !is_mode_enforced {
            let mode = mode.as_str();
            access
                .require(format!("This command runs in {name}, where {mode} is not enforced."))?;
        }
        let mut controls = command::start(self, command, access.cwd, listener).await?;
        controls.is_privileged = !is_mode_enforced;
        Ok(Box::new(controls))
    }

    async fn read(
        &self,
        path: &Path,
        limit: usize,
        access: Access<'_>,
    ) -> Result<Option<FileRead>, MachineError> {
        // On a remote that is itself a sandbox, commands run without approval and can read
        // anything, so there is no point in protecting the credentials in its home folder.
        let home = self.home().filter(|_| !self.dialer.settings.is_sandbox);
        let stores = home.as_deref().map(credentials::in_home).unwrap_or_default();
        let found = files::read(&self.workers, path, limit).await?;
        found.map(|file| credentials::screen(file, &[path.to_owned()], &stores, access)).transpose()
    }

    async fn list(&self, folder: &Path, limit: usize, _: Access<'_>) -> Vec<OsString> {
        files::list(&self.workers, folder, limit).await.unwrap_or_default()
    }

    async fn write(&self, writes: &[FileWrite], access: Access<'_>) -> Result<(), MachineError> {
        let is_sandbox = self.dialer.settings.is_sandbox;
        let script = files::prepare_writes(&self.workers, writes, access, is_sandbox).await?;
        let workers = self.workers.clone();
        let writes = writes.to_vec();
        // The commit runs in its own task, because dropping this future must not close the link in
        // the middle of the batch.
        let committing = async move { files::commit(&workers, &script, &writes).await };
        let committed = self.dialer.tasks.spawn(committing).await;
        committed.map_err(|error| MachineError::Unknown(error.to_string()))?
    }

    fn writable_roots(&self, _: Access<'_>) -> Vec<PathBuf> {
        Vec::new()
    }

    fn system(&self) -> Option<String> {
        self.control.system()
    }

    fn temp_folder(&self) -> Option<PathBuf> {
        self.control.temp()
    }

    fn secrets(&self) -> Secrets {
        self.dialer.settings.variables.secrets()
    }
}
