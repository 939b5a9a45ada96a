//! The terminal. Words from a model, a tool or a file pass through [`plain`] on their way to it.

mod batch;
mod editor;
mod follow;
mod keyboard;
mod modes;
mod progress;
mod questions;
mod screen;
mod signals;
mod stdin;

use std::{
    borrow::Cow,
    io::{self, Write},
    sync::LazyLock,
};

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anstyle::{AnsiColor, Style};
use parking_lot::Mutex;
use serde::Serialize;
use turnstep::Secrets;
use turnstep_text::{escape_controls, escape_controls_in_json};

pub(crate) use self::{
    batch::Line,
    follow::{Console, Mode},
    keyboard::command_in,
    modes::has_a_user,
    progress::{changes, tokens, took},
    signals::Signals,
    stdin::prompt_with_stdin,
};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const ACCENT: Style = AnsiColor::Cyan.on_default();
pub(crate) const WARN: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();

/// What nothing that we print may hold, whichever command prints it.
static SECRETS: LazyLock<Mutex<Secrets>> = LazyLock::new(Mutex::default);

pub(crate) fn mask_from_now_on(more: &Secrets) {
    let mut secrets = SECRETS.lock();
    *secrets = secrets.and(more);
}

/// Masks each secret, and shows each active character as an escape.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    let (mut shown, secrets) = (escape_controls(text), SECRETS.lock());
    if secrets.appear_in(&shown) {
        secrets.redact(shown.to_mut());
    }
    shown
}

/// The start of `text` on one line.
pub(crate) fn brief(text: &str, characters: usize) -> String {
    let mut line = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let start: String = line.by_ref().take(characters).collect();
    format!("{}{}", start.trim_end(), if line.any(|c| c != ' ') { "…" } else { "" })
}

/// Passes on the first `most` lines of `text`, and then one that counts the rest.
pub(crate) fn excerpt(text: &str, most: usize, mut show: impl FnMut(&str)) {
    text.lines().take(most).for_each(&mut show);
    if let rest @ 1.. = text.lines().count().saturating_sub(most) {
        show(&format!("… and {rest} more lines"));
    }
}

pub(crate) fn style_in_diff(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        _ => DIM,
    }
}

fn styled(stream: &impl RawStream, style: Style, text: &str) -> String {
    let style = if AutoStream::choice(stream) == ColorChoice::Never { PLAIN } else { style };
    format!("{style}{}{style:#}", plain(text))
}

/// A line on stdout.
pub(crate) fn print(style: Style, text: impl AsRef<str>) -> io::Result<()> {
    screen::write_line(io::stdout(), &styled(&io::stdout(), style, text.as_ref()))
}

/// One line of JSON on stdout.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut line = Vec::new();
    push_json(value, &mut line)?;
    io::stdout().write_all(&line)
}

fn push_json(value: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    let mut json = serde_json::to_string(value)?;
    SECRETS.lock().redact(&mut json);
    writeln!(out, "{}", escape_controls_in_json(&json))
}

/// A line on stderr. If that is gone, there is nobody to tell.
pub(crate) fn status(style: Style, text: &str) {
    let _ = screen::write_line(io::stderr(), &styled(&io::stderr(), style, text));
}

pub(crate) fn labelled(style: Style, label: &str, text: &str) {
    let label = styled(&io::stderr(), style.bold(), &format!("{label}:"));
    let _ = screen::write_line(io::stderr(), &format!("{label} {}", plain(text)));
}

pub(crate) fn warn(text: impl AsRef<str>) {
    labelled(WARN, "warning", text.as_ref());
}
