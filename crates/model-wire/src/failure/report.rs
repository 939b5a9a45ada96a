//! Parses and classifies a provider's error, in any of the formats and wordings that are in use.
//!
//! The phrases below are in lower case, because they are searched for in the lowercased message.

use std::time::Duration;

use serde_json::Value;
use turn_core::{
    ModelError,
    ModelErrorKind::{self, *},
};

/// Phrases that mean that the request does not fit the model's context window.
const CONTEXT_OVERFLOW_PHRASES: &[&str] = &[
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
/// Phrases that mean that a content filter rejected the request.
const CONTENT_POLICY_PHRASES: &[&str] = &[
    "content policy",
    "content management policy",
    "usage polic",
    "was flagged",
    "unsafe or sensitive",
];
/// Codes with which OpenAI stops a whole conversation, and asks that nothing more be run or
/// retried.
const SAFETY_STOP_CODES: &[&str] =
    &["bio_policy", "cyber_policy", "inference_hook_denied", "misalignment_policy_violation"];
/// Phrases that mean that the key is wrong. Gemini and xAI send them with status 400.
const BAD_KEY_PHRASES: &[&str] = &["incorrect api key", "pass a valid api key"];
/// Phrases that mean that the account has reached a limit on its spending.
const NO_CREDIT_PHRASES: &[&str] = &[
    "credit balance is too low",
    "key limit exceeded",
    "monthly spending limit",
    "spending cap",
    "specified api usage limits",
    "specified workspace api usage limits",
];
/// The request keys that hold the answer's schema, and Anthropic's phrases for a schema that is too
/// complex.
const ANSWER_SCHEMA_PHRASES: &[&str] = &[
    "compiled grammar is too large",
    "output_config.format",
    "response_format",
    "schema is too complex",
    "text.format",
];
/// Codes that mean that the account may not make the request, whatever its content.
const NOT_ALLOWED_CODES: &[&str] = &["access_program_not_enabled", "data_residency_mismatch"];
/// Phrases that mean that the server could not parse the model's tool call.
const BAD_CALL_PHRASES: &[&str] = &["error parsing tool call", "failed to parse tool call"];
/// Phrases that mean that the model cannot read images. llama.cpp sends them with status 500,
/// although a retry cannot help.
const NO_VISION_PHRASES: &[&str] = &["image input is not supported", "required for image input"];

/// Parameter names and phrases that show that an error is about a setting, and not about the
/// conversation.
const SETTING_PHRASES: &[&str] = &[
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

/// Names that appear only in a request with appended tool changes.
const TOOL_CHANGE_KEYS: &[&str] =
    &["additional_tools", "allowed_tools", "defer_loading", "tool_addition", "tool_removal"];

/// The request keys that hold the conversation.
const CONVERSATION_KEYS: [&str; 2] = ["input", "messages"];

/// The details that a provider sent about an error.
#[derive(Default)]
pub(super) struct ErrorReport {
    message: String,
    /// The error's codes and its type, with the most specific first.
    labels: Vec<String>,
    /// The request key that the error is about.
    parameter: Option<String>,
    /// How long the provider asks the client to wait before a retry.
    retry_after: Option<Duration>,
    /// The HTTP status that a gateway copied into the error.
    status: Option<u16>,
    /// Whether the body is marked as an error.
    pub(super) is_error: bool,
}

impl ErrorReport {
    /// Parses an error's body. If a gateway wrapped its upstream provider's error, the two are
    /// merged.
    pub(super) fn parse(body: &str) -> Self {
        let (mut report, upstream) = Self::parse_one_level(body);
        if let Some((cause, _)) = upstream.as_deref().map(Self::parse_one_level) {
            report.message = format!("{}: {}", report.message, cause.message);
            report.labels.splice(..0, cause.labels);
            report.parameter = cause.parameter;
            report.retry_after = cause.retry_after.or(report.retry_after);
        }
        report
    }

    /// Parses the outermost error in `body`. Also returns the body that the upstream provider sent,
    /// if a gateway included it.
    fn parse_one_level(body: &str) -> (Self, Option<String>) {
        let Ok(json) = serde_json::from_str::<Value>(body) else {
            return (Self { message: strip_html(body), ..Self::default() }, None);
        };
        // Google wraps its error in a list.
        let root = json.get(0).unwrap_or(&json);
        let nested = [&root["error"], &root["response"]["error"], &root["choices"][0]["error"]];
        let nested = nested.into_iter().find(|error| !error.is_null());
        let error = nested.unwrap_or(root);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let messages = [error, &error["message"], &error["detail"]];
        let labels = [&error["details"]["error_code"], &error["code"], &error["type"]];
        let delays = [&error["retry_after"], &error["headers"]["retry-after"]];
        let report = Self {
            message: text(messages.into_iter().find(|it| it.is_string()).unwrap_or(error)),
            labels: labels.into_iter().filter_map(Value::as_str).map(Into::into).collect(),
            parameter: error["param"].as_str().filter(|it| !it.is_empty()).map(Into::into),
            retry_after: delays
                .into_iter()
                .find_map(|it| Duration::try_from_secs_f64(number(it)?).ok()),
            status: [&error["code"], &error["status"]].into_iter().find_map(error_status),
            is_error: nested.is_some() || root["type"] == "error" || root["object"] == "error",
        };
        let upstream = match &error["metadata"]["raw"] {
            Value::Null => None,
            raw => Some(text(raw)),
        };
        (report, upstream)
    }

    /// Converts the report into an error whose message starts with `prefix`. `status` is the HTTP
    /// status of the response, or `None` if that was a success.
    pub(super) fn into_error(self, status: Option<u16>, prefix: &str) -> ModelError {
        let status = status.or(self.status);
        let lowercase = self.message.to_lowercase();
        let mut text = match self.message.trim() {
            "" => prefix.to_owned(),
            message => format!("{prefix}: {message}"),
        };
        if let Some(parameter) = self.parameter.as_ref().filter(|it| !text.contains(*it)) {
            text += &format!(" (about `{parameter}`)");
        }
        let mut error = ModelError::new(self.kind(status, &lowercase), text);
        error.retry_after = self.retry_after.or_else(|| parse_retry_delay(&lowercase));
        error.may_be_about_content = match error.kind {
            Rejected => !self.is_about_a_setting(status, &lowercase),
            // A firewall returns 403 for content that it takes for an attack, and a server returns
            // 500 for content that breaks it.
            Unauthorized | Unavailable => matches!(status, Some(403 | 500)),
            SchemaRejected => false,
            kind => kind.is_a_refusal(),
        };
        error
    }

    /// Returns whether the error is about a setting of the request, and not about its content.
    fn is_about_a_setting(&self, status: Option<u16>, lowercase: &str) -> bool {
        // A gateway also returns 404 when none of its providers can read images.
        if matches!(status, Some(404 | 405)) && !lowercase.contains("image") {
            return true;
        }
        if let Some(parameter) = &self.parameter
            && !CONVERSATION_KEYS.iter().any(|key| parameter.starts_with(key))
        {
            return true;
        }
        for label in &self.labels {
            let is_unknown_model = label == "model_not_found" || label == "invalid_model";
            if is_unknown_model || NOT_ALLOWED_CODES.contains(&label.as_str()) {
                return true;
            }
        }
        // Only the start of the message is searched, because the rest may quote the conversation.
        let start = |bytes| &lowercase[..lowercase.floor_char_boundary(bytes)];
        SETTING_PHRASES.iter().any(|phrase| start(60).contains(phrase))
            || TOOL_CHANGE_KEYS.iter().any(|key| start(200).contains(key))
    }

    /// Returns whether the error is about the answer's schema.
    fn is_about_the_schema(&self, lowercase: &str) -> bool {
        let start = &lowercase[..lowercase.floor_char_boundary(200)];
        let parameter = self.parameter.as_deref().unwrap_or_default();
        ANSWER_SCHEMA_PHRASES.iter().any(|name| start.contains(name) || parameter.starts_with(name))
    }

    /// Classifies the error. The order of the arms matters, because several can match one error.
    fn kind(&self, status: Option<u16>, lowercase: &str) -> ModelErrorKind {
        let kind_from_labels = self.labels.iter().find_map(|label| kind_of_label(label));
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        match (kind_from_labels, status) {
            _ if self.labels.iter().any(|label| SAFETY_STOP_CODES.contains(&label.as_str())) => {
                SafetyStop
            }
            (_, Some(401)) => Unauthorized,
            (Some(kind), _) if !matches!(kind, Rejected | Unavailable) => kind,
            (_, Some(400)) if mentions(BAD_KEY_PHRASES) => Unauthorized,
            (_, Some(402)) => QuotaSpent,
            _ if mentions(NO_CREDIT_PHRASES) => QuotaSpent,
            // The message for a limit on tokens per minute can look like a context overflow.
            (_, Some(429)) => Unavailable,
            _ if mentions(CONTEXT_OVERFLOW_PHRASES) => ContextOverflow,
            _ if mentions(CONTENT_POLICY_PHRASES) => Filtered,
            _ if mentions(BAD_CALL_PHRASES) => BadCall,
            _ if mentions(NO_VISION_PHRASES) => Rejected,
            (Some(Rejected), None) | (_, Some(400 | 422))
                if self.is_about_the_schema(lowercase) =>
            {
                SchemaRejected
            }
            (_, Some(403)) => Unauthorized,
            (_, Some(413)) => TooLarge,
            (_, Some(408 | 409 | 500..)) => Unavailable,
            (_, Some(_)) => Rejected,
            // The request was accepted, so an error with no other details is the provider's fault.
            (_, None) => kind_from_labels.unwrap_or(Unavailable),
        }
    }
}

/// Returns the kind that an error's code or type stands for, if it is a known one.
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
        _ if NOT_ALLOWED_CODES.contains(&label) => Rejected,
        _ if label.starts_with("invalid_") || label.starts_with("unsupported_") => Rejected,
        _ => return None,
    })
}

/// Parses the delay in a message such as "try again in 1m2.5s" or "retry after 7 seconds".
fn parse_retry_delay(message: &str) -> Option<Duration> {
    let lead_ins = ["try again in ", "try again after ", "retry in ", "retry after "];
    let (_, mut rest) = lead_ins.into_iter().find_map(|lead_in| message.split_once(lead_in))?;
    let mut total_seconds = None;
    loop {
        let digits = take_token(&mut rest, |c| c.is_ascii_digit() || c == '.');
        let Ok(count) = digits.parse::<f64>() else { break };
        let seconds_per_unit = match take_token(&mut rest, char::is_alphabetic) {
            "ms" | "milliseconds" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3_600.0,
            _ => break,
        };
        *total_seconds.get_or_insert(0.0) += count * seconds_per_unit;
    }
    Duration::try_from_secs_f64(total_seconds?).ok()
}

/// Skips white space, and then removes and returns the leading characters that `accepts` matches.
fn take_token<'a>(rest: &mut &'a str, accepts: fn(char) -> bool) -> &'a str {
    let text = rest.trim_start();
    let (token, after) = text.split_at(text.find(|c| !accepts(c)).unwrap_or(text.len()));
    *rest = after;
    token
}

/// Reads a JSON number, or a string that contains a number.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Returns `value` if it is an HTTP error status.
fn error_status(value: &Value) -> Option<u16> {
    number(value).filter(|status| (400.0..600.0).contains(status)).map(|status| status as u16)
}

/// Returns the title of an HTML page, or its text if it has no title. A body that is not HTML is
/// returned unchanged.
fn strip_html(body: &str) -> String {
    if !body.trim_start().starts_with('<') {
        return body.into();
    }
    if let Some((_, rest)) = body.split_once("<title>")
        && let Some((title, _)) = rest.split_once("</title>")
    {
        return title.into();
    }
    let texts = body.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
    texts.collect::<Vec<_>>().join(" ")
}
