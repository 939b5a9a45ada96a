#![doc = include_str!("../README.md")]

mod call;
mod diff;
mod figures;
mod index;
mod note;
mod page;
mod session;
mod settings;
mod step;
mod text;
mod turn;
mod world;

use std::io;

use turnstep::journal::Recording;
use turnstep_text::escape_controls;

/// Writes the page of a session, as UTF-8.
///
/// # Errors
///
/// Returns the error from `out` if writing to it or flushing it fails. Rendering the page cannot
/// fail.
pub fn write(recording: &Recording, mut out: impl io::Write) -> io::Result<()> {
    let page = page::page(&session::Session::of(recording)).into_string();
    // Our own markup has no control or bidi character, so this one call covers the session's text
    // wherever it stands.
    out.write_all(escape_controls(&page).as_bytes())?;
    out.flush()
}
