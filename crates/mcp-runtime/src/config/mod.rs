//! The settings with which an embedder defines a server.

mod approval;
#[cfg(feature = "http")]
mod http;
mod stdio;
#[cfg(feature = "oauth")]
pub(crate) mod token_store;

use std::{collections::BTreeMap, time::Duration};

use turn_core::Secrets;
use wildmatch::WildMatchPattern;

pub(crate) use self::approval::{Approvals, Hints};
#[cfg(feature = "http")]
pub use self::http::Http;
#[cfg(feature = "oauth")]
pub use self::token_store::TokenStore;
pub use self::{approval::ApprovalMode, stdio::Stdio};

/// Server definitions, keyed by name.
pub type Servers = BTreeMap<String, ServerConfig>;

/// The definition of one server: how to connect to it and how to use its tools. Create one from a
/// [`Stdio`] or an `Http`.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct ServerConfig {
    pub(crate) transport: Transport,
    pub(crate) required: bool,
    pub(crate) startup_timeout: Duration,
    /// How long a server that has never run may keep failing before a binding stops waiting for it.
    pub(crate) first_start_retry_window: Duration,
    pub(crate) tool_timeout: Duration,
    pub(crate) max_message_bytes: usize,
    pub(crate) parallel_calls: bool,
    pub(crate) approval: Approvals,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

/// The upper bound on every timeout, which keeps deadlines from overflowing.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

impl ServerConfig {
    /// Defines a server that is a child process running `command` with `args`. See [`Stdio`] for
    /// more settings.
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
            max_message_bytes: 256 << 20,
            parallel_calls: false,
            approval: Approvals::default(),
            enabled_tools: None,
            disabled_tools: Vec::new(),
        }
    }

    /// Sets whether every binding waits for this server, and fails without it. The default is
    /// `false`.
    pub fn required(self, required: bool) -> Self {
        Self { required, ..self }
    }

    /// Sets how long a start, a restart or a listing of tools may take. The default is 30 s.
    ///
    /// Unless this is set, a binding waits only 4 s for a server that has never run and keeps
    /// exiting, because such a server is most likely misconfigured.
    pub fn startup_timeout(self, timeout: Duration) -> Self {
        let startup_timeout = timeout.min(MAX_TIMEOUT);
        Self { startup_timeout, first_start_retry_window: startup_timeout, ..self }
    }

    /// Sets how long a call may take, not counting the time that the user takes to answer its
    /// questions. The default is 300 s. Each progress report restarts this timeout, until the call
    /// has taken 10 times as long.
    pub fn tool_timeout(self, timeout: Duration) -> Self {
        Self { tool_timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// Sets the maximum size of one message from the server, from 1 to 1,024 MiB. A request with a
    /// larger response fails.
    ///
    /// The default is 256 MiB. That fits 20 MiB of text even if the result repeats it as structured
    /// content and JSON escapes every byte of both copies.
    pub fn max_message_mib(self, mib: usize) -> Self {
        Self { max_message_bytes: mib.clamp(1, 1024) << 20, ..self }
    }

    /// Sets whether all of the server's tools may run concurrently with other calls. By default,
    /// only read-only tools may.
    pub fn parallel_calls(self, parallel_calls: bool) -> Self {
        Self { parallel_calls, ..self }
    }

    /// Sets which calls need the user's approval.
    pub fn approval(mut self, mode: ApprovalMode) -> Self {
        self.approval.default = mode;
        self
    }

    /// Overrides the approval mode for one tool, which is named as the server spells it.
    pub fn tool_approval(mut self, tool: impl Into<String>, mode: ApprovalMode) -> Self {
        self.approval.tools.insert(tool.into(), mode);
        self
    }

    /// Offers only the tools with these names, as the server spells them. A `*` matches any text.
    pub fn enabled_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { enabled_tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Never offers the tools with these names, even if they are enabled. A `*` matches any text.
    pub fn disabled_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { disabled_tools: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Returns whether every binding waits for this server.
    pub fn is_required(&self) -> bool {
        self.required
    }

    /// Returns the HTTP settings, or `None` if the server uses another transport.
    #[cfg(feature = "http")]
    pub fn as_http(&self) -> Option<&Http> {
        match &self.transport {
            Transport::Http(http) => Some(http),
            _ => None,
        }
    }

    /// Returns the tokens in this definition, which must be kept out of messages. They include the
    /// tokens of a login, which are read from its store on each call.
    pub fn secrets(&self) -> Secrets {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.secrets(),
            #[cfg(feature = "http")]
            Transport::Http(http) => http.secrets(),
            #[cfg(feature = "testing")]
            Transport::InProcess(_) => Secrets::default(),
        }
    }

    /// Masks the server's tokens in `text`.
    pub(crate) fn redacted(&self, mut text: String) -> String {
        self.secrets().redact(&mut text);
        text
    }

    /// Returns whether the lists of enabled and disabled tools let the model use `tool`.
    pub(crate) fn allows_tool(&self, tool: &str) -> bool {
        let lists_tool = |list: &Vec<String>| list.iter().any(|pattern| matches(pattern, tool));
        self.enabled_tools.as_ref().is_none_or(lists_tool) && !lists_tool(&self.disabled_tools)
    }

    /// Returns a warning for each name in this config that matches none of the server's `tools`.
    pub(crate) fn unknown_tool_warnings(&self, tools: &[&str]) -> Vec<String> {
        let is_unknown =
            |pattern: &&String| *pattern != "*" && !tools.iter().any(|tool| matches(pattern, tool));
        let enabled = self.enabled_tools.iter().flatten().filter(is_unknown);
        let disabled = self.disabled_tools.iter().filter(is_unknown);
        let with_mode = self.approval.tools.keys().filter(|name| !tools.contains(&name.as_str()));
        let warning = |name, verb| format!("it has no tool `{name}`, which the config {verb}");
        enabled
            .map(|name| warning(name, "enables"))
            .chain(disabled.map(|name| warning(name, "disables")))
            .chain(with_mode.map(|name| warning(name, "sets the approval mode of")))
            .collect()
    }
}

/// Returns whether `tool` matches `pattern`, in which only `*` has a special meaning.
fn matches(pattern: &str, tool: &str) -> bool {
    if pattern.contains('*') {
        WildMatchPattern::<'*', '\0'>::new(pattern).matches(tool)
    } else {
        pattern == tool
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
    /// Returns a definition that connects to this server within the process. The server is
    /// required, and its tools need no approval.
    pub fn config(&self) -> ServerConfig {
        let config = ServerConfig::new(Transport::InProcess(self.clone()));
        config.required(true).approval(ApprovalMode::Approve)
    }
}
