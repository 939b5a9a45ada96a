use std::{error::Error, io};

use rmcp::{ErrorData, ServiceError, transport::DynamicTransportError};

use crate::runtime::Slot;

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
    Passing,
    /// The probe was not answered in time, and the handshake that followed it failed.
    Rushed,
    /// Someone has to mend something first, such as the command's name.
    Lasting,
    /// The server wants a token that we do not have.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    NeedsLogin,
}

impl StartError {
    pub(crate) fn passing(reason: impl Into<String>) -> Self {
        Self { kind: StartErrorKind::Passing, reason: reason.into() }
    }

    pub(crate) fn lasting(reason: impl Into<String>) -> Self {
        Self { kind: StartErrorKind::Lasting, reason: reason.into() }
    }
}

/// Why a request failed, in words that are free of the library's type names.
pub(crate) struct Fault {
    pub(crate) kind: StartErrorKind,
    pub(crate) fate: Fate,
    /// Whether the connection is of no more use.
    pub(crate) is_fatal: bool,
    pub(crate) reason: String,
}

/// What became of a request that failed.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    /// It was turned away before it reached a tool.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    NotRun,
    /// The server answered it with an error.
    Answered,
    /// It may have run.
    Unknown,
}

impl Fault {
    pub(crate) fn of(slot: &Slot, error: &ServiceError) -> Self {
        let (fate, is_fatal, reason) = match error {
            ServiceError::TransportSend(error) => return Self::of_transport(slot, error),
            ServiceError::TransportClosed => (Fate::Unknown, true, "the connection closed".into()),
            #[cfg(feature = "http")]
            ServiceError::McpError(error)
                if slot.config().as_http().is_some()
                    && let Some(fate) = crate::http::fault::lost_session(error) =>
            {
                (fate, true, describe(error))
            }
            ServiceError::McpError(error) => (Fate::Answered, false, describe(error)),
            ServiceError::ResponseTooLarge { max_line_length } => {
                let limit = max_line_length >> 20;
                (Fate::Unknown, false, format!("its answer is past the limit of {limit} MiB"))
            }
            other => (Fate::Unknown, false, root_cause(other)),
        };
        Self { kind: StartErrorKind::Passing, fate, is_fatal, reason }
    }

    #[cfg_attr(not(feature = "http"), expect(unused_variables))]
    pub(crate) fn of_transport(slot: &Slot, error: &DynamicTransportError) -> Self {
        #[cfg(feature = "http")]
        if let (Some(error), Some(http)) = (error.error.downcast_ref(), slot.config().as_http()) {
            return crate::http::fault::of(error, http);
        }
        let reason = match error.error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::BrokenPipe) => "it closed the connection".to_owned(),
            _ => root_cause(error.error.as_ref()),
        };
        Self { kind: StartErrorKind::Passing, fate: Fate::Unknown, is_fatal: true, reason }
    }
}

impl From<Fault> for StartError {
    fn from(Fault { kind, reason, .. }: Fault) -> Self {
        Self { kind, reason }
    }
}

fn describe(error: &ErrorData) -> String {
    format!("{} (error {})", clip(&error.message), error.code.0)
}

/// The innermost error. The outer ones add little, and may show a URL that holds a token.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    clip(&causes.last().unwrap_or(error).to_string())
}

/// Bounds a server's words before they go into a message.
pub(crate) fn clip(text: &str) -> String {
    const LIMIT: usize = 2048;
    if text.len() <= LIMIT {
        return text.to_owned();
    }
    // Half a word may be half a token, which redaction would miss.
    let in_token = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    format!("{}…", text[..text.floor_char_boundary(LIMIT)].trim_end_matches(in_token))
}
