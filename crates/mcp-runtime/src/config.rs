use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use turn_core::{Secrets, names_a_secret};

use crate::catalog::Hints;

/// Server definitions by name.
pub type Servers = BTreeMap<String, ServerConfig>;

/// How to reach one server, and how to treat it. Make one from a [`Stdio`] or an `Http`.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct ServerConfig {
    pub(crate) transport: Transport,
    pub(crate) required: bool,
    pub(crate) startup_timeout: Duration,
    /// For how long a server that has never run may keep failing before a binding gives up.
    pub(crate) first_start_patience: Duration,
    pub(crate) tool_timeout: Duration,
    pub(crate) parallel_calls: bool,
    pub(crate) approval: Approvals,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

/// No wait is longer than this, which keeps deadlines from overflowing.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl ServerConfig {
    /// A child process that runs `command` with `args`. See [`Stdio`] for more settings.
    pub fn stdio(command: impl Into<String>, args: impl IntoIterator<Item: Into<String>>) -> Self {
        Stdio::new(command).args(args).into()
    }

    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            transport,
            required: false,
            startup_timeout: Duration::from_secs(30),
            first_start_patience: Duration::from_secs(4),
            tool_timeout: Duration::from_secs(300),
            parallel_calls: false,
            approval: Approvals::default(),
            enabled_tools: None,
            disabled_tools: Vec::new(),
        }
    }

    /// Makes every binding wait for this server, and fail without it. Off by default.
    pub fn required(self, required: bool) -> Self {
        Self { required, ..self }
    }

    /// Sets how long a start, a restart or a listing may take. The default is 30 s; but unless
    /// this is set, a server that has never run and keeps exiting is given up on within 4 s, as it
    /// is most likely misconfigured.
    pub fn startup_timeout(self, timeout: Duration) -> Self {
        let startup_timeout = timeout.min(LONGEST_WAIT);
        Self { startup_timeout, first_start_patience: startup_timeout, ..self }
    }

    /// Sets how long a call may take, not counting the user's time. The default is 300 s.
    pub fn tool_timeout(self, timeout: Duration) -> Self {
        Self { tool_timeout: timeout.min(LONGEST_WAIT), ..self }
    }

    /// Lets all of the server's tools run beside other calls, not only the read-only ones.
    pub fn parallel_calls(self, parallel_calls: bool) -> Self {
        Self { parallel_calls, ..self }
    }

    /// Sets which calls need the user's approval.
    pub fn approval(mut self, mode: ApprovalMode) -> Self {
        self.approval.default = mode;
        self
    }

    /// Gives one tool a mode of its own. It is named as the server names it.
    pub fn tool_approval(mut self, tool: impl Into<String>, mode: ApprovalMode) -> Self {
        self.approval.tools.insert(tool.into(), mode);
        self
    }

    /// Offers only these tools, named as the server names them.
    pub fn enabled_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { enabled_tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Never offers these tools, even if they are enabled.
    pub fn disabled_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { disabled_tools: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether every binding waits for this server.
    pub fn is_required(&self) -> bool {
        self.required
    }

    /// How the server is reached, if that is over HTTP.
    #[cfg(feature = "http")]
    pub fn as_http(&self) -> Option<&crate::Http> {
        match &self.transport {
            Transport::Http(http) => Some(http),
            _ => None,
        }
    }

    /// The tokens that this definition holds, which must stay out of messages. Those of a login
    /// are among them, and are read from its store each time.
    pub fn secrets(&self) -> Secrets {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.secrets(),
            #[cfg(feature = "http")]
            Transport::Http(http) => http.secrets(),
            #[cfg(feature = "testing")]
            Transport::InProcess(_) => Secrets::default(),
        }
    }

    pub(crate) fn offers(&self, tool: &str) -> bool {
        let names_it = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.enabled_tools.as_ref().is_none_or(names_it) && !names_it(&self.disabled_tools)
    }

    /// Each tool that the config names, with the verb for what it does to it.
    pub(crate) fn named_tools(&self) -> impl Iterator<Item = (&String, &str)> {
        let enabled = self.enabled_tools.iter().flatten().map(|name| (name, "enables"));
        let disabled = self.disabled_tools.iter().map(|name| (name, "disables"));
        let own = self.approval.tools.keys().map(|name| (name, "sets the approval mode of"));
        enabled.chain(disabled).chain(own)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Transport {
    Stdio(Stdio),
    #[cfg(feature = "http")]
    Http(crate::Http),
    #[cfg(feature = "testing")]
    InProcess(crate::testing::TestServer),
}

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

    fn secrets(&self) -> Secrets {
        // These say where a secret is or which is meant, and masking them would damage plain text.
        const POINTERS: [&str; 7] = ["_DIR", "_FILE", "_ID", "_NAME", "_PATH", "_URI", "_URL"];
        let is_secret = |name: &str| {
            names_a_secret(name) && !POINTERS.iter().any(|it| name.to_uppercase().ends_with(it))
        };
        self.env.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value).collect()
    }
}

impl From<Stdio> for ServerConfig {
    fn from(stdio: Stdio) -> Self {
        Self::new(Transport::Stdio(stdio))
    }
}

impl fmt::Debug for Stdio {
    // Arguments and variables often hold tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdio").field("command", &self.command).finish_non_exhaustive()
    }
}

/// Which of a server's tools need the user's approval, going by the server's own annotations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ApprovalMode {
    /// Any marked destructive; and the rest, unless marked read-only or both non-destructive and
    /// closed-world.
    #[default]
    Auto,
    /// All.
    Prompt,
    /// All but those marked read-only.
    Writes,
    /// None.
    Approve,
}

/// A server's mode, and those of the tools that have their own.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Approvals {
    default: ApprovalMode,
    pub(crate) tools: BTreeMap<String, ApprovalMode>,
}

impl Approvals {
    pub(crate) fn asks(&self, tool: &str, hints: Hints) -> bool {
        match self.tools.get(tool).unwrap_or(&self.default) {
            ApprovalMode::Prompt => true,
            ApprovalMode::Approve => false,
            ApprovalMode::Writes => !hints.read_only,
            ApprovalMode::Auto => match hints.destructive {
                Some(true) => true,
                Some(false) => !hints.read_only && hints.open_world,
                None => !hints.read_only,
            },
        }
    }
}
