use std::collections::HashSet;

use serde_json::Value;
use turn_core::{Delta, ModelError, ModelErrorKind, Native, Part, Reply, Secrets};

use super::{
    failure,
    mask::{self, Mask},
};

const MAX_REPLY: usize = 16 << 20;
const MAX_PARTS: usize = 4096;

/// A reply while it streams. It does what all wires share: deltas, masks, limits and call ids.
pub(super) struct Draft<'a> {
    pub(super) reply: Reply,
    origin: &'a str,
    secrets: &'a Secrets,
    on_delta: &'a mut (dyn FnMut(Delta) + Send),
    text: Mask,
    reasoning: Mask,
    size: usize,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        origin: &'a str,
        secrets: &'a Secrets,
        on_delta: &'a mut (dyn FnMut(Delta) + Send),
    ) -> Self {
        let (text, reasoning) = Default::default();
        Self { reply: Reply::default(), origin, secrets, on_delta, text, reasoning, size: 0 }
    }

    /// Marks `data` as this model's own.
    pub(super) fn native(&self, data: Value) -> Native {
        Native { origin: self.origin.to_owned(), data }
    }

    /// Counts `bytes` that a decoder is about to keep.
    pub(super) fn count(&mut self, bytes: usize) -> Result<(), ModelError> {
        self.size += bytes;
        Self::check_size(self.size)
    }

    /// Fails if a reply may not hold `bytes`.
    pub(super) fn check_size(bytes: usize) -> Result<(), ModelError> {
        if bytes > MAX_REPLY {
            return Err(failure::too_large("a reply", MAX_REPLY));
        }
        Ok(())
    }

    /// Fails if a decoder that holds `parts` may not add another.
    pub(super) fn check_room(parts: usize) -> Result<(), ModelError> {
        if parts >= MAX_PARTS {
            let message = format!("sent a reply of more than {MAX_PARTS} parts");
            return Err(ModelError::new(ModelErrorKind::Malformed, message));
        }
        Ok(())
    }

    /// Passes on more of the text.
    pub(super) fn show_text(&mut self, piece: &str) {
        if !piece.is_empty() {
            self.flush_reasoning();
            let text = self.text.push(piece, self.secrets);
            self.show(Delta::Text, text);
        }
    }

    /// Passes on more of the reasoning.
    pub(super) fn show_reasoning(&mut self, piece: &str) {
        let text = self.reasoning.push(piece, self.secrets);
        self.show(Delta::Reasoning, text);
    }

    /// The finished reply, with no key in its words and an id of its own on each call.
    pub(super) fn finish(mut self) -> Reply {
        self.flush_reasoning();
        let text = self.text.flush();
        self.show(Delta::Text, text);

        let mut reply = self.reply;
        mask::reply(&mut reply, self.secrets);
        reply.parts.retain(|part| !matches!(part, Part::Text { text, .. } if text.is_empty()));
        let mut ids = HashSet::new();
        for part in &mut reply.parts {
            if let Part::Call { call, .. } = part
                && (call.id.trim().is_empty() || !ids.insert(call.id.clone()))
            {
                // It is random because it must differ from the ids of earlier replies too.
                call.id = format!("call_{:016x}", fastrand::u64(..));
            }
        }
        reply
    }

    fn flush_reasoning(&mut self) {
        let text = self.reasoning.flush();
        self.show(Delta::Reasoning, text);
    }

    fn show(&mut self, delta: fn(String) -> Delta, text: String) {
        if !text.is_empty() {
            (self.on_delta)(delta(text));
        }
    }
}
