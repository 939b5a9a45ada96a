//! Parses and validates the arguments of a call.

use jsonc_parser::{Scanner, tokens::Token};
use serde_json::{Map, Value};

use crate::{Tool, alias, coerce, schema::json_size, text, violation};

/// The validator recurses into the arguments, so this limit on their depth also bounds its stack.
const MAX_DEPTH: usize = 32;

/// A call's arguments, which match its tool's schema.
pub(crate) struct Arguments {
    pub(crate) value: Value,
    /// Whether the value differs from what the model wrote.
    pub(crate) were_corrected: bool,
}

/// Parses the `json` that the model wrote, resolves aliases, and validates the result. Mistakes that
/// have only one interpretation are corrected. An error is a message for the model.
pub(crate) fn read(tool: &Tool, json: &str) -> Result<Arguments, String> {
    let unquoted = unquote_object(json);
    let mut object = parse_object(unquoted.as_deref().unwrap_or(json))?;
    let had_aliases = alias::resolve(tool.argument_aliases(), &mut object)?;

    let value = Value::Object(object);
    let contract = tool.contract();
    if contract.validator()?.is_valid(&value) {
        return Ok(Arguments { value, were_corrected: unquoted.is_some() || had_aliases });
    }
    match coerce::coerce(contract, &value) {
        Some(value) => Ok(Arguments { value, were_corrected: true }),
        None => {
            Err(violation::explain(contract, &value, "the arguments do not fit the tool's schema"))
        }
    }
}

/// Some models encode the arguments twice, as a JSON string that contains an object. This returns the
/// content of such a string.
fn unquote_object(json: &str) -> Option<String> {
    if json.trim_start().starts_with("\"{") { serde_json::from_str(json).ok() } else { None }
}

/// Parses a JSON object. Empty text and `null` count as an empty object.
fn parse_object(json: &str) -> Result<Map<String, Value>, String> {
    if matches!(json.trim(), "" | "null" | "{}") {
        return Ok(Map::new());
    }
    let value = serde_json::from_str(json).map_err(|error| {
        format!("the arguments are not valid JSON ({error}). Send one JSON object")
    })?;
    check_depth(&value)?;
    let kind = match value {
        Value::Object(object) => {
            check_numbers(json)?;
            return Ok(object);
        }
        Value::Array(_) => "an array",
        Value::String(_) => "a string",
        Value::Number(_) => "a number",
        _ => "a boolean",
    };
    Err(format!("the arguments must be a JSON object, not {kind}"))
}

/// Checks that `arguments` are not nested too deeply for the validator.
pub(crate) fn check_depth(arguments: &Value) -> Result<(), String> {
    match json_size(arguments, MAX_DEPTH) {
        Some(_) => Ok(()),
        None => Err(format!("the arguments are nested more than {MAX_DEPTH} levels deep")),
    }
}

/// Checks that parsing `json` rounds none of its numbers.
pub(crate) fn check_numbers(json: &str) -> Result<(), String> {
    match number_literals(json).find(|number| !is_exact(number)) {
        None => Ok(()),
        Some(number) => Err(format!(
            "the number {} does not fit in 64 bits and would lose precision. \
             Round it, or send it as a string if the tool accepts one",
            text::clip(number, 60)
        )),
    }
}

/// Returns the text of each number in valid JSON. A parsed value has already lost that text.
fn number_literals(json: &str) -> impl Iterator<Item = &str> {
    let mut scanner = Scanner::new(json, &Default::default());
    let tokens = std::iter::from_fn(move || scanner.scan().ok()?);
    tokens.filter_map(|token| match token {
        Token::Number(number) => Some(number),
        _ => None,
    })
}

/// Returns whether `number` keeps its value when it is parsed and printed again.
fn is_exact(number: &str) -> bool {
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
    }
    let Ok(parsed) = number.parse::<f64>() else { return false };
    let digits = significant_digits(number);
    // A float has more than one spelling. For example, C prints `0.1` as `0.10000000000000001`.
    digits == significant_digits(&format!("{parsed:e}"))
        || digits == significant_digits(&format!("{parsed:.16e}"))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
