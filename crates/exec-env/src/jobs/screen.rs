//! Turns a command's output into the text that a terminal would show.
//!
//! Colours and other escape sequences are dropped, and text that is redrawn keeps only its last state.
//! Unlike in a real terminal, long lines are not wrapped, tabs are kept, and clearing the whole screen
//! erases nothing.

use std::{mem, ops::Range};

use memchr::{memchr, memchr3, memrchr, memrchr_iter};
use vte::{Params, Parser, Perform};

use crate::process::{TERMINAL_COLUMNS, TERMINAL_ROWS};

const BACKSPACE: u8 = 0x08;
/// Aborts an escape sequence.
const CANCEL: u8 = 0x18;
const ESCAPE: u8 = 0x1b;

/// The most text that can still be redrawn. This bounds the work for one escape sequence.
const MAX_SCREEN_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub(super) struct Screen {
    parser: Box<Parser>,
    /// Whether the current line has had a control character, so that its rest needs the parser.
    is_parsing: bool,
    lines: Lines,
}

impl Screen {
    /// Draws `output`, and returns the text that has scrolled off the screen.
    pub(super) fn push(&mut self, mut output: &str) -> String {
        while !output.is_empty() {
            output =
                if self.is_parsing { self.parse_line(output) } else { self.write_plain(output) };
        }
        self.lines.scroll();
        mem::take(&mut self.lines.scrolled)
    }

    /// Removes and returns the lines above the cursor.
    pub(super) fn take_finished_lines(&mut self) -> String {
        self.lines.scroll_to(self.lines.line_start);
        mem::take(&mut self.lines.scrolled)
    }

    /// Returns the text that is on the screen.
    pub(super) fn text(&self) -> &str {
        &self.lines.text
    }

    /// Returns whether the text before the cursor looks like a prompt, and not like progress.
    pub(super) fn is_at_prompt(&self) -> bool {
        let Lines { text, line_start, cursor, .. } = &self.lines;
        let line = text[*line_start..*cursor].trim_end();
        line.ends_with([':', '?', '>', '$', '#', ')', ']', '›', '❯']) && !line.ends_with("%]")
    }

    /// Returns how many bytes of text have been drawn so far, including newlines.
    pub(super) fn bytes_drawn(&self) -> usize {
        self.lines.bytes_drawn
    }

    /// Returns whether anything but white space and the expected echo has been drawn since
    /// [`expect_echo`](Self::expect_echo).
    pub(super) fn has_news(&self) -> bool {
        self.lines.has_news
    }

    /// Forgets the news so far, and expects the terminal to repeat `input` next.
    pub(super) fn expect_echo(&mut self, input: &str) {
        self.lines.has_news = false;
        self.lines.echo = input.chars().rev().filter(|it| is_visible(*it)).collect();
    }

    /// Returns whether visible text has been overwritten or erased since this was last called.
    pub(super) fn take_was_redrawn(&mut self) -> bool {
        mem::take(&mut self.lines.was_redrawn)
    }

    /// Writes the text before the first control character, and returns the rest.
    fn write_plain<'a>(&mut self, output: &'a str) -> &'a str {
        let control = memchr3(ESCAPE, b'\r', BACKSPACE, output.as_bytes());
        let (plain, rest) = output.split_at(control.unwrap_or(output.len()));
        self.lines.write(plain);
        self.is_parsing = control.is_some();
        rest
    }

    /// Parses the text before the first newline, and returns the rest.
    fn parse_line<'a>(&mut self, output: &'a str) -> &'a str {
        let newline = memchr(b'\n', output.as_bytes());
        let (line, rest) = output.split_at(newline.unwrap_or(output.len()));
        self.parser.advance(&mut self.lines, line.as_bytes());
        if newline.is_some() {
            // Otherwise a stray escape character in binary data could swallow all later output.
            self.parser.advance(&mut self.lines, &[CANCEL]);
            self.is_parsing = false;
        }
        rest
    }
}

/// The text on the screen, and the cursor in it. Every character counts as one column.
#[derive(Default)]
struct Lines {
    /// The text that has left the screen, and has not been taken yet.
    scrolled: String,
    text: String,
    /// The cursor's offset in `text`.
    cursor: usize,
    /// The offset at which the cursor's line starts.
    line_start: usize,
    /// The line and column that the cursor returns to.
    saved_cursor: Option<(usize, usize)>,
    bytes_drawn: usize,
    /// The visible characters of the input that the terminal has yet to repeat, in reverse.
    echo: Vec<char>,
    has_news: bool,
    was_redrawn: bool,
}

fn is_visible(character: char) -> bool {
    !character.is_whitespace() && !character.is_control()
}

impl Lines {
    /// Writes text that has no control characters, except for newlines.
    fn write(&mut self, text: &str) {
        self.bytes_drawn += text.len();
        let mut visible = text.chars().filter(|it| is_visible(*it));
        self.has_news = self.has_news || visible.any(|it| self.echo.pop() != Some(it));
        let mut characters = text.chars();
        while self.cursor < self.text.len() {
            match characters.next() {
                Some('\n') => self.next_line(),
                Some(character) => self.overwrite(character),
                None => return,
            }
        }
        let appended = characters.as_str();
        if let Some(newline) = memrchr(b'\n', appended.as_bytes()) {
            self.line_start = self.text.len() + newline + 1;
        }
        self.text.push_str(appended);
        self.cursor = self.text.len();
        if self.text.len() > 2 * MAX_SCREEN_BYTES {
            self.scroll();
        }
    }

    fn overwrite(&mut self, character: char) {
        let old = self.text[self.cursor..].chars().next().filter(|old| *old != '\n');
        self.was_redrawn |= old.is_some_and(|old| is_visible(old) && old != character);
        let old_end = self.cursor + old.map_or(0, char::len_utf8);
        self.text.replace_range(self.cursor..old_end, character.encode_utf8(&mut [0; 4]));
        self.cursor += character.len_utf8();
    }

    fn line_end(&self) -> usize {
        let newline = memchr(b'\n', &self.text.as_bytes()[self.cursor..]);
        newline.map_or(self.text.len(), |newline| self.cursor + newline)
    }

    fn column(&self) -> usize {
        self.text[self.line_start..self.cursor].chars().count()
    }

    fn next_line(&mut self) {
        let end = self.line_end();
        if end == self.text.len() {
            self.text.push('\n');
        }
        self.line_start = end + 1;
        self.cursor = self.line_start;
    }

    fn move_up(&mut self, rows: usize, column: usize) {
        let mut newlines = memrchr_iter(b'\n', &self.text.as_bytes()[..self.line_start]);
        self.line_start = newlines.nth(rows).map_or(0, |newline| newline + 1);
        self.move_to_column(column);
    }

    fn move_down(&mut self, rows: usize, column: usize) {
        for _ in 0..rows.min(TERMINAL_ROWS.into()) {
            self.next_line();
        }
        self.move_to_column(column);
    }

    /// Moves to `column` of the current line, which is padded with spaces if it is too short.
    fn move_to_column(&mut self, column: usize) {
        self.cursor = self.line_start;
        let end = self.line_end();
        let line = &self.text[self.line_start..end];
        if let Some((offset, _)) = line.char_indices().nth(column) {
            self.cursor += offset;
        } else {
            let padding = column.min(TERMINAL_COLUMNS.into()).saturating_sub(line.chars().count());
            self.text.insert_str(end, &" ".repeat(padding));
            self.cursor = end + padding;
        }
    }

    fn erase(&mut self, range: Range<usize>) {
        self.was_redrawn |= self.text.drain(range).any(is_visible);
    }

    /// Erases the rest of the line in mode 0, its start in mode 1, and otherwise all of it.
    fn erase_in_line(&mut self, mode: usize) {
        if mode != 1 {
            self.erase(self.cursor..self.line_end());
        }
        if mode != 0 {
            // The cursor keeps its column, but a line that is erased is nearly always drawn again
            // from its start. Padding would only be left behind as trailing spaces.
            self.erase(self.line_start..self.cursor);
            self.cursor = self.line_start;
        }
    }

    /// Starts an empty screen. The old text is kept above it, as it may hold an error.
    fn clear(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.scroll_to(self.text.len());
    }

    fn save_cursor(&mut self) {
        self.saved_cursor = Some((self.text[..self.line_start].lines().count(), self.column()));
    }

    fn restore_cursor(&mut self) {
        if let Some((row, column)) = self.saved_cursor {
            self.move_to(row, column);
        }
    }

    fn move_to(&mut self, row: usize, column: usize) {
        self.line_start = 0;
        self.cursor = 0;
        self.move_down(row, column);
    }

    /// Scrolls until the screen has no more than its rows, and no more than [`MAX_SCREEN_BYTES`].
    fn scroll(&mut self) {
        let mut newlines = memrchr_iter(b'\n', self.text.as_bytes());
        let first_row = newlines.nth(TERMINAL_ROWS.into()).map_or(0, |newline| newline + 1);
        let first_byte = self.text.len().saturating_sub(MAX_SCREEN_BYTES);
        self.scroll_to(first_row.max(self.text.ceil_char_boundary(first_byte)));
    }

    fn scroll_to(&mut self, offset: usize) {
        if offset == 0 {
            return;
        }
        self.scrolled.push_str(&self.text[..offset]);
        self.text.drain(..offset);
        self.cursor = self.cursor.saturating_sub(offset);
        self.line_start = self.line_start.saturating_sub(offset);
        self.saved_cursor = None;
    }
}

impl Perform for Lines {
    fn print(&mut self, character: char) {
        self.write(character.encode_utf8(&mut [0; 4]));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.cursor = self.line_start,
            b'\t' => self.write("\t"),
            BACKSPACE => {
                let previous = self.text[self.line_start..self.cursor].chars().next_back();
                self.cursor -= previous.map_or(0, char::len_utf8);
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        if !intermediates.is_empty() {
            return;
        }
        let param = |index| params.iter().nth(index).map_or(0, |param| usize::from(param[0]));
        let count = param(0).max(1);
        match action {
            'A' => self.move_up(count, self.column()),
            'B' => self.move_down(count, self.column()),
            'C' => self.move_to_column(self.column() + count),
            'D' => self.move_to_column(self.column().saturating_sub(count)),
            'E' => self.move_down(count, 0),
            'F' => self.move_up(count, 0),
            'G' => self.move_to_column(count - 1),
            'H' | 'f' if count == 1 && param(1) <= 1 => self.clear(),
            'H' | 'f' => self.move_to(count - 1, param(1).saturating_sub(1)),
            'J' if param(0) == 0 => self.erase(self.cursor..self.text.len()),
            'J' => self.clear(),
            'K' => self.erase_in_line(param(0)),
            's' => self.save_cursor(),
            'u' => self.restore_cursor(),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, action: u8) {
        match (intermediates, action) {
            ([], b'7') => self.save_cursor(),
            ([], b'8') => self.restore_cursor(),
            ([], b'M') => self.move_up(1, self.column()),
            ([], b'c') => self.clear(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn shown<'a>(pieces: impl IntoIterator<Item = &'a str>) -> String {
        let mut screen = Screen::default();
        let scrolled: String = pieces.into_iter().map(|piece| screen.push(piece)).collect();
        scrolled + screen.text()
    }

    #[test]
    fn output_is_shown_as_a_terminal_would_show_it() {
        let cases = [
            ("\x1b[1;31mred\x1b(B\x1b[m\tplain  \r\n", "red\tplain  \n"),
            ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07 \x1b[?25lend", "link end"),
            (" 9%\r10%\r天%\n", "天%%\n"),
            ("building\r\x1b[Kok\n", "ok\n"),
            ("building\x1b[2K\x1b[Gok\n", "ok\n"),
            ("wait |\x08/\x08-\n", "wait -\n"),
            ("top\na 1\nb 1\n\x1b[2Aa 22\nb 2\n", "top\na 22\nb 2\n"),
            ("top\na 1\nb 1\n\x1b[2F\x1b[Jdone\n", "top\ndone\n"),
            ("a\x1b7 1%\x1b8 2%\x1b[3Cb\x1b[2Dc", "a 2%  cb"),
            ("error\x1b[H\x1b[Jready\x1b[2;3Hx", "error\nready\n  x"),
            ("\x1b]never closed\nnext\n", "\nnext\n"),
            ("a\0b\x0c\n", "a\0b\x0c\n"),
        ];
        for (output, expected) in cases {
            assert_eq!(shown([output]), expected, "{output:?}");
        }
    }

    #[test]
    fn the_screen_stays_small_and_loses_nothing() {
        for output in ["é".repeat(200_000), "line\n".repeat(200_000)] {
            let mut screen = Screen::default();
            let scrolled = screen.push(&format!("\x1b[m{output}"));
            assert!(screen.text().len() <= MAX_SCREEN_BYTES);
            assert!(scrolled + screen.text() == output);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_short_output_looks_the_same_however_it_is_split(
            pieces in vec(select(&[
                "a", "é天", "\n", "\r", "\x08", "\x1b", "\x1b[", "2", ";", "A", "B", "C", "D", "G", "H",
                "J", "K", "1K", "m", "7", "8", "]",
            ][..]), 0..40),
        ) {
            let whole = shown([&*pieces.concat()]);
            prop_assume!(whole.lines().count() < usize::from(TERMINAL_ROWS));
            prop_assert!(!whole.contains(['\x1b', '\r', '\x08']));
            prop_assert_eq!(shown(pieces), whole);
        }
    }
}
