//! Turns the progress that calls report into events.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use turn_core::{Masker, Progress};

use super::RunContext;
use crate::Event;

/// How many bytes of a possible secret may be shown. A report is often a whole message, and holding
/// back its last letters would move them to the start of the next one.
const TOLERATED_BYTES: usize = 3;

/// Masks each call's reports as one stream, so that a secret is caught even if two reports split it.
pub(super) struct ProgressEvents {
    context: Weak<RunContext>,
    /// The masker of each call that has reported a message, keyed by the call's id.
    maskers: Mutex<HashMap<String, Masker>>,
}

impl ProgressEvents {
    pub(super) fn new(context: &Arc<RunContext>) -> Self {
        Self { context: Arc::downgrade(context), maskers: Mutex::default() }
    }

    pub(super) fn send(&self, id: &str, mut progress: Progress) {
        let Some(context) = self.context.upgrade() else { return };
        let new_masker = || Masker::new(context.secrets().clone()).tolerating(TOLERATED_BYTES);
        progress.message = progress.message.map(|message| {
            self.maskers.lock().entry(id.to_owned()).or_insert_with(new_masker).push(&message)
        });
        send_event(&context, id, progress);
    }

    /// Sends the text that was held back for a call that has finished.
    pub(super) fn finish(&self, id: &str) {
        let rest = self.maskers.lock().remove(id).map(|mut masker| masker.flush());
        if let Some(rest) = rest.filter(|rest| !rest.is_empty())
            && let Some(context) = self.context.upgrade()
        {
            send_event(&context, id, Progress::message(rest));
        }
    }
}

fn send_event(context: &RunContext, id: &str, Progress { message, done, total, .. }: Progress) {
    let event = |id| Event::CallProgress { id, message, done, total };
    context.events.send(|| Event::about_call(id, &context.state(), event));
}
