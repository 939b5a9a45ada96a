use std::error::Error;

/// A required server could not be started, or restarted, in time.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the required MCP server `{server}` is not available: {reason}")]
#[non_exhaustive]
pub struct Unavailable {
    /// The server's name.
    pub server: String,
    /// What went wrong, with a child's exit status and the tail of its stderr.
    pub reason: String,
}

/// Why one attempt to connect failed.
#[derive(Debug, Clone)]
pub(crate) struct StartError {
    pub(crate) kind: StartErrorKind,
    pub(crate) reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartErrorKind {
    /// Another attempt may well work.
    Transient,
    /// The probe was not answered in time, and the handshake that followed it failed.
    ProbeTimedOut,
    /// The server has read the probe, and answers nothing.
    Unresponsive,
    /// Someone has to fix something first, such as the command's name.
    Permanent,
    /// The server wants a token that we do not have.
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

/// Why a request failed, in words that are free of the library's type names.
pub(crate) struct RequestError {
    pub(crate) kind: StartErrorKind,
    pub(crate) outcome: RequestOutcome,
    /// Whether the connection is of no more use.
    pub(crate) is_fatal: bool,
    pub(crate) reason: String,
}

/// What became of a request that failed.
#[derive(Clone, Copy)]
pub(crate) enum RequestOutcome {
    /// It was turned away before it reached a tool.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    NotRun,
    /// The server answered it with an error.
    ErrorResponse,
    /// It may have run.
    Unknown,
}

impl From<RequestError> for StartError {
    fn from(RequestError { kind, reason, .. }: RequestError) -> Self {
        Self { kind, reason }
    }
}

/// The innermost error. The outer ones add little, and may show a URL that holds a token.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    truncate_message(&causes.last().unwrap_or(error).to_string())
}

/// Bounds a server's words before they go into a message.
pub(crate) fn truncate_message(text: &str) -> String {
    const LIMIT: usize = 2048;
    if text.len() <= LIMIT {
        return text.to_owned();
    }
    // Half a word may be half a token, which redaction would miss.
    let in_token = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    format!("{}…", text[..text.floor_char_boundary(LIMIT)].trim_end_matches(in_token))
}
