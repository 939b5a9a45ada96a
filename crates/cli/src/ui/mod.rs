//! The terminal: everything that the CLI prints, and everything that the user types.

mod batch;
mod calls;
mod console;
mod editor;
mod format;
mod history;
pub(crate) mod jobs;
mod keyboard;
mod output;
mod progress;
mod questions;
mod screen;
mod signals;
mod spinner;
mod stdin;
mod style;
mod terminal;

pub(crate) use self::{
    batch::JsonLine,
    console::{Console, Mode},
    format::{excerpt, format_changes, format_duration, format_time, format_usage, one_line},
    keyboard::parse_slash_command,
    output::{labelled, mask_secrets, print, print_diff, print_json, status, warn},
    signals::Signals,
    stdin::prompt_with_stdin,
    style::{ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARN},
    terminal::is_interactive,
};
