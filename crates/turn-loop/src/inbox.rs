//! The one place where input enters a turn.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use turn_core::Secrets;

use crate::{TooLate, live::LiveState, record::Record};

pub(crate) struct Inbox(Mutex<Phase>);

enum Phase {
    /// The turn waits for the session's earlier ones.
    Waiting(Vec<String>),
    /// Each input is committed as it comes.
    Open(Arc<LiveState>, Secrets),
    Closed,
}

impl Inbox {
    pub(crate) fn new(first: Option<String>) -> Self {
        Self(Mutex::new(first.map_or(Phase::Closed, |first| Phase::Waiting(vec![first]))))
    }

    pub(crate) fn open(&self, state: &Arc<LiveState>, secrets: &Secrets) {
        let mut phase = self.0.lock();
        let Phase::Waiting(inputs) = &*phase else { return };
        inputs.iter().for_each(|input| state.commit(record(input, secrets), None));
        *phase = Phase::Open(state.clone(), secrets.clone());
    }

    pub(crate) fn push(&self, input: String) -> Result<(), TooLate> {
        match &mut *self.0.lock() {
            Phase::Waiting(inputs) => inputs.push(input),
            Phase::Open(state, secrets) if state.try_commit(&record(&input, secrets)) => {}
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

fn record(input: &str, secrets: &Secrets) -> Record {
    let mut text = input.to_owned();
    secrets.redact(&mut text);
    Record::Input { text }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
