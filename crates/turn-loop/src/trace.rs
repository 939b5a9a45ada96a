//! The spans of a turn, named by OpenTelemetry's conventions for GenAI. They never hold a prompt or a result.

use tracing::{Span, field::Empty, info_span};
use turn_core::{Model, ModelError, Reply, Usage};

use crate::TurnError;

macro_rules! model_span {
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

/// Opens the span of a turn. `agent` is the tool's name, if the session runs as one.
pub(crate) fn turn(caller: &Span, session: &str, agent: Option<&str>, model: &dyn Model) -> Span {
    model_span!(
        caller,
        "invoke_agent",
        model,
        otel.name = agent.map(|name| format!("invoke_agent {name}")),
        gen_ai.agent.name = agent,
        gen_ai.conversation.id = session,
    )
}

/// Opens the span of one attempt at a request.
pub(crate) fn chat(model: &dyn Model) -> Span {
    model_span!(
        Span::current(),
        "chat",
        model,
        otel.name = format!("chat {}", model.name()),
        otel.kind = "client",
    )
}

/// Adds the tokens of `usage` to the span.
pub(crate) fn record_usage(span: &Span, usage: Usage) {
    let counts = [
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
    ];
    for (field, count) in counts {
        // OpenTelemetry's integers are signed.
        span.record(field, i64::try_from(count).unwrap_or(i64::MAX));
    }
}

pub(crate) fn attempt_ended(span: &Span, outcome: Result<&Reply, &ModelError>) {
    let usage = outcome.map_or_else(|error| error.usage, |reply| reply.usage);
    record_usage(span, usage);
    if let Err(error) = outcome {
        attempt_failed(span, error);
    }
}

fn attempt_failed(span: &Span, error: &ModelError) {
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
        TurnError::SharedBudgetSpent(_) => "SharedBudgetSpent",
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
