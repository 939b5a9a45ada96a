//! The errors of starting a server and of sending it a request.

use std::error::Error;

/// A required server could not be started, or restarted, in time.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the required MCP server `{server}` is not available: {reason}")]
#[non_exhaustive]
pub struct Unavailable {
    /// The server's name.
    pub server: String,
    /// The cause. For a child process, it includes the exit status and the end of stderr.
    pub reason: String,
}

/// The reason that one attempt to connect failed.
#[derive(Debug, Clone)]
pub(crate) struct StartError {
    pub(crate) kind: StartErrorKind,
    pub(crate) reason: String,
}

/// The kind of a [`StartError`], which decides what the next attempt does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartErrorKind {
    /// Another attempt may succeed.
    Transient,
    /// The version probe timed out, and the `initialize` request that followed it failed.
    ProbeTimedOut,
    /// The server has read the version probe, and has not responded to anything since.
    Unresponsive,
    /// A retry cannot succeed until someone fixes something, such as the command's name.
    Permanent,
    /// The server requires a token that the client does not have.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    NeedsLogin,
}

impl StartError {
    pub(crate) fn transient(reason: impl Into<String>) -> Self {
        Self { kind: StartErrorKind::Transient, reason: reason.into() }
    }

    pub(crate) fn permanent(reason: impl Into<String>) -> Self {
        Self { kind: StartErrorKind::Permanent, reason: reason.into() }
    }
}

/// The reason that a request failed, and what that means for the request and its connection.
pub(crate) struct RequestError {
    pub(crate) kind: StartErrorKind,
    pub(crate) outcome: RequestOutcome,
    /// Whether the connection can no longer be used.
    pub(crate) is_fatal: bool,
    pub(crate) reason: String,
}

/// What is known about a failed request's effect on the server.
#[derive(Clone, Copy)]
pub(crate) enum RequestOutcome {
    /// The request was rejected before it reached a tool.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    NotRun,
    /// The server responded with a JSON-RPC error.
    ErrorResponse,
    /// The request may have run.
    Unknown,
}

impl From<RequestError> for StartError {
    fn from(RequestError { kind, reason, .. }: RequestError) -> Self {
        Self { kind, reason }
    }
}

/// Returns the message of the innermost cause. The outer errors add little, and may show a URL that
/// contains a token.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    truncate_message(&causes.last().unwrap_or(error).to_string())
}

/// Truncates text from a server, so that it can be quoted in a message.
pub(crate) fn truncate_message(text: &str) -> String {
    const LIMIT: usize = 2048;
    if text.len() <= LIMIT {
        return text.to_owned();
    }
    // A partial word is removed, because redaction would not recognize half of a token.
    let in_token = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    format!("{}…", text[..text.floor_char_boundary(LIMIT)].trim_end_matches(in_token))
}
