//! Works out the usage of an attempt at a request, and estimates what the provider did not count.

use turn_core::{Capabilities, Delta, ModelError, ModelErrorKind::*, Reply, Usage};

use crate::state::{History, tokens_in_reply};

/// Measures a reply while it arrives. The usage that it returns has not been priced.
#[derive(Default)]
pub(crate) struct Meter {
    /// The size of everything that the model has written.
    bytes: usize,
    /// The provider's latest count, which is owed even if the attempt is abandoned.
    counted: Usage,
}

impl Meter {
    pub(crate) fn push(&mut self, delta: &Delta) {
        match delta {
            Delta::Usage(usage) => self.counted = *usage,
            Delta::Text(text) | Delta::Reasoning(text) | Delta::CallArguments { text, .. } => {
                self.bytes += text.len();
            }
            _ => {}
        }
    }

    /// Returns what the provider had counted when the attempt failed with `error`.
    pub(crate) fn counted_at(&self, error: &ModelError) -> Usage {
        if error.usage.tokens() > 0 { error.usage } else { self.counted }
    }

    /// Returns the usage of a failed attempt. That is an estimate if its reply stopped before the count.
    pub(crate) fn usage_of_failure(&self, error: &ModelError, history: &History) -> Usage {
        let counted = self.counted_at(error);
        let was_billed =
            self.bytes > 0 || matches!(error.kind, CallTruncated | BadCall | Unfinished);
        if error.kind == BrokenStream || (was_billed && counted.tokens() == 0) {
            self.add_estimate(counted, history)
        } else {
            counted
        }
    }

    /// Estimates the usage of an attempt that is being abandoned.
    pub(crate) fn usage_so_far(&self, history: &History) -> Usage {
        self.add_estimate(self.counted, history)
    }

    fn add_estimate(&self, mut counted: Usage, history: &History) -> Usage {
        if counted.input_tokens == 0 {
            // What the provider had cached for the last reply is probably cached still.
            let cached = history.last_reply().map_or(0, |reply| reply.usage.cached_tokens);
            counted.input_tokens = history.tokens() as u64;
            counted.cached_tokens = cached.min(counted.input_tokens);
        }
        let streamed_tokens = self.bytes.div_ceil(Capabilities::BYTES_PER_TOKEN) as u64;
        counted.output_tokens = counted.output_tokens.max(streamed_tokens);
        Usage { is_estimate: true, ..counted }
    }
}

/// Estimates the usage of a finished reply to `history`. Returns `None` if the provider counted it.
pub(crate) fn estimate_reply(reply: &Reply, history: &History) -> Option<Usage> {
    (reply.usage.tokens() == 0).then(|| Usage {
        input_tokens: history.tokens() as u64,
        output_tokens: tokens_in_reply(reply) as u64,
        is_estimate: true,
        ..Usage::default()
    })
}
