//! Collects the output that nobody has read yet, in bounded memory.

use std::mem;

use tool_router::MAX_RESULT_BYTES;
use turn_core::{Masker, Secrets};

use super::screen::Screen;

/// The most unread output that is kept. The rest of a result is left for its status and its notes.
const MAX_OUTPUT_BYTES: usize = MAX_RESULT_BYTES - 64 * 1024;
/// How far the text may exceed that limit. Trimming it for each piece would move too much memory.
const SLACK_BYTES: usize = 2 << 20;
/// How much of a possible secret is shown at the end of a prompt, which would otherwise lose it.
pub(super) const TOLERATED_BYTES: usize = 3;

/// A command's output as a terminal would show it. Secrets are masked after the escape sequences that
/// could split them are gone, and before anything is cut.
pub(super) struct Transcript {
    pub(super) screen: Screen,
    masker: Masker,
    /// The unread text that has left the screen.
    text: String,
    /// How many bytes have been dropped from the middle of `text`.
    dropped_bytes: usize,
    /// How many bytes the screen had drawn when the output was last taken.
    drawn_when_taken: usize,
}

impl Transcript {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            screen: Screen::default(),
            masker: Masker::new(secrets),
            text: String::new(),
            dropped_bytes: 0,
            drawn_when_taken: 0,
        }
    }

    pub(super) fn push(&mut self, output: &str) {
        let scrolled = self.screen.push(output);
        self.text += &self.masker.push(&scrolled);
        if self.text.len() > MAX_OUTPUT_BYTES + SLACK_BYTES {
            self.drop_middle();
        }
    }

    /// Removes and returns all unread output, and the number of bytes that were dropped from it.
    ///
    /// An unfinished line, such as a prompt, stays on the screen. It is returned again once it has
    /// changed. With `is_last`, nothing is held back as the possible start of a secret.
    pub(super) fn take_all(&mut self, is_last: bool) -> (String, usize) {
        self.text += &self.masker.push(&self.screen.take_finished_lines());
        let drawn = self.screen.bytes_drawn();
        if mem::replace(&mut self.drawn_when_taken, drawn) != drawn {
            let mut masker = self.masker.clone().tolerating(TOLERATED_BYTES);
            self.text += &masker.push(self.screen.text());
            if is_last {
                self.text += &masker.flush();
            }
        }
        self.drop_middle();
        let dropped_bytes = mem::take(&mut self.dropped_bytes);
        if dropped_bytes > 0 {
            self.text
                .insert_str(self.middle(), &format!("\n[... {dropped_bytes} bytes lost ...]\n"));
        }
        (mem::take(&mut self.text), dropped_bytes)
    }

    /// Returns the offset at which text is dropped.
    fn middle(&self) -> usize {
        // A character that spans this offset is kept, so the offset is the same after each drop.
        self.text.ceil_char_boundary(MAX_OUTPUT_BYTES / 2)
    }

    fn drop_middle(&mut self) {
        let excess = self.text.len().saturating_sub(MAX_OUTPUT_BYTES);
        if excess > 0 {
            let dropped = self.middle()..self.text.ceil_char_boundary(self.middle() + excess);
            self.dropped_bytes += dropped.len();
            self.text.drain(dropped);
        }
    }
}
