//! Gets one finished reply for one request, however many attempts that takes.

use std::time::Duration;

use tokio::time::sleep;
use tracing::Instrument;
use turn_core::{ModelError, ModelErrorKind, Reply, Usage};

use super::Run;
use crate::{Event, TurnError, record::Record, trace};

/// A pause stops doubling here, so that the end of an outage is soon noticed.
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// A local server that is starting needs a moment. One that is not running needs its user.
const MOST_IF_LASTING: usize = 3;

/// When a failed request is sent again. Start from the default and set what differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retries {
    /// How many times, for a request that was turned away or never arrived. The default is 10, which
    /// outlasts 70 seconds. A local port that nobody listens on gets 3 at most.
    pub requests: usize,
    /// How many times, for a reply that stalled or broke off. The default is 5.
    pub streams: usize,
    /// The most of either while there is another model to fall back to. The default is 3, and a
    /// provider that asks for more than 15 s is left at once.
    pub before_fallback: usize,
    /// The first pause, which then doubles up to 15 s, with jitter. The default is 200 ms.
    pub first_pause: Duration,
    /// The longest pause. If a provider asks for more, the turn fails. The default is 5 minutes.
    pub longest_pause: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        let (first_pause, longest_pause) = (Duration::from_millis(200), Duration::from_secs(300));
        Self { requests: 10, streams: 5, before_fallback: 3, first_pause, longest_pause }
    }
}

impl Retries {
    fn with_a_fallback(self) -> Self {
        let [requests, streams] =
            [self.requests, self.streams].map(|it| it.min(self.before_fallback));
        Self { requests, streams, longest_pause: self.longest_pause.min(LONGEST_BACKOFF), ..self }
    }

    /// The pause before the next attempt, if there is to be one. `made` counts the retries so far,
    /// of requests and of streams.
    fn pause_after(&self, error: &ModelError, made: &mut [usize; 2]) -> Option<Duration> {
        let (made, most) = match error.kind {
            ModelErrorKind::BrokenStream => (&mut made[1], self.streams),
            _ if error.is_lasting => (&mut made[0], self.requests.min(MOST_IF_LASTING)),
            _ => (&mut made[0], self.requests),
        };
        let asked = error.retry_after.unwrap_or_default();
        if !error.is_retryable() || *made >= most || asked > self.longest_pause {
            return None;
        }
        let doubled = self.first_pause.saturating_mul(1 << (*made).min(31));
        let backoff = doubled.min(LONGEST_BACKOFF.max(self.first_pause));
        *made += 1;
        Some(
            backoff
                .saturating_add(backoff.mul_f64(fastrand::f64() / 2.0))
                .clamp(asked, self.longest_pause),
        )
    }
}

impl Run<'_> {
    /// Makes attempts until one succeeds.
    pub(super) async fn with_retries<T, F: Future<Output = Result<T, ModelError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, TurnError> {
        let (mut made, mut attempts, retries) = ([0; 2], 0, self.plan.retries);
        let retries = if self.fallbacks.is_empty() { retries } else { retries.with_a_fallback() };
        loop {
            attempts += 1;
            self.stored().await?;
            let outcome = self.turn.unless_cancelled(attempt()).await;
            let streamed = self.take_count();
            let mut error = match outcome {
                Ok(Ok(outcome)) => return Ok(outcome),
                Ok(Err(error)) => error,
                Err(cancelled) => {
                    self.note_lapse("its reply was abandoned", streamed, None);
                    return Err(cancelled.into());
                }
            };
            if error.usage.tokens() == 0 {
                error.usage = streamed;
            }
            self.steps.secrets().redact(&mut error.message);
            // The request before this try has had its retries.
            let is_a_refused_try = self.recovery.is_some() && error.may_be_about_content;
            let pause = retries.pause_after(&error, &mut made).filter(|_| !is_a_refused_try);
            let Some(pause) = pause else {
                if let Some(wait) = error.retry_after.filter(|it| *it > retries.longest_pause) {
                    error.message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
                }
                return Err(TurnError::Model { error, attempts });
            };
            self.note_lapse(&error.message, error.usage, None);
            self.within_budget()?;
            self.commit(Record::Retry { reason: error.message.clone() });
            let pause_ms = pause.as_millis() as u64;
            self.events.send(|| Event::Retrying { reason: error.message, pause_ms });
            let pausing = self.link.suspension.run_until_cancelled(sleep(pause));
            self.turn.unless_cancelled(pausing).await?.ok_or(TurnError::Suspended)?;
        }
    }

    /// Puts one attempt, which gives something that holds a `reply`, into a span of its own.
    pub(super) async fn traced<T>(
        &self,
        attempt: impl Future<Output = Result<T, ModelError>>,
        reply: fn(&T) -> &Reply,
    ) -> Result<T, ModelError> {
        let span = trace::chat(&*self.model);
        let outcome = attempt.instrument(span.clone()).await;
        let replied = outcome.as_ref().map(reply);
        self.estimate_if_uncounted(replied);
        trace::spent(&span, Usage::default(), replied.map_or_else(|it| it.usage, |it| it.usage));
        outcome.inspect_err(|error| trace::attempt_failed(&span, error))
    }
}
