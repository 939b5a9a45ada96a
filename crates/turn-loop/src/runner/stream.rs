//! Shows a reply to the user while it arrives, with its secrets masked.

use std::collections::{BTreeMap, HashSet};

use step_capture::Sampled;
use turn_core::{Delta, JsonMasker, Masker, Reply};

use super::{Meter, RunContext};
use crate::Event;

/// What one attempt has streamed so far.
pub(super) struct Stream<'a> {
    context: &'a RunContext,
    is_shown: bool,
    has_shown_anything: bool,
    /// The text that the user has been shown.
    text: String,
    text_masker: Masker,
    reasoning_masker: Masker,
    /// The calls whose arguments have begun, keyed by their position in the reply.
    calls: BTreeMap<usize, StreamingCall>,
    /// The ids that this reply's calls have been given.
    call_ids: HashSet<String>,
    pub(super) meter: Meter,
}

struct StreamingCall {
    provider_id: String,
    /// The id in its events, which it keeps in the history.
    id: String,
    name: String,
    masker: JsonMasker,
}

impl<'a> Stream<'a> {
    pub(super) fn new(context: &'a RunContext) -> Self {
        let masker = Masker::new(context.secrets().clone());
        Self {
            context,
            is_shown: true,
            has_shown_anything: false,
            text: String::new(),
            text_masker: masker.clone(),
            reasoning_masker: masker,
            calls: BTreeMap::new(),
            call_ids: HashSet::new(),
            meter: Meter::default(),
        }
    }

    /// Creates a stream that the user is not shown, for a summary or a reply that may never be used.
    pub(super) fn hidden(context: &'a RunContext) -> Self {
        Self { is_shown: false, ..Self::new(context) }
    }

    pub(super) fn push(&mut self, delta: Delta) {
        self.meter.push(&delta);
        match delta {
            Delta::Text(piece) => {
                self.flush_reasoning();
                let text = self.text_masker.push(&piece);
                self.show_text(text);
            }
            Delta::Reasoning(piece) => {
                let text = self.reasoning_masker.push(&piece);
                self.show(text, |text| Event::Reasoning { text });
            }
            Delta::CallArguments { index, id, name, text } => {
                if !self.calls.contains_key(&index) {
                    self.begin_call(index, id, name);
                }
                self.show_arguments(index, |masker| masker.push(&text));
            }
            Delta::ProviderCall(call) if self.is_shown => {
                self.flush_reasoning();
                self.has_shown_anything = true;
                self.context.events.send_provider_call(call);
            }
            _ => {}
        }
    }

    /// Shows everything that was held back because it could have been the start of a secret.
    pub(super) fn flush(&mut self) {
        self.flush_words();
        for index in Vec::from_iter(self.calls.keys().copied()) {
            self.show_arguments(index, JsonMasker::flush);
        }
    }

    /// Gives each call of the finished reply an id that no other call has. One that has streamed keeps
    /// the id that the user has seen.
    pub(super) fn assign_call_ids(&mut self, sampled: &mut Sampled) {
        let mut unmatched: Vec<_> = self.calls.iter().collect();
        let mut position = 0;
        sampled.edit_call_ids(|id| {
            // A provider's id may be missing or repeated at first, and a wire may then replace it.
            let same_id = unmatched.iter().position(|(_, call)| call.provider_id == *id);
            let same_place = || unmatched.iter().position(|(index, _)| **index == position);
            *id = match same_id.or_else(same_place) {
                Some(found) => unmatched.remove(found).1.id.clone(),
                None => self.context.state().history.unique_id(id, &mut self.call_ids),
            };
            position += 1;
        });
    }

    /// Shows the arguments of the calls that did not stream, so that every call has that event.
    pub(super) fn show_remaining_calls(&self, reply: &Reply) {
        let streamed: HashSet<_> = self.calls.values().map(|call| &call.id).collect();
        for call in reply.calls().filter(|call| !streamed.contains(&call.id)) {
            self.context.events.send_arguments(call);
        }
    }

    /// Returns the text so far, or nothing if it is only white space.
    pub(super) fn text(&self) -> &str {
        if self.text.trim().is_empty() { "" } else { &self.text }
    }

    /// Tells the user that what they were shown is void.
    pub(super) fn withdraw(&self) {
        if self.has_shown_anything {
            self.context.events.send(|| Event::Withdrawn);
        }
    }

    fn begin_call(&mut self, index: usize, provider_id: String, mut name: String) {
        self.flush_words();
        let secrets = self.context.secrets();
        secrets.redact(&mut name);
        let id = self.context.state().history.unique_id(&provider_id, &mut self.call_ids);
        let masker = JsonMasker::new(secrets.clone());
        self.calls.insert(index, StreamingCall { provider_id, id, name, masker });
    }

    fn flush_words(&mut self) {
        self.flush_reasoning();
        let text = self.text_masker.flush();
        self.show_text(text);
    }

    fn flush_reasoning(&mut self) {
        let text = self.reasoning_masker.flush();
        self.show(text, |text| Event::Reasoning { text });
    }

    fn show_text(&mut self, text: String) {
        if self.is_shown {
            self.text.push_str(&text);
        }
        self.show(text, |text| Event::Text { text });
    }

    /// Shows the text that `take` gets from the masker of the call at `index`.
    fn show_arguments(&mut self, index: usize, take: impl FnOnce(&mut JsonMasker) -> String) {
        let Some(call) = self.calls.get_mut(&index) else { return };
        let (id, name, text) = (call.id.clone(), call.name.clone(), take(&mut call.masker));
        self.show(text, |text| Event::CallArguments { id, name, text });
    }

    fn show(&mut self, text: String, event: impl FnOnce(String) -> Event) {
        if self.is_shown && !text.is_empty() {
            self.has_shown_anything = true;
            self.context.events.send(|| event(text));
        }
    }
}
