//! The builder that configures and starts a [`Remote`].

use std::{ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration};

use turn_core::Secrets;

use super::Remote;
use crate::credentials::Variables;

/// The settings of a [`Remote`]. Create one with [`Remote::builder`].
///
/// The transport is the local command that opens a shell on the remote. Of this process's
/// environment variables, it receives only those that ssh, docker and kubectl need. To set another
/// variable, start the command with `env NAME=value`.
#[derive(Clone)]
#[must_use]
pub struct RemoteBuilder {
    pub(super) name: String,
    /// The transport's program and arguments.
    pub(super) argv: Vec<String>,
    pub(super) cwd: PathBuf,
    /// Whether the remote is itself a sandbox.
    pub(super) is_sandbox: bool,
    pub(super) is_required: bool,
    pub(super) startup_timeout: Duration,
    /// Selects the environment variables that the transport receives, and holds the secrets to
    /// mask.
    pub(super) variables: Variables,
    pub(super) start_in: Option<PathBuf>,
    pub(super) path: Option<OsString>,
    pub(super) before_start: Arc<dyn Fn() -> Result<(), String> + Send + Sync>,
}

impl RemoteBuilder {
    pub(super) fn new(name: String, argv: Vec<String>, cwd: PathBuf) -> Self {
        Self {
            name,
            argv,
            cwd,
            is_sandbox: false,
            is_required: false,
            startup_timeout: Duration::from_secs(30),
            variables: Variables::default(),
            start_in: None,
            path: None,
            before_start: Arc::new(|| Ok(())),
        }
    }

    /// Declares whether the remote is itself a sandbox. If it is, nothing on it needs approval in
    /// `workspace-write` mode.
    pub fn external_sandbox(self, is_sandbox: bool) -> Self {
        Self { is_sandbox, ..self }
    }

    /// Sets whether a Step must wait for this remote, and fail if it is unavailable.
    pub fn required(self, is_required: bool) -> Self {
        Self { is_required, ..self }
    }

    /// Sets how long the remote shell may take to answer for the first time, and how long a lost
    /// link may take to reconnect. The default is 30 seconds.
    pub fn startup_timeout(self, startup_timeout: Duration) -> Self {
        Self { startup_timeout, ..self }
    }

    /// Sets the local folder that the transport starts in. By default, the transport inherits the
    /// working directory of this process.
    pub fn start_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { start_in: Some(folder.into()), ..self }
    }

    /// Sets the `PATH` that is searched for the transport's program, and that the transport
    /// receives. The transport runs outside the sandbox, so leave out any folder that commands can
    /// write.
    pub fn path(self, path: impl Into<OsString>) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Calls `check` before each start of the transport, which is once for every link. If `check`
    /// returns an error, that link fails with the error's message. `check` runs on a thread where
    /// it may block.
    pub fn before_start(
        self,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { before_start: Arc::new(check), ..self }
    }

    /// Withholds this environment variable from the transport, and treats its current value as a
    /// secret.
    pub fn withholding(mut self, name: impl Into<OsString>) -> Self {
        self.variables.withhold(name.into());
        self
    }

    /// Masks these secrets in tool output, and withholds every environment variable whose value
    /// contains one of them.
    pub fn with_secrets(mut self, secrets: Secrets) -> Self {
        self.variables.add_secrets(&secrets);
        self
    }

    /// Starts connecting in the background, and returns immediately.
    ///
    /// A failure to connect is reported through the remote's readiness. The first retry comes after
    /// 100 ms, and the delay doubles up to 15 seconds.
    pub async fn start(self) -> Remote {
        Remote::start(self)
    }
}

impl fmt::Debug for RemoteBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
