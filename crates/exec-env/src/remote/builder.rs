use std::{ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration};

use turn_core::Secrets;

use super::Remote;
use crate::credentials::Variables;

/// The settings of a [`Remote`], from [`Remote::builder`].
///
/// Of our variables, its transport gets only those that ssh, docker and kubectl need. To set
/// another, start the command with `env NAME=value`.
#[derive(Clone)]
#[must_use]
pub struct RemoteBuilder {
    pub(super) name: String,
    pub(super) argv: Vec<String>,
    pub(super) cwd: PathBuf,
    pub(super) is_sandbox: bool,
    pub(super) is_required: bool,
    pub(super) startup_timeout: Duration,
    pub(super) variables: Variables,
    pub(super) start_in: Option<PathBuf>,
    pub(super) path: Option<OsString>,
    pub(super) before_start: Arc<dyn Fn() -> Result<(), String> + Send + Sync>,
}

impl RemoteBuilder {
    pub(super) fn new(name: String, argv: Vec<String>, cwd: PathBuf) -> Self {
        let (startup_timeout, variables) = (Duration::from_secs(30), Variables::default());
        Self {
            name,
            argv,
            cwd,
            is_sandbox: false,
            is_required: false,
            startup_timeout,
            variables,
            start_in: None,
            path: None,
            before_start: Arc::new(|| Ok(())),
        }
    }

    /// Says that it is its own sandbox, so that in `workspace-write` nothing there needs approval.
    pub fn external_sandbox(self, is_sandbox: bool) -> Self {
        Self { is_sandbox, ..self }
    }

    /// Says whether a Step must wait for it, and fail without it.
    pub fn required(self, is_required: bool) -> Self {
        Self { is_required, ..self }
    }

    /// Sets how long its shell may take to answer for the first time, and a lost link to come back.
    /// The default is 30 seconds.
    pub fn startup_timeout(self, startup_timeout: Duration) -> Self {
        Self { startup_timeout, ..self }
    }

    /// Sets the local folder that the transport starts in. Otherwise it starts where any child of
    /// this process would.
    pub fn start_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { start_in: Some(folder.into()), ..self }
    }

    /// Sets the `PATH` that the transport is looked for on, and gets. The transport runs outside
    /// the sandbox, so leave out the folders that commands can write.
    pub fn path(self, path: impl Into<OsString>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Asks `check` before each start of the transport, of which there is one for every link. An
    /// error fails that link, with its words. It runs on a thread where it may block.
    pub fn before_start(
        self,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { before_start: Arc::new(check), ..self }
    }

    /// Keeps this variable from the transport, and treats its present value as a secret.
    pub fn withholding(mut self, name: impl Into<OsString>) -> Self {
        self.variables.withhold(name.into());
        self
    }

    /// Masks these in what tools give, and withholds each variable whose value holds one.
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        self.variables.add_secrets(&secrets);
        self
    }

    /// Starts to connect in the background, and returns at once. Any trouble shows in the
    /// readiness, and is retried after 100 ms, doubling up to 15 seconds.
    pub async fn start(self) -> Remote {
        Remote::start(self)
    }
}

impl fmt::Debug for RemoteBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
