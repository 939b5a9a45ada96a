//! Creates the error for each way in which an attempt can fail. The error's kind decides whether
//! the attempt is retried.
//!
//! Each message here is a sentence without its subject. [`present`] adds the host as the subject.

mod report;

use std::{
    error::Error,
    fmt::Display,
    time::{Duration, SystemTime},
};

use reqwest::{Response, header::HeaderMap};
use turn_core::{ModelError, ModelErrorKind::*, Secrets};

use self::report::ErrorReport;

/// The number of bytes after which the rest of an error's body is not read.
pub(crate) const MAX_ERROR_BODY: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 600;

/// Prepares an error to be shown. Its message becomes one short line that names the host and
/// contains no key.
pub(crate) fn present(mut error: ModelError, host: &str, secrets: &Secrets) -> ModelError {
    // Keys are masked first, because truncating the message could leave half of a key.
    secrets.redact(&mut error.message);
    let words = error.message.split(|c: char| c.is_whitespace() || c.is_control());
    let words = words.filter(|word| !word.is_empty()).take(MAX_MESSAGE_BYTES);
    let mut message = host.to_owned();
    for word in words {
        message.push(' ');
        message.push_str(word);
    }
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - '…'.len_utf8()));
        message.push('…');
        message.shrink_to_fit();
    }
    error.message = message;
    error
}

/// Returns the error for a response that is not a stream.
pub(crate) fn from_response(response: &Response, body: &str) -> ModelError {
    let (status, headers) = (response.status(), response.headers());
    let report = ErrorReport::parse(body);
    let mut error = match status.as_u16() {
        200..300 if report.is_error => report.into_error(None, "reported an error"),
        200..300 => {
            let error =
                report.into_error(None, "answered with something other than an event stream");
            ModelError::new(Malformed, error.message)
        }
        404 => {
            report.into_error(Some(404), &format!("answered {status} to {}", response.url().path()))
        }
        code => {
            let reason = status.canonical_reason().map(|reason| format!(" {reason}"));
            report.into_error(Some(code), &format!("answered {code}{}", reason.unwrap_or_default()))
        }
    };
    // The header can change only these two kinds. A retry cannot fix a bad key, a spent quota or a
    // context overflow, whatever the header says.
    error.kind = match (error.kind, header(headers, "x-should-retry")) {
        (Rejected, Some("true")) => Unavailable,
        (Unavailable, Some("false")) => Rejected,
        (kind, _) => kind,
    };
    error.retry_after = retry_after(headers).or(error.retry_after);
    error
}

/// Returns the error that the provider reported in an event of its stream.
pub(crate) fn from_error_event(data: &str) -> ModelError {
    ErrorReport::parse(data).into_error(None, "reported an error")
}

/// Returns the error for a request that received no response at all.
pub(crate) fn no_response(error: reqwest::Error, is_local: bool) -> ModelError {
    let is_connect = error.is_connect();
    let (kind, what) = if is_connect {
        (Unreachable, "could not be reached")
    } else {
        (Unavailable, "dropped the connection")
    };
    let mut error = ModelError::new(kind, format!("{what}: {}", root_cause(error)));
    error.is_lasting = is_connect && is_local;
    error
}

/// Returns the error for a connection that broke while the body was being read.
pub(crate) fn connection_dropped(error: reqwest::Error) -> ModelError {
    ModelError::new(BrokenStream, format!("dropped the connection: {}", root_cause(error)))
}

/// Returns the error for a rotating key whose source failed with `reason`.
pub(crate) fn no_key(reason: &str) -> ModelError {
    let mut error = ModelError::new(
        Unreachable,
        format!("was not called, because fetching its key failed: {reason}"),
    );
    error.is_lasting = true;
    error
}

/// Returns the error for a wrong URL, which no change to the request's content can fix.
pub(crate) fn bad_address(message: impl Into<String>) -> ModelError {
    let mut error = ModelError::new(Rejected, message);
    error.may_be_about_content = false;
    error
}

/// Returns the message of the innermost cause of `error`.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    // The URL is removed because its query may contain a key.
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

pub(crate) fn stalled(wait: Duration) -> ModelError {
    ModelError::new(BrokenStream, format!("stalled: no more of the reply came for {wait:?}"))
}

pub(crate) fn ended_early() -> ModelError {
    ModelError::new(BrokenStream, "ended its stream before the reply was finished")
}

pub(crate) fn malformed(why: impl Display) -> ModelError {
    ModelError::new(Malformed, format!("sent an event in an unexpected format: {why}"))
}

pub(crate) fn too_large(what: &str, limit: usize) -> ModelError {
    ModelError::new(Malformed, format!("sent {what} of more than {} MiB", limit >> 20))
}

/// Returns the delay that the headers ask for, in milliseconds, in seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let parse_delay = |name, units_per_second: f64| {
        let units: f64 = header(headers, name)?.parse().ok()?;
        Duration::try_from_secs_f64(units / units_per_second).ok()
    };
    if let Some(delay) = parse_delay("retry-after-ms", 1000.0) {
        return Some(delay);
    }
    if let Some(delay) = parse_delay("retry-after", 1.0) {
        return Some(delay);
    }
    let date = httpdate::parse_http_date(header(headers, "retry-after")?).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
