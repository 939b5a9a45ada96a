//! The one place where input enters a turn.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use turn_core::{Attachment, Secrets};

use crate::{TooLate, live::LiveState, mask, record::Record};

pub(crate) struct Inbox(Mutex<Phase>);

enum Phase {
    /// The turn waits for the session's earlier ones.
    Waiting(Vec<String>),
    /// Each input is committed as it comes.
    Open(Arc<LiveState>, Secrets),
    Closed,
}

impl Inbox {
    /// One that starts with `None` takes no input at all.
    pub(crate) fn new(first: Option<Vec<String>>) -> Self {
        Self(Mutex::new(first.map_or(Phase::Closed, Phase::Waiting)))
    }

    /// The `attachments` are those of the first input.
    pub(crate) fn open(
        &self,
        state: &Arc<LiveState>,
        secrets: &Secrets,
        mut attachments: Vec<Attachment>,
    ) {
        let mut phase = self.0.lock();
        let Phase::Waiting(inputs) = &*phase else { return };
        attachments.iter_mut().for_each(|it| secrets.redact(&mut it.name));
        for input in inputs {
            state.commit(record(input, std::mem::take(&mut attachments), secrets), None);
        }
        *phase = Phase::Open(state.clone(), secrets.clone());
    }

    pub(crate) fn push(&self, input: String) -> Result<(), TooLate> {
        match &mut *self.0.lock() {
            Phase::Waiting(inputs) => inputs.push(input),
            Phase::Open(state, secrets) if state.try_commit(&record(&input, vec![], secrets)) => {}
            _ => return Err(TooLate(input)),
        }
        Ok(())
    }

    /// Looking and closing are one act, so no input can slip in between them.
    pub(crate) fn close_if_none_is_pending(&self) -> bool {
        let mut phase = self.0.lock();
        if matches!(&*phase, Phase::Open(state, _) if !state.get().pending.is_empty()) {
            return false;
        }
        *phase = Phase::Closed;
        true
    }

    /// Gives what was never committed.
    pub(crate) fn close(&self) -> Vec<String> {
        match std::mem::replace(&mut *self.0.lock(), Phase::Closed) {
            Phase::Waiting(inputs) => inputs,
            _ => Vec::new(),
        }
    }
}

fn record(input: &str, attachments: Vec<Attachment>, secrets: &Secrets) -> Record {
    Record::Input { text: mask::text(input, secrets), attachments }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
