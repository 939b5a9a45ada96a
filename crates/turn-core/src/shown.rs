//! Text on its way to a person.

use std::{borrow::Cow, error::Error, iter::successors};

/// An error and its causes, on one line.
pub fn in_full(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |it| (*it).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// `text` with an escape for each character that a terminal would obey, or reorder the line for.
pub fn inert(text: &str) -> Cow<'_, str> {
    match text.contains(is_active) {
        true => escaped(&text.replace("\r\n", "\n"), |c| c.escape_default().to_string()).into(),
        false => text.into(),
    }
}

/// The same for JSON, which escapes only those below the space by itself. Its value stays the same.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    match json.is_ascii() && !json.contains('\x7f') {
        true => json.into(),
        false => escaped(json, |c| format!("\\u{:04x}", u32::from(c))).into(),
    }
}

fn escaped(text: &str, escape: fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { shown.push_str(&escape(c)) } else { shown.push(c) }
    }
    shown
}

fn is_active(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
