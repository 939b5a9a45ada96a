use jsonc_parser::{Scanner, tokens::Token};
use serde_json::{Map, Value};

use crate::{as_meant, contract::Contract, schema::Shape, text, violation};

/// The validator recurses with the arguments, so their depth bounds its stack.
const MAX_DEPTH: usize = 32;

/// A call's arguments, which fit its tool's schema.
pub(crate) struct Arguments {
    pub(crate) value: Value,
    /// Whether they differ from what the model wrote.
    pub(crate) are_mended: bool,
}

/// Reads what the model wrote, or says what is wrong with it.
pub(crate) fn read(contract: &Contract, written: &str) -> Result<Arguments, String> {
    let quoted = written
        .trim_start()
        .starts_with("\"{")
        .then(|| serde_json::from_str::<String>(written).ok());
    let quoted = quoted.flatten();
    let value = parse(quoted.as_deref().unwrap_or(written))?;
    if contract.validator()?.is_valid(&value) {
        return Ok(Arguments { value, are_mended: quoted.is_some() });
    }
    let why = || violation::explain(contract, &value, "the arguments do not fit the tool's schema");
    let meant = as_meant::read(contract, &value).ok_or_else(why)?;
    Ok(Arguments { value: meant, are_mended: true })
}

fn parse(written: &str) -> Result<Value, String> {
    let kind = match written.trim() {
        "" | "null" | "{}" => return Ok(Map::new().into()),
        _ => match serde_json::from_str(written) {
            Ok(object @ Value::Object(_)) => {
                return check_depth(&object).and_then(|()| check_numbers(written)).map(|()| object);
            }
            Ok(Value::Array(_)) => "an array",
            Ok(Value::String(_)) => "a string",
            Ok(Value::Number(_)) => "a number",
            Ok(_) => "a boolean",
            Err(error) => {
                return Err(format!(
                    "the arguments are not valid JSON ({error}). Send one JSON object"
                ));
            }
        },
    };
    Err(format!("the arguments must be a JSON object, not {kind}"))
}

pub(crate) fn check_depth(arguments: &Value) -> Result<(), String> {
    let too_deep = || format!("the arguments are nested more than {MAX_DEPTH} levels deep");
    Shape::of(arguments, MAX_DEPTH).map(drop).ok_or_else(too_deep)
}

pub(crate) fn check_numbers(written: &str) -> Result<(), String> {
    match numbers(written).find(|number| !is_exact(number)) {
        None => Ok(()),
        Some(number) => Err(format!(
            "the number {} does not fit in 64 bits and would be changed on the way. \
             Round it, or send it as a string if the tool takes one",
            text::clip(number, 60)
        )),
    }
}

/// The numbers in valid JSON, as they were written. A parsed value no longer knows.
fn numbers(json: &str) -> impl Iterator<Item = &str> {
    let mut scanner = Scanner::new(json, &Default::default());
    let tokens = std::iter::from_fn(move || scanner.scan().ok()?);
    tokens.filter_map(|token| if let Token::Number(number) = token { Some(number) } else { None })
}

/// Whether the number would be written out again with the same value.
fn is_exact(number: &str) -> bool {
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
    }
    let Ok(parsed) = number.parse::<f64>() else { return false };
    let written = significant_digits(number);
    // A float has more than one spelling: `0.10000000000000001` is how C prints `0.1`.
    written == significant_digits(&format!("{parsed:e}"))
        || written == significant_digits(&format!("{parsed:.16e}"))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}
