//! The spans of a turn, as OpenTelemetry's conventions for GenAI name them. None holds any content.

use tracing::{Span, field::Empty, info_span};
use turn_core::{Model, ModelError, Usage};

use crate::TurnError;

macro_rules! span_of_a_model {
    ($parent:expr, $operation:literal, $model:expr, $($fields:tt)*) => {
        info_span!(
            parent: $parent,
            $operation,
            gen_ai.operation.name = $operation,
            gen_ai.provider.name = Some($model.provider()).filter(|it| !it.is_empty()),
            gen_ai.request.model = $model.name(),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            otel.status_code = Empty,
            "error.type" = Empty,
            $($fields)*
        )
    };
}

/// `agent` is the name of the tool, if the session runs as one.
pub(crate) fn turn(caller: &Span, session: &str, agent: Option<&str>, model: &dyn Model) -> Span {
    span_of_a_model!(
        caller,
        "invoke_agent",
        model,
        otel.name = agent.map(|name| format!("invoke_agent {name}")),
        gen_ai.agent.name = agent,
        gen_ai.conversation.id = session,
    )
}

/// One attempt at a request.
pub(crate) fn chat(model: &dyn Model) -> Span {
    span_of_a_model!(
        Span::current(),
        "chat",
        model,
        otel.name = format!("chat {}", model.name()),
        otel.kind = "client",
    )
}

/// Notes what was spent since `before`.
pub(crate) fn spent(span: &Span, before: Usage, after: Usage) {
    let counts =
        |it: Usage| [it.input_tokens, it.output_tokens, it.cached_tokens, it.cache_write_tokens];
    let fields = [
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
    ];
    for ((field, before), after) in fields.into_iter().zip(counts(before)).zip(counts(after)) {
        // OpenTelemetry's integers have a sign.
        span.record(field, i64::try_from(after.saturating_sub(before)).unwrap_or(i64::MAX));
    }
}

pub(crate) fn attempt_failed(span: &Span, error: &ModelError) {
    failed(span, format_args!("{:?}", error.kind));
}

pub(crate) fn turn_failed(span: &Span, error: &TurnError) {
    let kind = match error {
        TurnError::Paused(_) => return,
        TurnError::Model { error, .. } => return attempt_failed(span, error),
        TurnError::Cancelled => "Cancelled",
        TurnError::Capture(_) => "Capture",
        TurnError::Compaction(_) => "Compaction",
        TurnError::StepLimit(_) => "StepLimit",
        TurnError::OverBudget(_) => "OverBudget",
        TurnError::Stuck { .. } => "Stuck",
        TurnError::Refused(_) => "Refused",
        TurnError::BadAnswer(_) => "BadAnswer",
        TurnError::Journal(_) => "Journal",
        _ => "_OTHER",
    };
    failed(span, format_args!("{kind}"));
}

fn failed(span: &Span, kind: std::fmt::Arguments<'_>) {
    span.record("error.type", kind).record("otel.status_code", "error");
}
