//! The one place where input enters a turn.

use std::fmt;

use parking_lot::Mutex;
use turn_core::Secrets;

use crate::{
    TooLate,
    journal::{Record, Writer},
};

/// Input on its way into a turn. It holds `None` once the turn takes no more.
pub(crate) struct Inbox(Mutex<Option<Queue>>);

struct Queue {
    inputs: Vec<String>,
    /// Where each input is recorded as it comes, once the turn has begun.
    journal: Option<(Writer, Secrets)>,
}

impl Inbox {
    pub(crate) fn new(first: Option<String>) -> Self {
        Self(Mutex::new(first.map(|first| Queue { inputs: vec![first], journal: None })))
    }

    /// Records what has come while the turn waited, and from now on all that comes.
    pub(crate) fn open(&self, journal: Writer, secrets: Secrets) {
        let Some(queue) = &mut *self.0.lock() else { return };
        for text in &mut queue.inputs {
            secrets.redact(text);
            journal.write(|| Record::Input { text: text.clone() });
        }
        queue.journal = Some((journal, secrets));
    }

    pub(crate) fn push(&self, input: String) -> Result<(), TooLate> {
        let Some(queue) = &mut *self.0.lock() else { return Err(TooLate(input)) };
        let mut text = input.clone();
        if let Some((journal, secrets)) = &queue.journal {
            secrets.redact(&mut text);
            if !journal.try_write(&Record::Input { text: text.clone() }) {
                return Err(TooLate(input));
            }
        }
        queue.inputs.push(text);
        Ok(())
    }

    pub(crate) fn take(&self) -> Vec<String> {
        self.0.lock().as_mut().map(|queue| std::mem::take(&mut queue.inputs)).unwrap_or_default()
    }

    /// Looking and closing are one act, so no input can slip in between them.
    pub(crate) fn close_if_empty(&self) -> bool {
        let mut queue = self.0.lock();
        queue.take_if(|queue| queue.inputs.is_empty());
        queue.is_none()
    }

    /// Closes it, and gives what was left.
    pub(crate) fn close(&self) -> Vec<String> {
        self.0.lock().take().map(|queue| queue.inputs).unwrap_or_default()
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
