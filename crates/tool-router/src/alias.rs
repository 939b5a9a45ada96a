//! Renames arguments that a call passes under an alias.

use std::{collections::BTreeMap, mem};

use serde_json::{Map, Value};

/// Maps each alias to the advertised name of its argument.
pub(crate) type Aliases = BTreeMap<String, String>;

/// Replaces each alias among the keys of `arguments` with the advertised name, and returns whether
/// there was any.
///
/// Fails if one argument has different values under two of its names, since either could be intended.
pub(crate) fn resolve(
    aliases: &Aliases,
    arguments: &mut Map<String, Value>,
) -> Result<bool, String> {
    if !aliases.keys().any(|alias| arguments.contains_key(alias)) {
        return Ok(false);
    }
    // The map is rebuilt so that the arguments keep their order.
    for (key, value) in mem::take(arguments) {
        let name = aliases.get(&key).unwrap_or(&key);
        let slot = arguments.entry(name).or_insert(Value::Null);
        if slot.is_null() {
            *slot = value;
        } else if !value.is_null() && *slot != value {
            return Err(format!(
                "the argument `{name}` has different values under two names. Send only `{name}`"
            ));
        }
    }
    Ok(true)
}
