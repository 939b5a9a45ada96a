use std::{collections::BTreeMap, fmt, path::PathBuf};

use turn_core::{Secrets, names_a_secret};

/// A server that runs as a child process.
///
/// It inherits only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `USER`, `LANG`, `LC_ALL`, `TERM`,
/// `TMPDIR`, `TZ` and `__CF_USER_TEXT_ENCODING`.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Stdio {
    pub(crate) command: String,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: Option<PathBuf>,
}

impl Stdio {
    /// Runs `command` directly, with no shell.
    pub fn new(command: impl Into<String>) -> Self {
        Self { command: command.into(), args: Vec::new(), env: BTreeMap::new(), cwd: None }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets where it starts. Otherwise it starts where any child of this process would.
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    pub(super) fn secrets(&self) -> Secrets {
        // These say where a secret is or which is meant, and masking them would damage plain text.
        const POINTERS: [&str; 7] = ["_DIR", "_FILE", "_ID", "_NAME", "_PATH", "_URI", "_URL"];
        let is_secret = |name: &str| {
            names_a_secret(name) && !POINTERS.iter().any(|it| name.to_uppercase().ends_with(it))
        };
        self.env.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value).collect()
    }
}

impl fmt::Debug for Stdio {
    // Arguments and variables often hold tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio").field("command", &self.command).finish_non_exhaustive()
    }
}
