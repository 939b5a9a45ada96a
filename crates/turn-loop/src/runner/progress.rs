//! Turns the progress that calls report into events.

use std::collections::HashMap;

use parking_lot::Mutex;
use turn_core::{Masker, Progress};

use crate::{Event, event::Events};

/// How many bytes of a possible secret may be shown. A report is often a whole message, and holding
/// back its last letters would move them to the start of the next one.
const TOLERATED_BYTES: usize = 3;

/// Masks each call's reports as one stream, so that a secret is caught even if two reports split it.
pub(super) struct ProgressEvents {
    events: Events,
    /// The masker of each call that has reported a message, keyed by the call's id.
    maskers: Mutex<HashMap<String, Masker>>,
}

impl ProgressEvents {
    pub(super) fn new(events: Events) -> Self {
        Self { events, maskers: Mutex::default() }
    }

    pub(super) fn send(&self, id: &str, Progress { message, done, total, .. }: Progress) {
        let new_masker = || Masker::new(self.events.secrets.clone()).tolerating(TOLERATED_BYTES);
        let message = message.map(|message| {
            self.maskers.lock().entry(id.to_owned()).or_insert_with(new_masker).push(&message)
        });
        self.events.send(|| Event::CallProgress { id: id.to_owned(), message, done, total });
    }

    /// Sends the text that was held back for a call that has finished.
    pub(super) fn finish(&self, id: &str) {
        let rest = self.maskers.lock().remove(id).map(|mut masker| masker.flush());
        if let Some(rest) = rest.filter(|rest| !rest.is_empty()) {
            let message = Some(rest);
            let id = id.to_owned();
            self.events.send(|| Event::CallProgress { id, message, done: None, total: None });
        }
    }
}
