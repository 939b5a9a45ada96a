//! Makes one attempt at a request, and records the reply or the failure.

use std::time::Duration;

use step_capture::{Sampled, StepRequest};
use tokio::time::sleep;
use tracing::{Instrument, Span};
use turn_core::{Cancelled, ModelError, ModelErrorKind, Part, Reply};

use super::{Runner, estimate_reply, reply_check, stream::Stream};
use crate::{
    Event, TurnError, mask,
    record::{Failure, Record, ReplyEnding, SummaryRequest, is_shallow_enough, now},
    state::Next,
    trace,
};

/// Whether a reply has just arrived, or was held back while a repair was being confirmed.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    Fresh,
    Held,
}

impl Runner<'_> {
    /// Sends the last Step's request.
    pub(super) async fn send(&mut self) -> Result<(), TurnError> {
        let request = match self.request.take() {
            Some(request) => request,
            None => Box::pin(self.resume_request()).await?,
        };
        self.stored().await?;
        if let Some(mut sampled) = self.take_held_reply(&request) {
            Stream::hidden(self.context).assign_call_ids(&mut sampled);
            self.context.events.stream(sampled.reply());
            self.accept(sampled, Arrival::Held);
            return Ok(());
        }

        let _reservations = self.reserve_shared_budgets().await?;
        let is_trial = self.context.state().is_trying_a_repair();
        let mut stream =
            if is_trial { Stream::hidden(self.context) } else { Stream::new(self.context) };
        let span = self.step_span.in_scope(|| trace::chat(&*self.model));
        let mut on_delta = |delta| stream.push(delta);
        let sampling = request.sample(&mut on_delta).instrument(span.clone());
        let outcome = self.turn.unless_cancelled(sampling).await;
        stream.flush();
        let outcome = self.unless_abandoned(outcome, &stream)?;
        trace::attempt_ended(&span, outcome.as_ref().map(Sampled::reply));

        let capabilities = self.turn.capabilities();
        let outcome = outcome.map_err(|error| reply_check::detect_overflow(error, capabilities));
        let outcome = outcome.and_then(|sampled| {
            let state = self.context.state();
            reply_check::check_reply(sampled.reply(), &state.history.as_sent(), capabilities)?;
            Ok(sampled)
        });
        match outcome {
            Ok(sampled) if is_trial => {
                self.commit(Record::RepairAccepted { usage: self.priced(sampled.reply().usage) });
                self.held_reply = Some((request.bytes().clone(), sampled));
            }
            Ok(mut sampled) => {
                stream.assign_call_ids(&mut sampled);
                stream.show_remaining_calls(sampled.reply());
                self.accept(sampled, Arrival::Fresh);
            }
            Err(error) if is_trial && was_accepted(&error) => {
                self.commit(Record::RepairAccepted {
                    usage: self.priced(stream.meter.counted_at(&error)),
                });
            }
            Err(error) if error.kind == ModelErrorKind::Truncated && !stream.text().is_empty() => {
                let reply = Reply::text(stream.text()).with_usage(stream.meter.counted_at(&error));
                self.commit_reply(reply, ReplyEnding::Truncated, Arrival::Fresh);
            }
            Err(error) => {
                self.fail_attempt(error, &stream);
                self.request = Some(request);
            }
        }
        Ok(())
    }

    /// Sends the request for a summary that was recorded last.
    pub(super) async fn send_summary(&mut self, request: SummaryRequest) -> Result<(), TurnError> {
        self.stored().await?;
        let _reservations = self.reserve_shared_budgets().await?;
        let (bytes, mut stream) = (self.requests.unanswered(), Stream::hidden(self.context));
        let span: Span = trace::chat(&*self.model);
        let mut on_delta = |delta| stream.push(delta);
        let sending = self.model.send(&bytes, &mut on_delta).instrument(span.clone());
        let outcome = self.turn.unless_cancelled(sending).await;
        let outcome = self.unless_abandoned(outcome, &stream)?;
        trace::attempt_ended(&span, outcome.as_ref());

        let outcome = outcome.and_then(|reply| {
            let history = self.context.state().history_to_summarize(&request);
            reply_check::check_summary(&reply, &history, self.turn.capabilities()).map(|()| reply)
        });
        match outcome {
            Ok(reply) => self.commit_reply(reply, ReplyEnding::Finished, Arrival::Fresh),
            Err(error) => self.fail_attempt(error, &stream),
        }
        Ok(())
    }

    /// Announces a retry, and waits until it is due.
    pub(super) async fn retry(&self, error: ModelError, pause: Duration) -> Result<(), TurnError> {
        self.commit(Record::Retry { reason: error.message.clone() });
        let pause_ms = pause.as_millis() as u64;
        self.context.events.send(|| Event::Retrying { reason: error.message, pause_ms });
        self.pause_for(pause).await
    }

    pub(super) async fn pause_for(&self, pause: Duration) -> Result<(), TurnError> {
        let sleeping = self.context.signals.unless_suspended(sleep(pause));
        self.turn.unless_cancelled(sleeping).await?
    }

    pub(super) fn commit_failure(&self, error: ModelError, text: &str) {
        let mut failure = Failure::of(&error);
        failure.usage = self.priced(error.usage);
        failure.text = text.to_owned();
        self.commit(Record::Failed(failure.into()));
    }

    /// Rebuilds the request that an earlier process sent, to send the same bytes again.
    async fn resume_request(&mut self) -> Result<StepRequest, TurnError> {
        let request = self.resume_step(self.model.clone(), &[]).await?;
        if !self.context.state().turn.partial_text.is_empty() {
            self.context.events.send(|| Event::Withdrawn);
        }
        self.commit(Record::Retry { reason: "the turn stopped before the reply".to_owned() });
        Ok(request)
    }

    fn take_held_reply(&mut self, request: &StepRequest) -> Option<Sampled> {
        let is_same = |(bytes, _): &mut (turn_core::Request, _)| {
            bytes.size() == request.bytes().size() && bytes.to_vec() == request.bytes().to_vec()
        };
        self.held_reply.take_if(is_same).map(|(_, sampled)| sampled)
    }

    /// Records a finished reply, and keeps it until its calls run.
    fn accept(&mut self, sampled: Sampled, arrival: Arrival) {
        let reply = mask::reply(sampled.reply().clone(), sampled.secrets());
        self.commit_reply(reply, ReplyEnding::Finished, arrival);
        let has_calls = sampled.reply().calls().next().is_some();
        self.sampled = has_calls.then_some(sampled);
    }

    fn commit_reply(&mut self, reply: Reply, ending: ReplyEnding, arrival: Arrival) {
        let estimated = estimate_reply(&reply, &self.context.state().history);
        let estimated = self.priced(estimated.unwrap_or_default());
        let was_held = arrival == Arrival::Held;
        let mut reply = mask::reply(reply, self.context.secrets());
        reply.usage = self.priced(reply.usage);
        for part in &mut reply.parts {
            drop_native_if_too_deep(part);
        }
        let warning = self.context.state().repair_warning();
        if let Some(warning) = warning {
            self.context.warn(warning);
        }
        self.commit(Record::Reply { reply, ending, estimated, was_held, at: now() });
        self.requests.forget_unanswered();
        self.held_reply = None;
    }

    fn fail_attempt(&self, mut error: ModelError, stream: &Stream<'_>) {
        error.usage = stream.meter.usage_of_failure(&error, &self.context.state().history);
        // Only text that broke off is worth keeping. Any other was refused, or belongs to a bad reply.
        let text = if error.kind == ModelErrorKind::BrokenStream { stream.text() } else { "" };
        self.commit_failure(error, text);
        let is_kept = !text.is_empty() && matches!(self.next(), Next::Stop(_));
        if !is_kept {
            stream.withdraw();
        }
    }

    /// Records what an attempt had brought when the turn was cancelled.
    fn unless_abandoned<T>(
        &self,
        outcome: Result<T, Cancelled>,
        stream: &Stream<'_>,
    ) -> Result<T, Cancelled> {
        if outcome.is_err() {
            let usage = stream.meter.usage_so_far(&self.context.state().history);
            let mut failure = Failure::abandoned(self.priced(usage));
            failure.text = stream.text().to_owned();
            if failure.text.is_empty() {
                stream.withdraw();
            }
            self.commit(Record::Failed(failure.into()));
        }
        outcome
    }
}

/// Whether the provider accepted the request, even though its reply is of no use.
fn was_accepted(error: &ModelError) -> bool {
    use ModelErrorKind::{BadCall, CallTruncated, Truncated, Unfinished};
    matches!(error.kind, BadCall | CallTruncated | Truncated | Unfinished)
}

fn drop_native_if_too_deep(part: &mut Part) {
    if let Some(native) = part.native_mut() {
        native.take_if(|native| !is_shallow_enough(&native.data));
    }
}
