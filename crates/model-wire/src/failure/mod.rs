//! Every way in which an attempt fails, and the kind that decides whether it is retried.
//!
//! A message here is a sentence without its subject. [`present`] puts the host in front.

mod report;

use std::{
    error::Error,
    fmt::Display,
    time::{Duration, SystemTime},
};

use reqwest::{Response, header::HeaderMap};
use turn_core::{ModelError, ModelErrorKind::*, Secrets};

use self::report::Report;

pub(crate) const MAX_ERROR_BODY: usize = 64 << 10;
const MAX_MESSAGE: usize = 600;

/// Makes an error fit to be shown: one short line that names the host and holds no key.
pub(crate) fn present(mut error: ModelError, host: &str, secrets: &Secrets) -> ModelError {
    // Masking goes first, since a cut could leave half of a key.
    secrets.redact(&mut error.message);
    let words = error.message.split(|c: char| c.is_whitespace() || c.is_control());
    let words = words.filter(|word| !word.is_empty()).take(MAX_MESSAGE);
    let mut message = words.fold(host.to_owned(), |line, word| line + " " + word);
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE - '…'.len_utf8()));
        message.push('…');
        message.shrink_to_fit();
    }
    error.message = message;
    error
}

/// The provider answered with something other than a stream.
pub(crate) fn answered(response: &Response, body: &str) -> ModelError {
    let (status, headers) = (response.status(), response.headers());
    let report = Report::parse(body);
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
    // No header makes a bad key, a spent quota or an overflow worth another try.
    error.kind = match (error.kind, header(headers, "x-should-retry")) {
        (Rejected, Some("true")) => Unavailable,
        (Unavailable, Some("false")) => Rejected,
        (kind, _) => kind,
    };
    error.retry_after = retry_after(headers).or(error.retry_after);
    error
}

/// The provider put an error in its stream.
pub(crate) fn reported(data: &str) -> ModelError {
    Report::parse(data).into_error(None, "reported an error")
}

/// No answer came at all.
pub(crate) fn unanswered(error: reqwest::Error, is_local: bool) -> ModelError {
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

pub(crate) fn dropped(error: reqwest::Error) -> ModelError {
    ModelError::new(BrokenStream, format!("dropped the connection: {}", root_cause(error)))
}

/// The source of a rotating key failed, for this `reason`.
pub(crate) fn no_key(reason: &str) -> ModelError {
    let mut error = ModelError::new(
        Unreachable,
        format!("was not asked, as its key could not be had: {reason}"),
    );
    error.is_lasting = true;
    error
}

pub(crate) fn bad_address(message: impl Into<String>) -> ModelError {
    let mut error = ModelError::new(Rejected, message);
    error.may_be_about_content = false;
    error
}

pub(crate) fn root_cause(error: reqwest::Error) -> String {
    // The URL's query may hold a key.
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
    ModelError::new(Malformed, format!("sent an event that is not of this wire: {why}"))
}

pub(crate) fn too_large(what: &str, limit: usize) -> ModelError {
    ModelError::new(Malformed, format!("sent {what} of more than {} MiB", limit >> 20))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? / per_second).ok()
    };
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        let date = httpdate::parse_http_date(header(headers, "retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
