//! Masks keys in deltas and replies, in case the provider echoes one.

use std::mem;

use turn_core::{Part, Reply, Secrets};

/// Masks text that arrives in pieces. It holds back any suffix that could be the start of a key.
#[derive(Default)]
pub(super) struct Mask {
    held: String,
}

impl Mask {
    /// Adds `piece`, and returns the text that is now safe to show.
    pub(super) fn push(&mut self, piece: &str, secrets: &Secrets) -> String {
        let mut text = mem::take(&mut self.held) + piece;
        secrets.redact(&mut text);
        if let Some(start) = secrets.iter().filter_map(|key| find_partial_key(&text, key)).min() {
            self.held = text.split_off(start);
        }
        text
    }

    /// Returns the text that was held back. Call this once no more text can follow it.
    pub(super) fn flush(&mut self) -> String {
        mem::take(&mut self.held)
    }
}

/// Returns the index of the longest suffix of `text` that is a prefix of `key`.
fn find_partial_key(text: &str, key: &str) -> Option<usize> {
    let mut starts = text.len().saturating_sub(key.len())..text.len();
    starts.find(|&start| text.get(start..).is_some_and(|end| key.starts_with(end)))
}

/// Masks every key in `reply`, except in a call's arguments, because a call must run as it was
/// written.
pub(super) fn reply(reply: &mut Reply, secrets: &Secrets) {
    if secrets.iter().next().is_none() {
        return;
    }
    for part in &mut reply.parts {
        let native = match part {
            Part::Text { text, native } | Part::Reasoning { text, native } => {
                secrets.redact(text);
                native
            }
            Part::Call { call, native } => {
                secrets.redact(&mut call.id);
                secrets.redact(&mut call.name);
                native
            }
            _ => continue,
        };
        // Masking native data would break its signature, so data that contains a key is dropped.
        native.take_if(|native| secrets.appear_in(&native.data.to_string()));
    }
    // A key that spans two parts is visible only once they are joined. In that case, the first text
    // part receives all of the masked text, and the others become empty.
    let mut joined = reply.to_text();
    if secrets.appear_in(&joined) {
        secrets.redact(&mut joined);
        for part in &mut reply.parts {
            if let Part::Text { text, .. } = part {
                *text = mem::take(&mut joined);
            }
        }
    }
}
