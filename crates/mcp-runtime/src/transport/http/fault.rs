//! What an HTTP error means for a request and for its connection.

use rmcp::ErrorData;

use crate::{
    config::Http,
    error::{Fate, Fault, StartErrorKind, clip, root_cause},
    http_client::HttpError,
};

/// The source of a rotating token gave none, so nothing was sent.
#[derive(Debug, thiserror::Error)]
#[error("its token could not be had: {0}")]
pub(super) struct NoToken(pub(super) String);

pub(crate) fn of(error: &HttpError, http: &Http) -> Fault {
    use StartErrorKind::{Lasting, NeedsLogin, Passing};

    let (kind, fate, reason) = match error {
        HttpError::Io(error) if error.get_ref().is_some_and(|it| it.is::<NoToken>()) => {
            (Passing, Fate::NotRun, clip(&error.to_string()))
        }
        HttpError::AuthRequired(_) if http.rotating_token.is_some() => {
            (Passing, Fate::NotRun, "it rejected the latest token".to_owned())
        }
        HttpError::AuthRequired(_) | HttpError::InsufficientScope(_) if http.has_own_token() => {
            (Lasting, Fate::NotRun, "it rejected the token in its config".to_owned())
        }
        HttpError::AuthRequired(_) => (NeedsLogin, Fate::NotRun, "it needs a login".to_owned()),
        HttpError::InsufficientScope(error) => {
            let scope = clip(error.required_scope.as_deref().unwrap_or("that is missing"));
            (NeedsLogin, Fate::NotRun, format!("it needs a new login, for the scope {scope}"))
        }
        #[cfg(feature = "oauth")]
        HttpError::Auth(error) => {
            let reason = format!("its login could not be renewed: {}", clip(&error.to_string()));
            (Passing, Fate::NotRun, reason)
        }
        HttpError::SessionExpired => (Passing, Fate::NotRun, "the session has expired".to_owned()),
        HttpError::Client(error) if error.is_connect() => {
            (Passing, Fate::NotRun, format!("it cannot be reached: {}", cause(error)))
        }
        HttpError::Client(error) => {
            (Passing, Fate::Unknown, format!("the connection broke: {}", cause(error)))
        }
        HttpError::ResponseBodyTooLarge { max_size } => {
            let reason = format!("its answer is past the limit of {} MiB", max_size >> 20);
            (Passing, Fate::Unknown, reason)
        }
        _ => match status(error) {
            Some(status @ 300..400) => {
                let reason = format!("it redirects (HTTP {status}) in a way that is not followed");
                (Passing, Fate::Unknown, reason)
            }
            Some(400..500) => (Passing, Fate::NotRun, answer(error)),
            Some(_) => (Passing, Fate::Unknown, answer(error)),
            None => (Passing, Fate::Unknown, root_cause(error)),
        },
    };
    // A server that is busy or failing has not ended our session.
    let is_fatal =
        !matches!(error, HttpError::HttpStatus(_) | HttpError::ResponseBodyTooLarge { .. });
    Fault { kind, fate, is_fatal, reason }
}

/// The status of the response behind `error`, most of which `rmcp` gives only as text.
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

/// Gives the request's fate if `error` says that the server no longer knows our session.
pub(crate) fn lost_session(error: &ErrorData) -> Option<Fate> {
    // `rmcp` makes this one up, for a request whose session ended while it ran.
    if error.message == "Session expired (HTTP 404)" {
        return Some(Fate::Unknown);
    }
    // After a restart, many servers answer 400 with such words, where the protocol asks for 404.
    let message = error.message.to_lowercase();
    let signs = ["session", "not initialized", "protocol version"];
    signs.iter().any(|sign| message.contains(sign)).then_some(Fate::Answered)
}

/// The error's own words are left out, since they show the URL.
fn cause(error: &reqwest::Error) -> String {
    std::error::Error::source(error).map_or_else(|| "the request failed".to_owned(), root_cause)
}

fn answer(error: &HttpError) -> String {
    let text = match error {
        HttpError::UnexpectedServerResponse(text) => text.to_string(),
        _ => error.to_string(),
    };
    format!("it answered {}", clip(text.trim_end_matches([':', ' ', '\n'])))
}
