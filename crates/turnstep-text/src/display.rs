//! Prepares text to be shown to a person.

use std::{borrow::Cow, error::Error, iter::successors};

/// Returns the message of `error` followed by those of its causes, separated by colons.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    let chain = successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Escapes each character that a terminal would obey, or that would reorder the line. Newlines and
/// tabs are kept.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    escape_with(&text.replace("\r\n", "\n"), |c| c.escape_default().to_string()).into()
}

/// Escapes the same characters in JSON text, without changing its value. A JSON serializer escapes
/// only those below the space.
pub fn escape_controls_in_json(json: &str) -> Cow<'_, str> {
    if json.is_ascii() && !json.contains('\x7f') {
        return json.into();
    }
    escape_with(json, |c| format!("\\u{:04x}", u32::from(c))).into()
}

fn escape_with(text: &str, escape: fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) { escaped.push_str(&escape(c)) } else { escaped.push(c) }
    }
    escaped
}

fn is_control(c: char) -> bool {
    let reorders_the_line = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders_the_line || c.is_control() && !matches!(c, '\n' | '\t')
}
