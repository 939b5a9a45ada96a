//! Prepares a command's output for the user, who reads it as it arrives.

use std::mem;

use turn_core::{Masker, Secrets};

use super::screen::Screen;

/// The most output that one call reports as progress.
const MAX_BYTES_PER_CALL: usize = 1 << 20;

/// A command's output as a stream of plain text, to which text can only be added.
///
/// A line that is redrawn, such as a progress bar, appears as it was first seen, and then once more
/// when it is finished.
pub(super) struct ProgressText {
    screen: Screen,
    masker: Masker,
    /// The lines that have left the screen, and have not been taken yet.
    finished: String,
    /// The start of the next text, which was taken while its line was unfinished.
    taken: String,
    /// How much output has arrived during the current call.
    bytes_in_call: usize,
    /// Whether output has been skipped, and no new line has begun since.
    is_skipping: bool,
    /// The masked text before the output that was skipped.
    before_skip: String,
    secrets: Secrets,
}

impl ProgressText {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            screen: Screen::default(),
            masker: Masker::new(secrets.clone()),
            finished: String::new(),
            taken: String::new(),
            bytes_in_call: 0,
            is_skipping: false,
            before_skip: String::new(),
            secrets,
        }
    }

    pub(super) fn push(&mut self, mut output: &str) {
        self.bytes_in_call = self.bytes_in_call.saturating_add(output.len());
        if self.bytes_in_call > MAX_BYTES_PER_CALL {
            return self.skip();
        }
        if self.is_skipping {
            // The rest of this line may begin with the second half of a secret.
            let Some((_, next_lines)) = output.split_once('\n') else { return };
            output = next_lines;
            self.is_skipping = false;
        }
        self.finished += &self.screen.push(output);
    }

    /// Ends the text with a note. What the masker holds back may be half of a secret, and is dropped.
    fn skip(&mut self) {
        if !self.is_skipping {
            let before_skip =
                self.take_new(true) + "\n[... the rest is not shown as it comes ...]\n";
            let bytes_in_call = self.bytes_in_call;
            *self = Self {
                is_skipping: true,
                before_skip,
                bytes_in_call,
                ..Self::new(self.secrets.clone())
            };
        }
    }

    /// Returns the text that is new.
    pub(super) fn take(&mut self) -> String {
        self.take_new(false)
    }

    /// Returns the text that is new at the end of a call. With `is_last`, nothing is held back as the
    /// possible start of a secret.
    pub(super) fn finish_call(&mut self, is_last: bool) -> String {
        self.bytes_in_call = 0;
        let text = self.take_new(true);
        if is_last { text + &self.masker.flush() } else { text }
    }

    fn take_new(&mut self, includes_redrawn_line: bool) -> String {
        let finished = mem::take(&mut self.finished) + &self.screen.take_finished_lines();
        let has_finished_line = !finished.is_empty();
        let text = finished + self.screen.text();
        let new = match text.strip_prefix(&self.taken) {
            Some(added) => added.to_owned(),
            None if has_finished_line || includes_redrawn_line => format!("\n{text}"),
            None => return mem::take(&mut self.before_skip),
        };
        self.screen.text().clone_into(&mut self.taken);
        mem::take(&mut self.before_skip) + &self.masker.push(&new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_line_is_streamed_and_a_redrawn_one_appears_twice() {
        let mut progress = ProgressText::new(Secrets::default());
        let taken = ["test ", "..", ".\n1%", "\r2%", "\r3%\nok"].map(|output| {
            progress.push(output);
            progress.take()
        });
        assert_eq!(taken, ["test ", "..", ".\n1%", "", "\n3%\nok"]);
    }
}
