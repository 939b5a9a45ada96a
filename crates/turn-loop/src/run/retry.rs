//! Gets one finished reply for one request, however many attempts that takes.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::sleep;
use tracing::{Instrument, field::Empty, info_span};
use turn_core::{ModelError, ModelErrorKind, Reply};

use super::Run;
use crate::{Event, TurnError, record::Record};

/// When a failed request is sent again. Start from the default and set what differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retries {
    /// How many times, for a request that was turned away or never arrived. The default is 5.
    pub requests: usize,
    /// How many times, for a reply that stalled or broke off. The default is 5.
    pub streams: usize,
    /// The first pause, which then doubles, with jitter. The default is 200 ms.
    pub first_pause: Duration,
    /// The longest pause. If a provider asks for more, the turn fails. The default is 5 minutes.
    pub longest_pause: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        let (first_pause, longest_pause) = (Duration::from_millis(200), Duration::from_secs(300));
        Self { requests: 5, streams: 5, first_pause, longest_pause }
    }
}

impl Run<'_> {
    /// Makes attempts until one gives something that holds a `reply`.
    pub(super) async fn with_retries<T, F: Future<Output = Result<T, ModelError>>>(
        &self,
        attempt: impl Fn() -> F,
        reply: fn(&T) -> &Reply,
    ) -> Result<T, TurnError> {
        let Retries { mut requests, mut streams, first_pause, longest_pause } =
            self.settings.retries;
        let backoff = ExponentialBuilder::new().with_min_delay(first_pause).without_max_times();
        let mut pauses = backoff.with_max_delay(longest_pause).with_jitter().build();
        let mut attempts = 0;
        loop {
            attempts += 1;
            self.stored().await?;
            let span = info_span!(
                "chat",
                gen_ai.operation.name = "chat",
                gen_ai.request.model = self.turn.model(),
                gen_ai.usage.input_tokens = Empty,
                gen_ai.usage.output_tokens = Empty,
            );
            let mut error = match self
                .turn
                .unless_cancelled(attempt().instrument(span.clone()))
                .await?
            {
                Ok(outcome) => {
                    span.record("gen_ai.usage.input_tokens", reply(&outcome).usage.input_tokens);
                    span.record("gen_ai.usage.output_tokens", reply(&outcome).usage.output_tokens);
                    return Ok(outcome);
                }
                Err(error) => error,
            };
            drop(span);
            self.steps.secrets().redact(&mut error.message);
            let asked = error.retry_after.unwrap_or_default();
            let left = if error.kind == ModelErrorKind::BrokenStream {
                &mut streams
            } else {
                &mut requests
            };
            if !error.is_retryable() || *left == 0 || asked > longest_pause {
                return Err(TurnError::Model { error, attempts });
            }
            *left -= 1;
            let pause = pauses.next().unwrap_or(longest_pause).clamp(asked, longest_pause);
            self.commit(Record::Retry { reason: error.message.clone() });
            let pause_ms = pause.as_millis() as u64;
            self.events.send(|| Event::Retrying { reason: error.message, pause_ms });
            self.turn.unless_cancelled(sleep(pause)).await?;
        }
    }
}
