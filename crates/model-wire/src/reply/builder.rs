//! Collects a reply while it streams.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
};

use serde_json::Value;
use turn_core::{
    Delta, JsonMasker, Masker, ModelError, ModelErrorKind, Native, Part, Reply, Secrets, ToolCall,
    Usage,
};

use super::{
    mask, stop,
    think_tags::{Split, ThinkTags},
};
use crate::{
    failure,
    request::{IN_THINK_TAGS, Target, call_id},
};

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_PARTS: usize = 4096;

/// A reply that a decoder is filling in. The builder does the work that is the same on all wires: it
/// passes on deltas, masks keys, enforces limits and repairs call ids.
pub(crate) struct ReplyBuilder<'a> {
    pub(crate) reply: Reply,
    /// The provider's word for why the reply ended. Some providers send none.
    pub(crate) stop_reason: Option<String>,
    /// The provider's explanation of that reason, such as the policy behind a refusal.
    pub(crate) stop_details: Option<String>,
    /// How many calls were announced, on a wire that adds a call to the reply only when it is done.
    pub(crate) calls_begun: usize,
    target: &'a Target,
    secrets: &'a Secrets,
    on_delta: &'a mut (dyn FnMut(Delta) + Send),
    /// This is `None` for a model that never uses `<think>` tags.
    think_tags: Option<ThinkTags>,
    text_mask: Masker,
    reasoning_mask: Masker,
    /// The calls whose arguments are streaming, keyed by their position among the reply's calls.
    streaming_calls: BTreeMap<usize, StreamingCall>,
    /// The number of bytes that the decoder holds.
    size: usize,
    has_shown_anything: bool,
    /// Whether the model has produced anything since [`take_progress`](Self::take_progress).
    has_progressed: bool,
}

struct StreamingCall {
    id: String,
    name: String,
    mask: JsonMasker,
}

impl<'a> ReplyBuilder<'a> {
    pub(crate) fn new(
        target: &'a Target,
        secrets: &'a Secrets,
        on_delta: &'a mut (dyn FnMut(Delta) + Send),
    ) -> Self {
        Self {
            reply: Reply::default(),
            stop_reason: None,
            stop_details: None,
            calls_begun: 0,
            target,
            secrets,
            on_delta,
            think_tags: target.profile.think_tags.then(ThinkTags::default),
            text_mask: Masker::new(secrets.clone()),
            reasoning_mask: Masker::new(secrets.clone()),
            streaming_calls: BTreeMap::new(),
            size: 0,
            has_shown_anything: false,
            has_progressed: false,
        }
    }

    /// Marks `data` as this model's own.
    pub(crate) fn native(&self, data: Value) -> Native {
        Native::new(&self.target.origin.name, data)
    }

    /// Counts `bytes` that a decoder is about to keep, and fails if the reply is now too large.
    pub(crate) fn count_bytes(&mut self, bytes: usize) -> Result<(), ModelError> {
        self.has_progressed |= bytes > 0;
        self.size += bytes;
        Self::check_size(self.size)
    }

    /// Discards the parts so far, and the count of their bytes, so that they can be added again.
    pub(crate) fn clear_parts(&mut self) {
        self.reply.parts.clear();
        self.size = 0;
    }

    /// Stores the provider's count so far, and passes it on if it has changed.
    pub(crate) fn set_usage(&mut self, usage: Usage) {
        if mem::replace(&mut self.reply.usage, usage) != usage {
            (self.on_delta)(Delta::Usage(usage));
        }
    }

    /// Fails if a reply may not hold `bytes`.
    pub(crate) fn check_size(bytes: usize) -> Result<(), ModelError> {
        if bytes > MAX_REPLY_BYTES {
            return Err(failure::too_large("a reply", MAX_REPLY_BYTES));
        }
        Ok(())
    }

    /// Fails if a decoder that holds `parts` parts may not add another.
    pub(crate) fn check_room(parts: usize) -> Result<(), ModelError> {
        if parts >= MAX_PARTS {
            let message = format!("sent a reply of more than {MAX_PARTS} parts");
            return Err(ModelError::new(ModelErrorKind::Malformed, message));
        }
        Ok(())
    }

    /// Passes on the next piece of the reply's text.
    pub(crate) fn show_text(&mut self, piece: &str) {
        match &mut self.think_tags {
            Some(tags) => {
                let split = tags.push(piece);
                self.show_split(&split);
            }
            None => self.show_answer(piece),
        }
    }

    /// Passes on the next piece of the reasoning.
    pub(crate) fn show_reasoning(&mut self, piece: &str) {
        if !piece.is_empty() {
            let text = self.reasoning_mask.push(piece);
            self.send_delta(Delta::Reasoning, text);
        }
    }

    /// Passes on the next piece of the arguments of the reply's call at `index`.
    pub(crate) fn show_arguments(&mut self, index: usize, id: &str, name: &str, piece: &str) {
        if piece.is_empty() {
            return;
        }
        if !self.streaming_calls.contains_key(&index) {
            // What the model wrote before the call is complete, and should be shown first.
            self.flush_reasoning();
            self.flush_text();
            let mask = JsonMasker::new(self.secrets.clone());
            let (id, name) = (self.masked(id), self.masked(name));
            self.streaming_calls.insert(index, StreamingCall { id, name, mask });
        }
        self.send_arguments(index, |mask| mask.push(piece));
    }

    /// Announces a call of one of the provider's own tools.
    pub(crate) fn show_provider_call(&mut self, mut call: ToolCall) {
        self.flush_reasoning();
        mask::provider_call(&mut call, self.secrets);
        self.has_shown_anything = true;
        (self.on_delta)(Delta::ProviderCall(call));
    }

    /// Notes that the model has produced something that the decoder does not keep.
    pub(crate) fn note_progress(&mut self) {
        self.has_progressed = true;
    }

    /// Returns whether the model has produced anything since the last call. If not, the events in
    /// between were only keep-alives, whatever they were called.
    pub(crate) fn take_progress(&mut self) -> bool {
        mem::take(&mut self.has_progressed)
    }

    /// Returns whether any part of the reply has arrived, and will therefore be billed.
    pub(crate) fn has_begun(&self) -> bool {
        self.has_shown_anything || self.size > 0 || self.calls_begun > 0
    }

    /// Returns the reply if the model has finished it.
    pub(crate) fn finish(&mut self) -> Result<Reply, ModelError> {
        self.extract_think_block();
        let calls = self.reply.calls().count();
        if let Some(reason) = &self.stop_reason
            && let Err(mut error) = stop::check(reason, &self.reply, calls + self.calls_begun > 0)
        {
            if let Some(details) = &self.stop_details {
                error.message += &format!(": {details}");
            }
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
        for index in Vec::from_iter(self.streaming_calls.keys().copied()) {
            self.send_arguments(index, JsonMasker::flush);
        }

        let mut reply = mem::take(&mut self.reply);
        reply.is_paused = self.stop_reason.as_deref() == Some(stop::PAUSED) && calls == 0;
        mask::reply(&mut reply, self.secrets);
        reply.parts.retain(|part| !matches!(part, Part::Text { text, .. } if text.is_empty()));
        if self.stop_reason.as_deref() == Some("stop_sequence") && reply.to_text().is_empty() {
            reply.parts.push(Part::text(""));
        }
        self.settle_call_ids(&mut reply);
        Ok(reply)
    }

    /// Turns a `<think>` block at the start of the text into a reasoning part.
    fn extract_think_block(&mut self) {
        let Some(mut tags) = self.think_tags.take() else { return };
        self.show_split(&tags.flush());

        let native = Some(self.native(IN_THINK_TAGS.into()));
        let parts = &mut self.reply.parts;
        if let Some(index) = parts.iter().position(|part| matches!(part, Part::Text { .. }))
            && let Part::Text { text, .. } = &mut parts[index]
            && let Some(Split { reasoning, answer }) = ThinkTags::split(text)
        {
            *text = answer;
            if !reasoning.trim().is_empty() {
                parts.insert(index, Part::Reasoning { text: reasoning, native });
            }
        }
    }

    /// Replaces ids that are missing or repeated. An id that would be converted in a later request
    /// is marked as this model's own, so that the model gets it back unchanged.
    fn settle_call_ids(&self, reply: &mut Reply) {
        let mut ids = HashSet::new();
        for part in &mut reply.parts {
            let Part::Call { call, native } = part else { continue };
            if call.id.trim().is_empty() || !ids.insert(call.id.clone()) {
                // The id is random because it must also differ from those of earlier replies.
                call.id = format!("call_{:016x}", fastrand::u64(..));
            } else if call_id::convert(&call.id, self.target.profile.call_ids) != call.id {
                native.get_or_insert_with(|| self.native(Value::Null));
            }
        }
    }

    fn show_split(&mut self, Split { reasoning, answer }: &Split) {
        self.show_reasoning(reasoning);
        self.show_answer(answer);
    }

    fn show_answer(&mut self, piece: &str) {
        if !piece.is_empty() {
            self.flush_reasoning();
            let text = self.text_mask.push(piece);
            self.send_delta(Delta::Text, text);
        }
    }

    fn flush_text(&mut self) {
        let text = self.text_mask.flush();
        self.send_delta(Delta::Text, text);
    }

    fn flush_reasoning(&mut self) {
        let text = self.reasoning_mask.flush();
        self.send_delta(Delta::Reasoning, text);
    }

    fn masked(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.secrets.redact(&mut text);
        text
    }

    /// Passes on the text that `take` gets from the mask of the call at `index`.
    fn send_arguments(&mut self, index: usize, take: impl FnOnce(&mut JsonMasker) -> String) {
        let Some(StreamingCall { id, name, mask }) = self.streaming_calls.get_mut(&index) else {
            return;
        };
        let text = take(mask);
        if !text.is_empty() {
            self.has_shown_anything = true;
            (self.on_delta)(Delta::CallArguments {
                index,
                id: id.clone(),
                name: name.clone(),
                text,
            });
        }
    }

    fn send_delta(&mut self, delta: fn(String) -> Delta, text: String) {
        if !text.is_empty() {
            self.has_shown_anything = true;
            (self.on_delta)(delta(text));
        }
    }
}
