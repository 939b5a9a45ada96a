//! Prints lines to stdout and stderr, with secrets masked and control characters escaped.

use std::{
    borrow::Cow,
    io::{self, Write},
    sync::LazyLock,
};

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anstyle::Style;
use parking_lot::Mutex;
use serde::Serialize;
use turnstep::Secrets;
use turnstep_text::{escape_controls, escape_controls_in_json};

use super::{PLAIN, WARN, screen, style::diff_style};

/// The secrets that are masked in the output of every command.
static SECRETS: LazyLock<Mutex<Secrets>> = LazyLock::new(Mutex::default);

/// Masks these secrets in everything that is printed from now on.
pub(crate) fn mask_secrets(more: &Secrets) {
    let mut secrets = SECRETS.lock();
    *secrets = secrets.and(more);
}

/// Masks secrets and escapes control characters. All text from a model, a tool or a file must pass
/// through this function on its way to the terminal.
pub(super) fn sanitize(text: &str) -> Cow<'_, str> {
    let mut text = escape_controls(text);
    let secrets = SECRETS.lock();
    if secrets.appear_in(&text) {
        secrets.redact(text.to_mut());
    }
    text
}

/// Prints a line to stdout.
pub(crate) fn print(style: Style, text: impl AsRef<str>) -> io::Result<()> {
    screen::write_line(io::stdout(), &styled(&io::stdout(), style, text.as_ref()))
}

/// Prints a unified diff to stdout, with `indent` before each line.
pub(crate) fn print_diff(indent: &str, diff: &str) -> io::Result<()> {
    for line in diff.lines() {
        print(diff_style(line), format!("{indent}{line}"))?;
    }
    Ok(())
}

/// Prints one line of JSON to stdout.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    append_json_line(value, &mut line)?;
    io::stdout().write_all(&line)
}

pub(super) fn append_json_line(value: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    let mut json = serde_json::to_string(value)?;
    SECRETS.lock().redact(&mut json);
    writeln!(out, "{}", escape_controls_in_json(&json))
}

/// Prints a line to stderr. A failure is ignored, because there is nowhere left to report it.
pub(crate) fn status(style: Style, text: &str) {
    let _ = screen::write_line(io::stderr(), &styled(&io::stderr(), style, text));
}

/// Prints `label: text` to stderr. The style applies only to the label.
pub(crate) fn labelled(style: Style, label: &str, text: &str) {
    let label = styled(&io::stderr(), style.bold(), &format!("{label}:"));
    let _ = screen::write_line(io::stderr(), &format!("{label} {}", sanitize(text)));
}

pub(crate) fn warn(text: impl AsRef<str>) {
    labelled(WARN, "warning", text.as_ref());
}

/// Sanitizes `text`, and applies `style` to it if `stream` should get colours.
pub(super) fn styled(stream: &impl RawStream, style: Style, text: &str) -> String {
    let style = if AutoStream::choice(stream) == ColorChoice::Never { PLAIN } else { style };
    format!("{style}{}{style:#}", sanitize(text))
}
