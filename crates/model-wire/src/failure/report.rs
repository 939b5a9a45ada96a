//! What a provider says of an error, in any of the shapes and wordings in use.

use std::time::Duration;

use serde_json::Value;
use turn_core::{
    ModelError,
    ModelErrorKind::{self, *},
};

const OVERFLOW: &[&str] = &[
    "configured context size",
    "context length exceeded",
    "context size has been exceeded",
    "context window exceeds limit",
    "exceed context limit",
    "exceeded model token limit",
    "exceeds the available context size",
    "exceeds the context",
    "exceeds the maximum number of tokens",
    "greater than the context length",
    "input is too long",
    "longer than the model's context",
    "maximum allowed input length",
    "maximum context length",
    "maximum prompt length",
    "prompt exceeds max length",
    "prompt is too long",
    "prompt token count of",
    "prompt too long",
    "range of input length should be",
    "reduce the length of the messages",
];
const POLICY: &[&str] = &[
    "content policy",
    "content management policy",
    "usage polic",
    "was flagged",
    "unsafe or sensitive",
];
/// With these codes, OpenAI stops a whole conversation and asks that nothing more be run or retried.
const SAFETY_STOPS: &[&str] =
    &["bio_policy", "cyber_policy", "inference_hook_denied", "misalignment_policy_violation"];
/// Each of these means that the account has reached a limit on its spending.
const NO_CREDIT: &[&str] = &[
    "credit balance is too low",
    "key limit exceeded",
    "monthly spending limit",
    "spending cap",
    "specified api usage limits",
    "specified workspace api usage limits",
];
/// The keys of a request that hold the schema for the answer, and Anthropic's words for a schema
/// that is too complex.
const ANSWER_SCHEMA: &[&str] = &[
    "compiled grammar is too large",
    "output_config.format",
    "response_format",
    "schema is too complex",
    "text.format",
];
/// These codes mean that the account may not make the request, whatever its content.
const NOT_ALLOWED: &[&str] = &["access_program_not_enabled", "data_residency_mismatch"];
const BAD_CALL: &[&str] = &["error parsing tool call", "failed to parse tool call"];
/// llama.cpp gives these the status 500, though no retry changes them.
const NO_VISION: &[&str] = &["image input is not supported", "required for image input"];

const SETTINGS: &[&str] = &[
    "max_completion_tokens",
    "max_output_tokens",
    "max_tokens",
    "model not found",
    "reasoning_effort",
    "temperature",
    "tool_choice",
    "top_p",
    "unsupported parameter",
];

/// Only a request with appended tool changes has these.
const APPENDED: &[&str] =
    &["additional_tools", "allowed_tools", "defer_loading", "tool_addition", "tool_removal"];

/// The keys of a request that hold the conversation.
const CONVERSATION: [&str; 2] = ["input", "messages"];

#[derive(Default)]
pub(super) struct Report {
    message: String,
    /// The error's codes and its type, the most exact first.
    labels: Vec<String>,
    /// The key of the request that it is about.
    parameter: Option<String>,
    wait: Option<Duration>,
    /// The HTTP status that a gateway copied into the error.
    status: Option<u16>,
    /// Whether the body calls itself an error.
    pub(super) is_error: bool,
}

impl Report {
    pub(super) fn parse(body: &str) -> Self {
        let (mut report, upstream) = Self::of_one_provider(body);
        if let Some((cause, _)) = upstream.as_deref().map(Self::of_one_provider) {
            report.message = format!("{}: {}", report.message, cause.message);
            report.labels.splice(..0, cause.labels);
            (report.parameter, report.wait) = (cause.parameter, cause.wait.or(report.wait));
        }
        report
    }

    /// A gateway keeps the body that its own provider sent, which is given too.
    fn of_one_provider(body: &str) -> (Self, Option<String>) {
        let Ok(json) = serde_json::from_str::<Value>(body) else {
            return (Self { message: without_markup(body), ..Self::default() }, None);
        };
        // Google wraps its error in a list.
        let root = json.get(0).unwrap_or(&json);
        let nested = [&root["error"], &root["response"]["error"], &root["choices"][0]["error"]];
        let nested = nested.into_iter().find(|error| !error.is_null());
        let error = nested.unwrap_or(root);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let messages = [error, &error["message"], &error["detail"]];
        let labels = [&error["details"]["error_code"], &error["code"], &error["type"]];
        let waits = [&error["retry_after"], &error["headers"]["retry-after"]];
        let report = Self {
            message: text(messages.into_iter().find(|it| it.is_string()).unwrap_or(error)),
            labels: labels.into_iter().filter_map(Value::as_str).map(Into::into).collect(),
            parameter: error["param"].as_str().filter(|it| !it.is_empty()).map(Into::into),
            wait: waits.into_iter().find_map(|it| Duration::try_from_secs_f64(number(it)?).ok()),
            status: [&error["code"], &error["status"]].into_iter().find_map(error_status),
            is_error: nested.is_some() || root["type"] == "error" || root["object"] == "error",
        };
        (report, Some(&error["metadata"]["raw"]).filter(|raw| !raw.is_null()).map(text))
    }

    /// `status` is the answer's own, unless that was a success. `what` leads the message.
    pub(super) fn into_error(self, status: Option<u16>, what: &str) -> ModelError {
        let (status, words) = (status.or(self.status), self.message.to_lowercase());
        let text = match self.message.trim() {
            "" => what.to_owned(),
            message => format!("{what}: {message}"),
        };
        let mut error = ModelError::new(self.kind(status, &words), text);
        error.retry_after = self.wait.or_else(|| wait_in(&words));
        error.may_be_about_content = match error.kind {
            Rejected => !self.names_a_setting(status, &words),
            // A firewall answers so to what it takes for an attack, and a server to what breaks it.
            Unauthorized | Unavailable => matches!(status, Some(403 | 500)),
            SchemaRejected => false,
            kind => kind.is_a_refusal(),
        };
        error
    }

    fn names_a_setting(&self, status: Option<u16>, words: &str) -> bool {
        // Further on, a message may be quoting the conversation.
        let start = &words[..words.floor_char_boundary(60)];
        let is_a_setting = |key: &String| !CONVERSATION.iter().any(|it| key.starts_with(it));
        // A gateway answers 404 when none of its providers can see images.
        matches!(status, Some(404 | 405)) && !words.contains("image")
            || self.parameter.as_ref().is_some_and(is_a_setting)
            || self.labels.iter().any(|it| it == "model_not_found" || it == "invalid_model")
            || self.labels.iter().any(|it| NOT_ALLOWED.contains(&it.as_str()))
            || SETTINGS.iter().any(|name| start.contains(name))
            || APPENDED.iter().any(|name| words[..words.floor_char_boundary(200)].contains(name))
    }

    fn names_the_schema(&self, words: &str) -> bool {
        let start = &words[..words.floor_char_boundary(200)];
        let parameter = self.parameter.as_deref().unwrap_or_default();
        ANSWER_SCHEMA.iter().any(|name| start.contains(name) || parameter.starts_with(name))
    }

    fn kind(&self, status: Option<u16>, words: &str) -> ModelErrorKind {
        let labelled = self.labels.iter().find_map(|label| kind_of_label(label));
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        match (labelled, status) {
            _ if self.labels.iter().any(|label| SAFETY_STOPS.contains(&label.as_str())) => {
                SafetyStop
            }
            (_, Some(401)) => Unauthorized,
            (Some(kind), _) if !matches!(kind, Rejected | Unavailable) => kind,
            (_, Some(402)) => QuotaSpent,
            _ if says(NO_CREDIT) => QuotaSpent,
            // A limit on tokens a minute can sound like an overflow.
            (_, Some(429)) => Unavailable,
            _ if says(OVERFLOW) => ContextOverflow,
            _ if says(POLICY) => Filtered,
            _ if says(BAD_CALL) => BadCall,
            _ if says(NO_VISION) => Rejected,
            (Some(Rejected), None) | (_, Some(400 | 422)) if self.names_the_schema(words) => {
                SchemaRejected
            }
            (_, Some(403)) => Unauthorized,
            (_, Some(413)) => TooLarge,
            (_, Some(408 | 409 | 500..)) => Unavailable,
            (_, Some(_)) => Rejected,
            // The request was accepted, so an error that says no more is the provider's own.
            (_, None) => labelled.unwrap_or(Unavailable),
        }
    }
}

fn kind_of_label(label: &str) -> Option<ModelErrorKind> {
    Some(match label {
        "billing_error"
        | "budget_exceeded"
        | "credit_balance_exhausted"
        | "enforced_spend_limit_reached"
        | "insufficient_quota"
        | "organization_usage_limit_exceeded" => QuotaSpent,
        _ if label.ends_with("_spend_limit_exceeded") => QuotaSpent,
        "context_length_exceeded" | "exceed_context_size_error" => ContextOverflow,
        "request_too_large" => TooLarge,
        "authentication_error" | "invalid_api_key" | "permission_error" => Unauthorized,
        "content_filter" | "data_inspection_failed" | "invalid_prompt" | "moderation_blocked" => {
            Filtered
        }
        _ if label.ends_with("_policy") || label.ends_with("policy_violation") => Filtered,
        // OpenAI has more than a dozen codes for images, such as `image_parse_error`.
        _ if label.split('_').any(|word| word == "image") => ImageRejected,
        "invalid_json_schema" => SchemaRejected,
        "tool_use_failed" => BadCall,
        "rate_limit_exceeded" | "server_error" => Unavailable,
        "model_not_found" | "not_found_error" => Rejected,
        _ if NOT_ALLOWED.contains(&label) => Rejected,
        _ if label.starts_with("invalid_") || label.starts_with("unsupported_") => Rejected,
        _ => return None,
    })
}

/// The wait in words such as "try again in 1m2.5s" or "retry after 7 seconds".
fn wait_in(words: &str) -> Option<Duration> {
    let leads = ["try again in ", "try again after ", "retry in ", "retry after "];
    let mut rest = leads.into_iter().find_map(|lead| Some(words.split_once(lead)?.1));
    let mut take = |is_part: fn(char) -> bool| {
        let text = rest?.trim_start();
        let (part, after) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
        rest = Some(after);
        Some(part)
    };
    let seconds = std::iter::from_fn(|| {
        let count: f64 = take(|c| c.is_ascii_digit() || c == '.')?.parse().ok()?;
        let unit = match take(char::is_alphabetic)? {
            "ms" | "milliseconds" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3_600.0,
            _ => return None,
        };
        Some(count * unit)
    });
    Duration::try_from_secs_f64(seconds.reduce(|sum, it| sum + it)?).ok()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn error_status(value: &Value) -> Option<u16> {
    number(value).filter(|status| (400.0..600.0).contains(status)).map(|status| status as u16)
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
