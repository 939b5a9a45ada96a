//! Every way in which an attempt fails, and the kind that decides whether it is retried.
//!
//! A message here is a sentence without its subject. [`present`] puts the host in front.

use std::{
    error::Error,
    fmt::Display,
    time::{Duration, SystemTime},
};

use reqwest::{Response, header::HeaderMap};
use serde_json::Value;
use turn_core::{
    ModelError,
    ModelErrorKind::{self, *},
    Secrets,
};

pub(super) const MAX_ERROR_BODY: usize = 64 << 10;
const MAX_MESSAGE: usize = 600;

/// Makes an error fit to be shown: one short line that names the host and holds no key.
pub(super) fn present(mut error: ModelError, host: &str, secrets: &Secrets) -> ModelError {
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
pub(super) fn answered(response: &Response, body: &str) -> ModelError {
    let (status, headers) = (response.status(), response.headers());
    let report = Report::parse(body);
    let (kind, what) = match status.as_u16() {
        200..300 if report.is_error => (report.kind(report.status), "reported an error".into()),
        200..300 => (Malformed, "answered with something other than an event stream".into()),
        404 => (report.kind(Some(404)), format!("answered {status} to {}", response.url().path())),
        code => {
            let reason = status.canonical_reason().map(|reason| format!(" {reason}"));
            (report.kind(Some(code)), format!("answered {code}{}", reason.unwrap_or_default()))
        }
    };
    // No header makes a bad key, a spent quota or an overflow worth another try.
    let kind = match (kind, header(headers, "x-should-retry")) {
        (Rejected, Some("true")) => Unavailable,
        (Unavailable, Some("false")) => Rejected,
        _ => kind,
    };
    let mut error = report.into_error(kind, what);
    error.retry_after = retry_after(headers);
    error
}

/// The provider put an error in its stream.
pub(super) fn reported(data: &str) -> ModelError {
    let report = Report::parse(data);
    let kind = report.kind(report.status);
    report.into_error(kind, "reported an error".into())
}

/// Fails if `reason`, as any wire spells it, says that the model did not finish.
pub(super) fn check_stop(reason: &str) -> Result<(), ModelError> {
    let (kind, what) = match reason {
        "length" | "max_tokens" | "max_output_tokens" | "model_length" => {
            (Truncated, "cut the reply at the token limit")
        }
        "model_context_window_exceeded" => (Truncated, "cut the reply at the window's end"),
        "incomplete" | "pause_turn" => (Truncated, "left the reply unfinished"),
        "content_filter" | "refusal" => (Filtered, "stopped the reply because of its content"),
        "abort" | "cancelled" | "error" | "insufficient_system_resource" | "network_error" => {
            (Unavailable, "gave up on the reply")
        }
        _ => return Ok(()),
    };
    Err(ModelError::new(kind, format!("{what} ({reason})")))
}

pub(super) fn transport(error: reqwest::Error) -> ModelError {
    let (kind, what) = match error.is_connect() {
        true => (Unreachable, "could not be reached"),
        false => (BrokenStream, "dropped the connection"),
    };
    ModelError::new(kind, format!("{what}: {}", root_cause(error)))
}

pub(super) fn root_cause(error: reqwest::Error) -> String {
    // The URL's query may hold a key.
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

pub(super) fn stalled(wait: Duration) -> ModelError {
    ModelError::new(BrokenStream, format!("stalled: no more of the reply came for {wait:?}"))
}

pub(super) fn ended_early() -> ModelError {
    ModelError::new(BrokenStream, "ended its stream before the reply was finished")
}

pub(super) fn malformed(why: impl Display) -> ModelError {
    ModelError::new(Malformed, format!("sent an event that is not of this wire: {why}"))
}

pub(super) fn too_large(what: &str, limit: usize) -> ModelError {
    ModelError::new(Malformed, format!("sent {what} of more than {} MiB", limit >> 20))
}

/// What a provider says of an error, in any of the shapes in use.
#[derive(Default)]
struct Report {
    message: String,
    /// The error's codes and its type, the most exact first.
    labels: Vec<String>,
    /// The HTTP status that a gateway copied into the error.
    status: Option<u16>,
    /// Whether the body calls itself an error.
    is_error: bool,
}

impl Report {
    fn parse(body: &str) -> Self {
        let Ok(json) = serde_json::from_str::<Value>(body) else {
            return Self { message: without_markup(body), ..Self::default() };
        };
        // Google wraps its error in a list.
        let root = json.get(0).unwrap_or(&json);
        let nested = [&root["error"], &root["response"]["error"]];
        let nested = nested.into_iter().find(|error| !error.is_null());
        let error = nested.unwrap_or(root);
        let messages = [error, &error["message"], &error["detail"]];
        let message = messages.into_iter().find_map(Value::as_str);
        let labels = [&error["details"]["error_code"], &error["code"], &error["type"]];
        Self {
            message: message.map_or_else(|| error.to_string(), Into::into),
            labels: labels.into_iter().filter_map(Value::as_str).map(Into::into).collect(),
            status: [&error["code"], &error["status"]].into_iter().find_map(error_status),
            is_error: nested.is_some() || root["type"] == "error" || root["object"] == "error",
        }
    }

    fn kind(&self, status: Option<u16>) -> ModelErrorKind {
        let labelled = self.labels.iter().find_map(|label| kind_of_label(label));
        let message = self.message.to_lowercase();
        match (labelled, status) {
            (_, Some(401)) => Unauthorized,
            (Some(kind @ (QuotaSpent | ContextOverflow | Filtered | Unauthorized)), _) => kind,
            (_, Some(402)) => QuotaSpent,
            _ if message.contains("credit balance is too low") => QuotaSpent,
            // A limit on tokens a minute can sound like an overflow.
            (_, Some(429)) => Unavailable,
            _ if OVERFLOW.iter().any(|phrase| message.contains(phrase)) => ContextOverflow,
            (_, Some(403)) => Unauthorized,
            (_, Some(408 | 409 | 500..)) => Unavailable,
            (_, Some(_)) => Rejected,
            // The request was accepted, so an error that says no more is the provider's own.
            (_, None) => labelled.unwrap_or(Unavailable),
        }
    }

    fn into_error(self, kind: ModelErrorKind, what: String) -> ModelError {
        let message = self.message.trim();
        ModelError::new(kind, if message.is_empty() { what } else { format!("{what}: {message}") })
    }
}

const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "input is too long",
    "maximum context length",
    "maximum prompt length",
    "context length exceeded",
    "context size has been exceeded",
    "exceed context limit",
    "exceeds the available context size",
    "exceeds the context window",
    "greater than the context length",
];

fn kind_of_label(label: &str) -> Option<ModelErrorKind> {
    Some(match label {
        "billing_error"
        | "credit_balance_exhausted"
        | "enforced_spend_limit_reached"
        | "insufficient_quota"
        | "organization_usage_limit_exceeded" => QuotaSpent,
        _ if label.ends_with("_spend_limit_exceeded") => QuotaSpent,
        "context_length_exceeded" | "exceed_context_size_error" => ContextOverflow,
        "authentication_error" | "invalid_api_key" | "permission_error" => Unauthorized,
        "content_filter" | "content_policy_violation" => Filtered,
        "rate_limit_exceeded" | "server_error" => Unavailable,
        "model_not_found" | "not_found_error" | "request_too_large" => Rejected,
        _ if label.starts_with("invalid_") => Rejected,
        _ => return None,
    })
}

fn error_status(value: &Value) -> Option<u16> {
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    u16::try_from(number).ok().filter(|status| (400..600).contains(status))
}

/// The title of an HTML page, or failing that its words. Other text is left alone.
fn without_markup(body: &str) -> String {
    if !body.trim_start().starts_with('<') {
        return body.into();
    }
    let title = body.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
    let words = body.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
    title.map_or_else(|| words.collect::<Vec<_>>().join(" "), |(title, _)| title.into())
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
