//! Explains to the model how a value violates its schema.

use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};
use serde_json::Value;

use crate::{
    contract::Contract,
    schema::{Schema, json_size},
    text,
};

const MAX_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 300;
/// A larger value is not quoted in the message, because the model has just written it.
const MAX_QUOTED_BYTES: usize = 60;

/// Returns a message that starts with `summary`, and then lists what to correct in `value`.
pub(crate) fn explain(contract: &Contract, value: &Value, summary: &str) -> String {
    let can_list_errors =
        Schema::parse(&contract.spec().schema).is_ok_and(|schema| schema.can_list_errors(value));
    let Some(validator) = contract.validator().ok().filter(|_| can_list_errors) else {
        return format!(
            "{summary}, and listing the errors would take too long. Send less data, or less deeply \
             nested data"
        );
    };
    let mut lines = Vec::new();
    for error in validator.iter_errors(value) {
        describe(&error, &mut lines);
        if lines.len() > MAX_LINES {
            lines.truncate(MAX_LINES);
            lines.push("and more".to_owned());
            break;
        }
    }
    format!("{summary}.\n- {}", lines.join("\n- "))
}

/// Adds the lines that describe `error`.
fn describe(error: &ValidationError<'_>, lines: &mut Vec<String>) {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        lines.push(format_error(error));
        return;
    };
    // The model cannot act on "no alternative matches", so the errors of the nearest one are listed.
    let min_distance = context.iter().map(|errors| distance(error, errors)).min();
    let nearest: Vec<_> =
        context.iter().filter(|errors| Some(distance(error, errors)) == min_distance).collect();
    if let [errors] = nearest[..] {
        for error in errors.iter().take(MAX_LINES + 1) {
            describe(error, lines);
        }
        return;
    }
    let first_errors = nearest.iter().filter_map(|errors| errors.first()).take(4);
    lines.push(first_errors.map(format_error).collect::<Vec<_>>().join("; or "));
}

/// Returns a sort key for how far a value is from the alternative of `union` that has these `errors`.
/// A wrong type or tag counts most, because it suggests that the model intended another alternative.
fn distance(union: &ValidationError<'_>, errors: &[ValidationError<'_>]) -> (bool, bool, usize) {
    let wrong_type = errors.iter().any(|error| {
        matches!(error.kind(), Kind::Type { .. }) && error.instance_path() == union.instance_path()
    });
    let wrong_tag = errors.iter().any(|error| matches!(error.kind(), Kind::Constant { .. }));
    (wrong_type, wrong_tag, errors.len())
}

/// Formats one error as its path and its message.
fn format_error(error: &ValidationError<'_>) -> String {
    let is_small = json_size(error.instance(), 4).is_some_and(|bytes| bytes <= MAX_QUOTED_BYTES);
    let problem = match error.kind() {
        // The library's own message lists only the first few options, but the model needs them all.
        Kind::Enum { options } => format!("must be one of {options}"),
        _ if is_small => error.to_string(),
        _ => error.masked_with("the value").to_string(),
    };
    let problem = text::clip(&problem, MAX_LINE_BYTES);
    match error.instance_path().as_str() {
        "" => problem.into_owned(),
        path => format!("{}: {problem}", text::clip(path, 120)),
    }
}
