//! What an embedder says of a server.

mod approval;
#[cfg(feature = "http")]
mod http;
mod stdio;
#[cfg(feature = "oauth")]
pub(crate) mod token_store;

use std::{collections::BTreeMap, time::Duration};

use turn_core::Secrets;

pub(crate) use self::approval::{Approvals, Hints};
#[cfg(feature = "http")]
pub use self::http::Http;
#[cfg(feature = "oauth")]
pub use self::token_store::TokenStore;
pub use self::{approval::ApprovalMode, stdio::Stdio};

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
    pub(crate) first_start_retry_window: Duration,
    pub(crate) tool_timeout: Duration,
    pub(crate) parallel_calls: bool,
    pub(crate) approval: Approvals,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

/// No wait is longer than this, which keeps deadlines from overflowing.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl ServerConfig {
    /// A child process that runs `command` with `args`. See [`Stdio`] for more settings.
    pub fn stdio(command: impl Into<String>, args: impl IntoIterator<Item: Into<String>>) -> Self {
        Stdio::new(command).args(args).into()
    }

    fn new(transport: Transport) -> Self {
        Self {
            transport,
            required: false,
            startup_timeout: Duration::from_secs(30),
            first_start_retry_window: Duration::from_secs(4),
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
        let startup_timeout = timeout.min(MAX_TIMEOUT);
        Self { startup_timeout, first_start_retry_window: startup_timeout, ..self }
    }

    /// Sets how long a call may take, not counting the user's time. The default is 300 s.
    pub fn tool_timeout(self, timeout: Duration) -> Self {
        Self { tool_timeout: timeout.min(MAX_TIMEOUT), ..self }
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
    pub fn as_http(&self) -> Option<&Http> {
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

    /// Takes the server's tokens out of a message about it.
    pub(crate) fn redacted(&self, mut text: String) -> String {
        self.secrets().redact(&mut text);
        text
    }

    pub(crate) fn allows_tool(&self, tool: &str) -> bool {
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
    Http(Http),
    #[cfg(feature = "testing")]
    InProcess(crate::testing::TestServer),
}

impl From<Stdio> for ServerConfig {
    fn from(stdio: Stdio) -> Self {
        Self::new(Transport::Stdio(stdio))
    }
}

#[cfg(feature = "http")]
impl From<Http> for ServerConfig {
    fn from(http: Http) -> Self {
        Self::new(Transport::Http(http))
    }
}

#[cfg(feature = "testing")]
impl crate::testing::TestServer {
    /// A definition that reaches it inside this process: required, and needing no approval.
    pub fn config(&self) -> ServerConfig {
        let config = ServerConfig::new(Transport::InProcess(self.clone()));
        config.required(true).approval(ApprovalMode::Approve)
    }
}
