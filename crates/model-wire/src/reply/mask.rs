//! Keeps a key that the provider echoes out of deltas and replies.

use std::mem;

use turn_core::{Part, Reply, Secrets};

/// Masks text that comes in pieces, by holding back an end that could be the start of a key.
#[derive(Default)]
pub(super) struct Mask {
    held: String,
}

impl Mask {
    /// Takes `piece`, and gives what is now safe to show.
    pub(super) fn push(&mut self, piece: &str, secrets: &Secrets) -> String {
        let mut text = mem::take(&mut self.held) + piece;
        secrets.redact(&mut text);
        if let Some(start) = secrets.iter().filter_map(|key| unfinished(&text, key)).min() {
            self.held = text.split_off(start);
        }
        text
    }

    /// Gives what was held back, once nothing more can follow it.
    pub(super) fn flush(&mut self) -> String {
        mem::take(&mut self.held)
    }
}

/// Where `text` ends in the start of `key`.
fn unfinished(text: &str, key: &str) -> Option<usize> {
    let mut starts = text.len().saturating_sub(key.len())..text.len();
    starts.find(|&start| text.get(start..).is_some_and(|end| key.starts_with(end)))
}

/// Masks every key in `reply`, but for those in arguments: a call must run as it was written.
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
        // Masking would break its signature, so it goes whole.
        native.take_if(|native| secrets.appear_in(&native.data.to_string()));
    }
    // A key that spans two parts shows once they are joined.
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
