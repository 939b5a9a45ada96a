//! Classifies an HTTP error by what it means for a request and for its connection.

use rmcp::ErrorData;

use crate::{
    config::Http,
    error::{RequestError, RequestOutcome, StartErrorKind, root_cause, truncate_message},
    http_client::HttpError,
};

/// A rotating token could not be fetched, so nothing was sent.
#[derive(Debug, thiserror::Error)]
#[error("its token could not be fetched: {0}")]
pub(super) struct NoToken(pub(super) String);

pub(crate) fn classify(error: &HttpError, http: &Http) -> RequestError {
    use StartErrorKind::{NeedsLogin, Permanent, Transient};

    let (kind, outcome, reason) = match error {
        HttpError::Io(error) if error.get_ref().is_some_and(|it| it.is::<NoToken>()) => {
            (Transient, RequestOutcome::NotRun, truncate_message(&error.to_string()))
        }
        HttpError::AuthRequired(_) if http.rotating_token.is_some() => {
            (Transient, RequestOutcome::NotRun, "it rejected the latest token".to_owned())
        }
        HttpError::AuthRequired(_) | HttpError::InsufficientScope(_) if http.has_own_token() => {
            (Permanent, RequestOutcome::NotRun, "it rejected the token in its config".to_owned())
        }
        HttpError::AuthRequired(_) => {
            (NeedsLogin, RequestOutcome::NotRun, "it needs a login".to_owned())
        }
        HttpError::InsufficientScope(error) => {
            let scope =
                truncate_message(error.required_scope.as_deref().unwrap_or("that is missing"));
            (
                NeedsLogin,
                RequestOutcome::NotRun,
                format!("it needs a new login, for the scope {scope}"),
            )
        }
        #[cfg(feature = "oauth")]
        HttpError::Auth(error) => {
            let reason =
                format!("its login could not be renewed: {}", truncate_message(&error.to_string()));
            (Transient, RequestOutcome::NotRun, reason)
        }
        HttpError::SessionExpired => {
            (Transient, RequestOutcome::NotRun, "the session has expired".to_owned())
        }
        HttpError::Client(error) if error.is_connect() => {
            (Transient, RequestOutcome::NotRun, format!("it cannot be reached: {}", cause(error)))
        }
        HttpError::Client(error) => {
            (Transient, RequestOutcome::Unknown, format!("the connection broke: {}", cause(error)))
        }
        HttpError::ResponseBodyTooLarge { max_size } => {
            let reason = format!("its response exceeds the limit of {} MiB", max_size >> 20);
            (Transient, RequestOutcome::Unknown, reason)
        }
        _ => match status(error) {
            Some(status @ 300..400) => {
                let reason = format!("it redirects (HTTP {status}) in a way that is not followed");
                (Transient, RequestOutcome::Unknown, reason)
            }
            Some(400..500) => (Transient, RequestOutcome::NotRun, describe_response(error)),
            Some(_) => (Transient, RequestOutcome::Unknown, describe_response(error)),
            None => (Transient, RequestOutcome::Unknown, root_cause(error)),
        },
    };
    // A server that is busy or failing has not ended the session.
    let is_fatal =
        !matches!(error, HttpError::HttpStatus(_) | HttpError::ResponseBodyTooLarge { .. });
    RequestError { kind, outcome, is_fatal, reason }
}

/// Returns the HTTP status that caused `error`. `rmcp` reports most statuses only as text.
pub(super) fn status(error: &HttpError) -> Option<u16> {
    match error {
        HttpError::HttpStatus(error) => Some(error.status),
        HttpError::Client(error) => error.status().map(u16::from),
        HttpError::UnexpectedServerResponse(text) => {
            text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()
        }
        _ => None,
    }
}

/// Returns the request's outcome if `error` says that the server no longer knows the session.
pub(crate) fn lost_session(error: &ErrorData) -> Option<RequestOutcome> {
    // `rmcp` generates this error for a request whose session ended while it was running.
    if error.message == "Session expired (HTTP 404)" {
        return Some(RequestOutcome::Unknown);
    }
    // After a restart, many servers respond with 400 and such a message, although the protocol
    // requires 404.
    let message = error.message.to_lowercase();
    let phrases = ["session", "not initialized", "protocol version"];
    phrases.iter().any(|phrase| message.contains(phrase)).then_some(RequestOutcome::ErrorResponse)
}

/// Returns the cause of `error`. Its own message is omitted, because it contains the URL.
fn cause(error: &reqwest::Error) -> String {
    std::error::Error::source(error).map_or_else(|| "the request failed".to_owned(), root_cause)
}

fn describe_response(error: &HttpError) -> String {
    let text = match error {
        HttpError::UnexpectedServerResponse(text) => text.to_string(),
        _ => error.to_string(),
    };
    format!("it answered {}", truncate_message(text.trim_end_matches([':', ' ', '\n'])))
}
