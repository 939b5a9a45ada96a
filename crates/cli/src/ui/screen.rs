//! Puts output above the line that is being typed, and over a line of passing progress.

use std::{
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use turnstep_text::escape_controls;

static SCREEN: Mutex<Screen> =
    Mutex::new(Screen { typing: None, held: Vec::new(), passing: 0, is_mid_line: false });

struct Screen {
    /// What the editor shows before its cursor, and what after.
    typing: Option<(String, String)>,
    /// Output that waits for the end of its line, or for the editor.
    held: Vec<u8>,
    /// How many columns the passing line may take.
    passing: usize,
    is_mid_line: bool,
}

pub(super) fn write_line(stream: impl Write + IsTerminal, line: &str) -> io::Result<()> {
    end_line();
    write(stream, &format!("{line}\n"))
}

/// Ends a line of the model's words that is still open, and says whether there was one.
pub(super) fn end_line() -> bool {
    let is_mid_line = SCREEN.lock().is_mid_line;
    is_mid_line && write(io::stdout(), "\n").is_ok()
}

pub(super) fn write(mut stream: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    if !stream.is_terminal() {
        return stream.write_all(text.as_bytes());
    }
    let screen = &mut *SCREEN.lock();
    screen.wipe();
    screen.is_mid_line = !text.ends_with('\n');
    let Some(line @ (before, after)) = &screen.typing else {
        return stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
    };
    screen.held.extend(text.as_bytes());
    // The editor has to find its cursor where it left it, which is simple only on one row.
    let row = format!("{before}{after}");
    let is_one_row = row.len() < width() && !row.contains(char::is_control);
    let Some(end) = screen.held.iter().rposition(|it| *it == b'\n').filter(|_| is_one_row) else {
        return Ok(());
    };
    let again = with_cursor(line);
    let lines: Vec<u8> = screen.held.drain(..=end).collect();
    io::stderr().write_all(&[b"\r\x1b[K", &lines[..], again.as_bytes()].concat())
}

/// Shows a line on stderr until anything else is written.
pub(super) fn passing(line: &str) {
    end_line();
    let mut screen = SCREEN.lock();
    screen.wipe();
    if screen.typing.is_none() {
        // No character takes more columns than it has bytes.
        screen.passing = line.floor_char_boundary(width() - 1);
        let _ = write!(io::stderr(), "{}\r", &line[..screen.passing]);
    }
}

/// Notes what the editor shows, or with `None` that it has closed.
pub(super) fn typing(line: Option<(String, String)>) {
    let mut screen = SCREEN.lock();
    screen.wipe();
    if line.is_none() && !screen.held.is_empty() {
        let _ = io::stderr().write_all(&std::mem::take(&mut screen.held));
    }
    screen.typing = line;
}

pub(super) fn is_typing() -> bool {
    SCREEN.lock().typing.is_some()
}

/// Shows the editor's line again, after a shell has had the terminal.
pub(super) fn redraw() {
    if let Some(line) = &SCREEN.lock().typing {
        let _ = write!(io::stderr(), "\r\x1b[K{}", with_cursor(line));
    }
}

fn with_cursor((before, after): &(String, String)) -> String {
    format!("{}\x1b7{}\x1b8", escape_controls(before), escape_controls(after))
}

pub(super) fn has_room(stream: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

pub(super) fn width() -> usize {
    let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
    if columns < 20 { 100 } else { columns.into() }
}

impl Screen {
    fn wipe(&mut self) {
        if self.passing > 0 {
            let _ = write!(io::stderr(), "{}\r", " ".repeat(std::mem::take(&mut self.passing)));
        }
    }
}
