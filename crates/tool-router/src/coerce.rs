//! Corrects invalid arguments that have only one interpretation.
//!
//! There are two such mistakes: a number, boolean, list or object in quotes, and `null` for an argument
//! that should have been omitted. The validator's errors show where they are, so this module does not
//! interpret the schema itself.

use std::collections::BTreeMap;

use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};
use serde_json::Value;

use crate::{arguments, contract::Contract, schema::Schema};

/// Each round removes one level of quotes. For example, a quoted list of quoted numbers needs two.
const MAX_ROUNDS: usize = 8;

/// The corrections to make, keyed by JSON pointer.
type Fixes = BTreeMap<String, Fix>;

#[derive(PartialEq)]
enum Fix {
    Replace(Value),
    Remove,
}

/// Returns a corrected copy of the `invalid` arguments, or `None` if they cannot be made valid.
pub(crate) fn coerce(contract: &Contract, invalid: &Value) -> Option<Value> {
    let validator = contract.validator().ok()?;
    let schema = Schema::parse(&contract.spec().schema).ok()?;
    let mut value = invalid.clone();
    for _ in 0..MAX_ROUNDS {
        if !schema.can_list_errors(&value) {
            return None;
        }
        // An error without a fix is skipped, because the other fixes may remove it too. That happens
        // when a `null` selects the wrong branch of an `if`.
        let errors = validator.iter_errors(&value);
        let fixes: Fixes = errors.filter_map(|error| fixes_for(&error)).flatten().collect();
        if fixes.is_empty() {
            return None;
        }
        for (pointer, fix) in fixes {
            apply(&mut value, &pointer, fix)?;
        }
        arguments::check_depth(&value).ok()?;
        if validator.is_valid(&value) {
            return Some(value);
        }
    }
    None
}

/// Returns the fixes for one error, or `None` if there is no single way to fix it.
fn fixes_for(error: &ValidationError<'_>) -> Option<Fixes> {
    let fix = match (error.kind(), &**error.instance()) {
        (_, Value::Null) => is_about_a_named_property(error).then_some(Fix::Remove)?,
        (Kind::AnyOf { context } | Kind::OneOfNotValid { context }, _) => {
            // All the alternatives that can be fixed must agree on how.
            let mut candidates = context.iter().filter_map(|errors| fixes_for_all(errors));
            let first = candidates.next()?;
            return candidates.all(|other| other == first).then_some(first);
        }
        (Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. }, Value::String(text)) => {
            Fix::Replace(parse_quoted(text.trim())?)
        }
        _ => return None,
    };
    Some(Fixes::from([(error.instance_path().as_str().to_owned(), fix)]))
}

/// Returns the fixes for all of `errors`, or `None` if any of them has no fix.
fn fixes_for_all(errors: &[ValidationError<'_>]) -> Option<Fixes> {
    let mut fixes = Fixes::new();
    for error in errors {
        fixes.extend(fixes_for(error)?);
    }
    Some(fixes)
}

/// Returns whether the schema names the property that `error` is about.
///
/// In a map whose keys the model chooses, `null` may mean "delete this key". Omitting the key would
/// change that meaning.
fn is_about_a_named_property(error: &ValidationError<'_>) -> bool {
    let name = error.instance_path().as_str().rsplit('/').next().unwrap_or_default();
    format!("{}/", error.evaluation_path()).contains(&format!("/properties/{name}/"))
}

/// Parses the content of a string that should have been another kind of JSON value.
fn parse_quoted(text: &str) -> Option<Value> {
    if matches!(text, "True" | "False") {
        return Some((text == "True").into());
    }
    if may_have_thousands_separator(text) {
        return None;
    }
    // A strict server does not accept `20.0` as an integer.
    if let Some(integer) = text.strip_suffix(".0").and_then(|digits| digits.parse::<i64>().ok()) {
        return Some(integer.into());
    }
    let value = serde_json::from_str(text).ok()?;
    arguments::check_numbers(text).ok()?;
    Some(value)
}

/// In many countries, `1.500` means fifteen hundred.
fn may_have_thousands_separator(text: &str) -> bool {
    let Some((before, after)) = text.trim_start_matches('-').split_once('.') else { return false };
    after.len() == 3 && before.parse::<u16>().is_ok_and(|number| (1..1_000).contains(&number))
}

/// Applies `fix` to the value at `pointer`. Returns `None` if there is no such value.
fn apply(arguments: &mut Value, pointer: &str, fix: Fix) -> Option<()> {
    match fix {
        Fix::Replace(value) => *arguments.pointer_mut(pointer)? = value,
        Fix::Remove => {
            let (parent, name) = pointer.rsplit_once('/')?;
            let name = name.replace("~1", "/").replace("~0", "~");
            arguments.pointer_mut(parent)?.as_object_mut()?.remove(&name)?;
        }
    }
    Some(())
}
