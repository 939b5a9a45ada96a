//! Collects a command's output. Secrets are masked before the text is truncated, because truncation
//! could leave part of a secret that would no longer be recognised.

use std::mem;

use encoding_rs::{Decoder, UTF_8};
use turn_core::{Masker, Secrets};

/// The most output that one call reports as progress.
const MAX_PROGRESS_BYTES: usize = 1 << 20;

/// The start and the end of a command's output.
pub(super) struct Output {
    decoder: Decoder,
    masker: Masker,
    head: String,
    tail: String,
    /// How many bytes `head` and `tail` may each hold.
    max_part_bytes: usize,
    /// The length of all the masked output so far.
    total_bytes: usize,
    /// The output that has not yet been reported as progress.
    progress: String,
}

impl Output {
    /// Creates a buffer that keeps about `limit` bytes, half from each end of the output.
    pub(super) fn new(limit: usize, secrets: Secrets) -> Self {
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            masker: Masker::new(secrets),
            head: String::new(),
            tail: String::new(),
            max_part_bytes: limit / 2,
            total_bytes: 0,
            progress: String::new(),
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let text = self.decode(bytes, false);
        let masked = self.masker.push(&text);
        self.append(&masked);
    }

    /// Returns the output that has arrived since this was last called.
    pub(super) fn take_progress(&mut self) -> String {
        mem::take(&mut self.progress)
    }

    /// Returns the whole output, with a note in place of the part that was cut.
    pub(super) fn finish(&mut self) -> String {
        let text = self.decode(&[], true);
        let masked = self.masker.push(&text) + &self.masker.flush();
        self.append(&masked);
        self.trim_tail();
        let Self { head, tail, total_bytes, .. } = self;
        match *total_bytes - head.len() - tail.len() {
            0 => format!("{head}{tail}"),
            cut => format!("{head}\n[... {cut} bytes cut ...]\n{tail}"),
        }
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0);
        let mut text = String::with_capacity(capacity);
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        text
    }

    fn append(&mut self, text: &str) {
        if let Some(room) = MAX_PROGRESS_BYTES.checked_sub(self.total_bytes) {
            self.progress += &text[..text.floor_char_boundary(room)];
            if text.len() > room {
                self.progress += "\n[... the rest is not shown as it comes ...]\n";
            }
        }
        let room_in_head = self.max_part_bytes.saturating_sub(self.total_bytes);
        let (first, rest) = text.split_at(text.floor_char_boundary(room_in_head));
        self.head += first;
        self.tail += rest;
        self.total_bytes += text.len();
        // Trimming only occasionally keeps each small chunk from moving the whole tail.
        if self.tail.len() > 2 * self.max_part_bytes {
            self.trim_tail();
        }
    }

    fn trim_tail(&mut self) {
        self.tail.drain(
            ..self.tail.ceil_char_boundary(self.tail.len().saturating_sub(self.max_part_bytes)),
        );
    }
}
