use std::collections::HashSet;

use serde_json::Value;
use turn_core::{Delta, ModelError, ModelErrorKind, Native, Part, Reply, Secrets, Usage};

use super::{
    failure,
    mask::{self, Mask},
    stop,
};

const MAX_REPLY: usize = 16 << 20;
const MAX_PARTS: usize = 4096;

/// A reply while it streams. It does what all wires share: deltas, masks, limits and call ids.
pub(super) struct Draft<'a> {
    pub(super) reply: Reply,
    /// Why the reply ended, in the provider's word. Some give none.
    pub(super) stop: Option<String>,
    /// Calls that were announced, for a wire that gives only the finished ones as parts.
    pub(super) calls_begun: usize,
    origin: &'a str,
    secrets: &'a Secrets,
    on_delta: &'a mut (dyn FnMut(Delta) + Send),
    text: Mask,
    reasoning: Mask,
    size: usize,
    has_shown: bool,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        origin: &'a str,
        secrets: &'a Secrets,
        on_delta: &'a mut (dyn FnMut(Delta) + Send),
    ) -> Self {
        let (reply, stop, calls_begun, text, reasoning, size, has_shown) = Default::default();
        Self {
            reply,
            stop,
            calls_begun,
            origin,
            secrets,
            on_delta,
            text,
            reasoning,
            size,
            has_shown,
        }
    }

    /// Marks `data` as this model's own.
    pub(super) fn native(&self, data: Value) -> Native {
        Native::new(self.origin, data)
    }

    /// Counts `bytes` that a decoder is about to keep.
    pub(super) fn count(&mut self, bytes: usize) -> Result<(), ModelError> {
        self.size += bytes;
        Self::check_size(self.size)
    }

    /// Takes the provider's count so far, and passes it on.
    pub(super) fn count_tokens(&mut self, usage: Usage) {
        if std::mem::replace(&mut self.reply.usage, usage) != usage {
            (self.on_delta)(Delta::Usage(usage));
        }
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

    /// Whether any of the reply has come, and so will be paid for.
    pub(super) fn has_begun(&self) -> bool {
        self.has_shown || self.size > 0 || self.calls_begun > 0
    }

    /// The reply if it is finished, with no key in its words and an id of its own on each call.
    pub(super) fn finish(&mut self) -> Result<Reply, ModelError> {
        let calls = self.reply.calls().count();
        if let Some(reason) = &self.stop
            && let Err(error) = stop::check(reason, &self.reply, calls + self.calls_begun > 0)
        {
            // The model will continue this text, so none of it may stay behind in the mask.
            if error.kind == ModelErrorKind::Truncated {
                self.flush_text();
            }
            return Err(error);
        }
        if calls < self.calls_begun {
            return Err(failure::ended_early());
        }
        self.flush_reasoning();
        self.flush_text();

        let mut reply = std::mem::take(&mut self.reply);
        mask::reply(&mut reply, self.secrets);
        reply.parts.retain(|part| !matches!(part, Part::Text { text, .. } if text.is_empty()));
        if self.stop.as_deref() == Some("stop_sequence") && reply.to_text().is_empty() {
            reply.parts.push(Part::text(""));
        }
        let mut ids = HashSet::new();
        for part in &mut reply.parts {
            if let Part::Call { call, .. } = part
                && (call.id.trim().is_empty() || !ids.insert(call.id.clone()))
            {
                // It is random because it must differ from the ids of earlier replies too.
                call.id = format!("call_{:016x}", fastrand::u64(..));
            }
        }
        Ok(reply)
    }

    fn flush_text(&mut self) {
        let text = self.text.flush();
        self.show(Delta::Text, text);
    }

    fn flush_reasoning(&mut self) {
        let text = self.reasoning.flush();
        self.show(Delta::Reasoning, text);
    }

    fn show(&mut self, delta: fn(String) -> Delta, text: String) {
        if !text.is_empty() {
            self.has_shown = true;
            (self.on_delta)(delta(text));
        }
    }
}
