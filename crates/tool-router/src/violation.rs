use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};
use serde_json::Value;

use crate::{
    contract::Contract,
    schema::{Schema, Shape},
    text,
};

const MAX_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 300;
/// A larger value is not quoted, since the model has just written it.
const MAX_QUOTED_BYTES: usize = 60;

/// Gives the `verdict` on a value that breaks its schema, and lists what to correct.
pub(crate) fn explain(contract: &Contract, arguments: &Value, verdict: &str) -> String {
    let can_explain =
        Schema::read(&contract.spec().schema).is_ok_and(|it| it.can_explain(arguments));
    let Some(validator) = contract.validator().ok().filter(|_| can_explain) else {
        return format!(
            "{verdict}, and it takes too long to say where. Try less, or with less nesting"
        );
    };
    let mut lines = Vec::new();
    for error in validator.iter_errors(arguments) {
        describe(&error, &mut lines);
        if lines.len() > MAX_LINES {
            lines.truncate(MAX_LINES);
            lines.push("and more".to_owned());
            break;
        }
    }
    format!("{verdict}.\n- {}", lines.join("\n- "))
}

fn describe(error: &ValidationError<'_>, lines: &mut Vec<String>) {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return lines.push(line(error));
    };
    // "It fits no alternative" gives nothing to act on, so say what is wrong with the nearest.
    let distances = context.iter().map(|errors| distance(error, errors));
    let least = distances.min();
    let nearest: Vec<_> =
        context.iter().filter(|errors| Some(distance(error, errors)) == least).collect();
    if let [errors] = nearest[..] {
        return errors.iter().take(MAX_LINES + 1).for_each(|error| describe(error, lines));
    }
    let firsts = nearest.iter().filter_map(|errors| errors.first()).take(4);
    lines.push(firsts.map(line).collect::<Vec<_>>().join("; or "));
}

/// How far a value is from one alternative of a union. A wrong type or tag suggests that another
/// was meant.
fn distance(union: &ValidationError<'_>, errors: &[ValidationError<'_>]) -> (bool, bool, usize) {
    let wrong_type = errors.iter().any(|error| {
        matches!(error.kind(), Kind::Type { .. }) && error.instance_path() == union.instance_path()
    });
    let wrong_tag = errors.iter().any(|error| matches!(error.kind(), Kind::Constant { .. }));
    (wrong_type, wrong_tag, errors.len())
}

fn line(error: &ValidationError<'_>) -> String {
    let is_small = Shape::of(error.instance(), 4).is_some_and(|it| it.bytes <= MAX_QUOTED_BYTES);
    let problem = match error.kind() {
        // The library's own message names only the first few, and the model needs them all.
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
