//! Shares the bottom row of the terminal between output, the line editor and the status line.
//!
//! Output erases the status line, and is inserted above a line that is being edited.

use std::{
    io::{self, IsTerminal, Write},
    mem,
    os::fd::AsFd,
};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use turnstep_text::escape_controls;

use super::{DIM, output::styled};

/// Moves to the start of the row and erases it.
const ERASE_ROW: &str = "\r\x1b[K";
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";

static SCREEN: Mutex<Screen> = Mutex::new(Screen {
    editor_line: None,
    pending: Vec::new(),
    status_width: 0,
    is_mid_line: false,
});

struct Screen {
    /// What the editor shows, while it is open.
    editor_line: Option<EditorLine>,
    /// Output that cannot be inserted above the editor yet.
    pending: Vec<u8>,
    /// An upper bound for the columns that the status line covers, or 0 if none is shown.
    status_width: usize,
    /// Whether the last output did not end with a newline.
    is_mid_line: bool,
}

/// The editor's prompt and text, split at the cursor.
pub(super) struct EditorLine {
    pub(super) before_cursor: String,
    pub(super) after_cursor: String,
}

/// Writes `line` on a row of its own.
pub(super) fn write_line(stream: impl Write + IsTerminal, line: &str) -> io::Result<()> {
    end_line();
    write(stream, &format!("{line}\n"))
}

/// Ends an unfinished line of the model's text, and returns whether there was one.
pub(super) fn end_line() -> bool {
    let is_mid_line = SCREEN.lock().is_mid_line;
    is_mid_line && write(io::stdout(), "\n").is_ok()
}

/// Writes `text`. While the editor is open, only complete lines appear, and they go above it.
pub(super) fn write(mut stream: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    if !stream.is_terminal() {
        return stream.write_all(text.as_bytes());
    }
    let screen = &mut *SCREEN.lock();
    screen.erase_status_line();
    screen.is_mid_line = !text.ends_with('\n');
    let Some(editor_line) = &screen.editor_line else {
        stream.write_all(text.as_bytes())?;
        return stream.flush();
    };

    screen.pending.extend(text.as_bytes());
    // The editor must find its cursor where it left it, which is simple to arrange only on one row.
    if editor_line.fits_on_one_row()
        && let Some(end) = screen.pending.iter().rposition(|&byte| byte == b'\n')
    {
        let lines: Vec<u8> = screen.pending.drain(..=end).collect();
        let bytes = [ERASE_ROW.as_bytes(), &lines, editor_line.render().as_bytes()].concat();
        io::stderr().write_all(&bytes)?;
    }
    Ok(())
}

/// Shows a sanitized `line` on stderr until anything else is written. This does nothing while the
/// bottom row holds the editor or an unfinished line of text.
pub(super) fn set_status_line(line: &str) {
    let mut screen = SCREEN.lock();
    if screen.editor_line.is_some() || screen.is_mid_line {
        return;
    }
    if !is_writable(&io::stderr()) {
        // A stopped terminal must not block the turn.
        return;
    }
    // No character takes more columns than it has bytes, so this cannot wrap.
    let line = &line[..line.floor_char_boundary(width() - 1)];
    // One write replaces the old line, so that it does not flicker.
    let replacement = screen.take_eraser() + &styled(&io::stderr(), DIM, line) + "\r";
    screen.status_width = line.len();
    let _ = io::stderr().write_all(replacement.as_bytes());
}

pub(super) fn clear_status_line() {
    SCREEN.lock().erase_status_line();
}

/// Records what the editor shows. `None` means that it has closed, which releases pending output.
pub(super) fn set_editor_line(line: Option<EditorLine>) {
    let mut screen = SCREEN.lock();
    screen.erase_status_line();
    if line.is_none() && !screen.pending.is_empty() {
        let _ = io::stderr().write_all(&mem::take(&mut screen.pending));
    }
    screen.editor_line = line;
}

pub(super) fn is_editing() -> bool {
    SCREEN.lock().editor_line.is_some()
}

/// Draws the editor's line again, after a shell has used the terminal.
pub(super) fn redraw_editor_line() {
    if let Some(line) = &SCREEN.lock().editor_line {
        let _ = write!(io::stderr(), "{ERASE_ROW}{}", line.render());
    }
}

/// Returns whether `stream` accepts some output right now, without blocking.
pub(super) fn is_writable(stream: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

/// Returns the terminal's width, or a default if it reports none or one too narrow to be useful.
pub(super) fn width() -> usize {
    let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
    if columns < 20 { 100 } else { columns.into() }
}

impl Screen {
    fn erase_status_line(&mut self) {
        let _ = io::stderr().write_all(self.take_eraser().as_bytes());
    }

    /// Forgets the status line, and returns the text that erases it. That text is only spaces, so
    /// that output under `NO_COLOR` has no escape codes.
    fn take_eraser(&mut self) -> String {
        match mem::take(&mut self.status_width) {
            0 => String::new(),
            columns => " ".repeat(columns.min(width() - 1)) + "\r",
        }
    }
}

impl EditorLine {
    fn fits_on_one_row(&self) -> bool {
        let text = format!("{}{}", self.before_cursor, self.after_cursor);
        text.len() < width() && !text.contains(char::is_control)
    }

    /// Returns the text that draws this line and leaves the cursor in its place.
    fn render(&self) -> String {
        let before = escape_controls(&self.before_cursor);
        let after = escape_controls(&self.after_cursor);
        format!("{before}{SAVE_CURSOR}{after}{RESTORE_CURSOR}")
    }
}
