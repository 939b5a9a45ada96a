//! A command's output: decoded, masked, and only then cut, so that no secret survives in halves.

use std::mem;

use encoding_rs::{Decoder, UTF_8};
use turn_core::Secrets;

/// The most that one call reports as progress.
const MAX_NEWS: usize = 1 << 20;
/// Bounds the wait for an endless chain of secrets that overlap.
const MAX_HELD: usize = 64 * 1024;

pub(super) struct Output {
    decoder: Decoder,
    secrets: Secrets,
    /// Text that may yet turn out to be a secret.
    held: String,
    head: String,
    tail: String,
    half: usize,
    total: usize,
    news: String,
}

impl Output {
    /// Keeps about `room` bytes, from both ends.
    pub(super) fn new(room: usize, secrets: Secrets) -> Self {
        let (held, head, tail, news) = Default::default();
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { decoder, secrets, held, head, tail, half: room / 2, total: 0, news }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.decode(bytes, false);
        self.release(self.settled());
    }

    /// What has come since this was last called.
    pub(super) fn take_news(&mut self) -> String {
        mem::take(&mut self.news)
    }

    pub(super) fn finish(&mut self) -> String {
        self.decode(&[], true);
        self.release(self.held.len());
        self.trim_tail();
        let Self { head, tail, total, .. } = self;
        match *total - head.len() - tail.len() {
            0 => format!("{head}{tail}"),
            cut => format!("{head}\n[... {cut} bytes cut ...]\n{tail}"),
        }
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) {
        self.held.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(bytes, &mut self.held, is_last);
    }

    /// How much of the held text can be masked now, as no secret can reach across its end.
    fn settled(&self) -> usize {
        let text = self.held.as_bytes();
        let starts = |secret: &str, before: usize| before.saturating_sub(secret.len() - 1)..before;
        let unfinished = self.secrets.iter().filter_map(|secret| {
            starts(secret, text.len()).find(|start| secret.as_bytes().starts_with(&text[*start..]))
        });
        let mut end = unfinished.min().unwrap_or(text.len());
        // A whole secret may end with what another begins with, and then it has to wait too.
        let straddling = |end| {
            let found = self.secrets.iter().filter_map(|secret| {
                starts(secret, end).find(|start| text[*start..].starts_with(secret.as_bytes()))
            });
            found.min()
        };
        while let Some(start) = straddling(end).filter(|start| text.len() - start <= MAX_HELD) {
            end = start;
        }
        end
    }

    fn release(&mut self, length: usize) {
        let rest = self.held.split_off(length);
        let mut text = mem::replace(&mut self.held, rest);
        self.secrets.redact(&mut text);

        if let Some(left) = MAX_NEWS.checked_sub(self.total) {
            self.news += &text[..text.floor_char_boundary(left)];
            if text.len() > left {
                self.news += "\n[... the rest is not shown as it comes ...]\n";
            }
        }
        let (first, rest) =
            text.split_at(text.floor_char_boundary(self.half.saturating_sub(self.total)));
        self.head += first;
        self.tail += rest;
        self.total += text.len();
        // Trimming only now and then keeps small chunks from moving the whole tail each time.
        if self.tail.len() > 2 * self.half {
            self.trim_tail();
        }
    }

    fn trim_tail(&mut self) {
        self.tail.drain(..self.tail.ceil_char_boundary(self.tail.len().saturating_sub(self.half)));
    }
}
