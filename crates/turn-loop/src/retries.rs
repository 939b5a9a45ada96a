//! When a failed request is sent again, and after how long.

use std::time::Duration;

use turn_core::{ModelError, ModelErrorKind};

/// A pause stops doubling here, so that the end of an outage is soon noticed.
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// A local server that is starting needs a moment. One that is not running needs its user.
const MAX_RETRIES_IF_LASTING: usize = 3;

/// The limits on retrying a failed request. Start from the default, and set the fields that differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retries {
    /// How often to retry a request that was turned away or never arrived. The default is 10, which
    /// takes more than 70 seconds. A local port that nobody listens on is retried 3 times at most.
    pub requests: usize,
    /// How often to retry a reply that stalled or broke off. The default is 5.
    pub streams: usize,
    /// A lower limit on both while there is another model to fall back to. The default is 3. If the
    /// provider asks for a pause of more than 15 s, the turn falls back at once.
    pub before_fallback: usize,
    /// The first pause, which then doubles up to 15 s, with jitter. The default is 200 ms.
    pub first_pause: Duration,
    /// The longest pause. If a provider asks for more, the turn fails. The default is 5 minutes.
    pub longest_pause: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            requests: 10,
            streams: 5,
            before_fallback: 3,
            first_pause: Duration::from_millis(200),
            longest_pause: Duration::from_secs(300),
        }
    }
}

impl Retries {
    /// Returns the limits that apply with or without another model to fall back to.
    pub(crate) fn with_fallback(self, has_fallback: bool) -> Self {
        if !has_fallback {
            return self;
        }
        Self {
            requests: self.requests.min(self.before_fallback),
            streams: self.streams.min(self.before_fallback),
            longest_pause: self.longest_pause.min(LONGEST_BACKOFF),
            ..self
        }
    }

    /// Returns a pause that is at least as long as the provider asked for.
    pub(crate) fn pause(&self, error: &ModelError, retries_so_far: usize) -> Duration {
        let doubled = self.first_pause.saturating_mul(1 << retries_so_far.min(31));
        let backoff = doubled.min(LONGEST_BACKOFF.max(self.first_pause));
        let with_jitter = backoff.saturating_add(backoff.mul_f64(fastrand::f64() / 2.0));
        with_jitter.min(self.longest_pause).max(error.retry_after.unwrap_or_default())
    }
}

/// How often the current request has been retried.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct RetryCount {
    request_retries: usize,
    stream_retries: usize,
}

impl RetryCount {
    pub(crate) fn count_retry(&mut self, error: &ModelError) {
        if error.kind == ModelErrorKind::BrokenStream {
            self.stream_retries += 1;
        } else {
            self.request_retries += 1;
        }
    }

    /// If `error` may be retried, returns how many retries of its kind there have been.
    pub(crate) fn next_retry(&self, error: &ModelError, retries: &Retries) -> Option<usize> {
        let (so_far, limit) = if error.kind == ModelErrorKind::BrokenStream {
            (self.stream_retries, retries.streams)
        } else if error.is_lasting {
            (self.request_retries, retries.requests.min(MAX_RETRIES_IF_LASTING))
        } else {
            (self.request_retries, retries.requests)
        };
        let can_wait = error.retry_after.unwrap_or_default() <= retries.longest_pause;
        (error.is_retryable() && so_far < limit && can_wait).then_some(so_far)
    }
}
