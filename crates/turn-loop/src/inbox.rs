//! The one place where input enters a turn.

use std::{fmt, mem::take, sync::Arc};

use parking_lot::Mutex;
use turn_core::{Attachment, Secrets};

use crate::{TooLate, event::Events, live::LiveState, mask, record::Record};

pub(crate) struct Inbox(Mutex<Stage>);

enum Stage {
    /// The turn is waiting for the session's earlier turns.
    Queued {
        inputs: Vec<String>,
        /// The offset at which quoted material begins in the first input.
        quote_start: Option<usize>,
    },
    /// The turn is running, and each input is committed as it arrives.
    Open(Arc<LiveState>, Secrets),
    Closed,
}

impl Inbox {
    pub(crate) fn new(inputs: Vec<String>) -> Self {
        Self(Mutex::new(Stage::Queued { inputs, quote_start: None }))
    }

    /// Creates an inbox whose first input is `text` followed by `quote`.
    pub(crate) fn with_quote(text: String, quote: &str) -> Self {
        let quote_start = (!quote.is_empty()).then_some(text.len());
        Self(Mutex::new(Stage::Queued { inputs: vec![text + quote], quote_start }))
    }

    /// Creates an inbox for a turn that takes no input at all.
    pub(crate) fn closed() -> Self {
        Self(Mutex::new(Stage::Closed))
    }

    /// Commits the input that has been queued. The `attachments` belong to the first.
    pub(crate) fn open(
        &self,
        live: &Arc<LiveState>,
        events: &Events,
        mut attachments: Vec<Attachment>,
    ) {
        let (mut stage, secrets) = (self.0.lock(), &events.secrets);
        let Stage::Queued { inputs, quote_start } = &mut *stage else { return };
        for attachment in &mut attachments {
            secrets.redact(&mut attachment.name);
        }
        for text in inputs {
            // Masking changes the length of the text before the quote.
            let quote_start =
                quote_start.take().map(|start| mask::text(&text[..start], secrets).len());
            let (text, attachments) = (mask::text(text, secrets), take(&mut attachments));
            // Whoever sends a killed turn's prompt again does not want it acted on twice.
            let replaces = live.state().input_left_by_a_kill(&text, &attachments);
            live.commit(Record::Input { text, attachments, quote_start, replaces }, events);
        }
        *stage = Stage::Open(live.clone(), secrets.clone());
    }

    pub(crate) fn push(&self, input: String) -> Result<(), TooLate> {
        match &mut *self.0.lock() {
            Stage::Queued { inputs, .. } => inputs.push(input),
            Stage::Open(live, secrets) => {
                let text = mask::text(&input, secrets);
                if !live.try_commit(&Record::Input {
                    text,
                    attachments: Vec::new(),
                    quote_start: None,
                    replaces: None,
                }) {
                    return Err(TooLate(input));
                }
            }
            Stage::Closed => return Err(TooLate(input)),
        }
        Ok(())
    }

    /// Returns whether the inbox is now closed. One lock covers the check and the closing, so no input
    /// can slip in between them.
    pub(crate) fn close_unless_input_is_waiting(&self) -> bool {
        let mut stage = self.0.lock();
        if matches!(&*stage, Stage::Open(live, _) if live.state().input.has_unsent()) {
            return false;
        }
        *stage = Stage::Closed;
        true
    }

    /// Closes the inbox, and returns the input that was never committed.
    pub(crate) fn close(&self) -> Vec<String> {
        match std::mem::replace(&mut *self.0.lock(), Stage::Closed) {
            Stage::Queued { inputs, .. } => inputs,
            Stage::Open(..) | Stage::Closed => Vec::new(),
        }
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
