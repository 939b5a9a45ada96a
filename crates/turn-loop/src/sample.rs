//! Gets one finished reply for one request, however many attempts that takes.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use step_capture::Step;
use tokio::time::sleep;
use tracing::{Instrument, field::Empty, info_span};
use turn_core::{Delta, ModelError, ModelErrorKind, Reply, Request};

use crate::{Event, TurnError, journal::Record, run::Run};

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
    /// Shows the model this Step, and adds its reply to the history.
    pub(crate) async fn ask(&mut self, step: Step) -> Result<Reply, TurnError> {
        let request = self.conversation.advance(&step, &self.model, self.settings, self.events)?;
        let mut reply = self.send(&request, true).await?;
        self.conversation.add_reply(&mut reply, step.secrets());
        self.events.send(|| Event::Replied { usage: reply.usage });
        Ok(reply)
    }

    /// Every attempt sends the same bytes. Nothing that a failed one streamed is kept.
    pub(crate) async fn send(
        &mut self,
        request: &Request,
        is_shown: bool,
    ) -> Result<Reply, TurnError> {
        let Retries { requests, streams, first_pause, longest_pause } = self.settings.retries;
        let backoff = ExponentialBuilder::new().with_min_delay(first_pause).without_max_times();
        let mut pauses = backoff.with_max_delay(longest_pause).with_jitter().build();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let mut error = match self.attempt(request, is_shown).await? {
                Ok(reply) => {
                    self.usage += reply.usage;
                    return Ok(reply);
                }
                Err(error) => error,
            };
            self.steps.secrets().redact(&mut error.message);
            let asked = error.retry_after.unwrap_or_default();
            let allowed =
                if error.kind == ModelErrorKind::BrokenStream { streams } else { requests };
            if !error.is_retryable() || attempts > allowed || asked > longest_pause {
                return Err(TurnError::Model { error, attempts });
            }
            let pause = pauses.next().unwrap_or(longest_pause).clamp(asked, longest_pause);
            self.conversation.journal.write(|| Record::Retry { reason: error.message.clone() });
            let pause_ms = pause.as_millis() as u64;
            self.events.send(|| Event::Retrying { reason: error.message, pause_ms });
            self.turn.unless_cancelled(sleep(pause)).await?;
        }
    }

    async fn attempt(
        &mut self,
        request: &Request,
        is_shown: bool,
    ) -> Result<Result<Reply, ModelError>, TurnError> {
        let span = info_span!(
            "chat",
            gen_ai.operation.name = "chat",
            gen_ai.request.model = self.turn.model(),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        );
        let (events, mut has_streamed) = (self.events, false);
        let mut on_delta = |delta| {
            has_streamed |= is_shown;
            match delta {
                Delta::Text(text) if is_shown => events.send(|| Event::Text { text }),
                Delta::Reasoning(text) if is_shown => events.send(|| Event::Reasoning { text }),
                _ => {}
            }
        };
        let sending = self.model.send(request, &mut on_delta).instrument(span.clone());
        let outcome = self.turn.unless_cancelled(sending).await;
        match &outcome {
            Ok(Ok(reply)) => {
                span.record("gen_ai.usage.input_tokens", reply.usage.input_tokens);
                span.record("gen_ai.usage.output_tokens", reply.usage.output_tokens);
            }
            _ if has_streamed => events.send(|| Event::Withdrawn),
            _ => {}
        }
        Ok(outcome?)
    }
}
