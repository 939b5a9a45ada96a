//! Follows a turn to its end: shows its events, asks its questions, and says why it stopped.

use agent_client_protocol::v1::schema::StopReason;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::oneshot;
use turnstep::{CancellationToken, ModelErrorKind, TurnError, TurnHandle};

use super::{Conversation, aside::Aside};
use crate::{
    error::{Error, Result},
    transcript::Transcript,
};

impl Conversation {
    pub(super) async fn follow(
        &mut self,
        mut turn: TurnHandle,
        cancellation: &CancellationToken,
    ) -> Result<StopReason> {
        let (control, mut transcript) = (turn.control(), self.transcript().metering(&self.model));
        let (mut questions, mut is_cancelled) = (FuturesUnordered::new(), false);
        loop {
            tokio::select! {
                biased;
                () = cancellation.cancelled(), if !is_cancelled => {
                    is_cancelled = true;
                    control.cancel();
                }
                event = turn.next_event() => {
                    let warnings = self.agent.take_warnings();
                    self.editor.send(warnings.iter().map(|it| transcript.warning(it)));
                    let Some(event) = event else { break };
                    self.editor.send(transcript.of_event(event));
                }
                Some(aside) = self.asides.recv() => {
                    questions.extend(self.put(aside, &mut transcript, cancellation));
                }
                Some(()) = questions.next() => {}
            }
        }
        self.editor.send(transcript.unfinished_calls());

        let error = match turn.await {
            _ if is_cancelled => return Ok(StopReason::Cancelled),
            Ok(_) => return Ok(StopReason::EndTurn),
            Err(error) => error,
        };
        let reason = stop_reason(&error, !control.handed_back().is_empty());
        let Some(reason) = reason else { return Err(error.into()) };
        let mut why = Error::from(error).with_hint();
        self.secrets().redact(&mut why);
        self.editor.send([transcript.warning(&why)]);
        Ok(reason)
    }

    /// Shows an aside. A question gives the wait for its answer.
    fn put(
        &self,
        aside: Aside,
        transcript: &mut Transcript,
        cancellation: &CancellationToken,
    ) -> Option<BoxFuture<'static, ()>> {
        let (editor, secrets) = (self.editor.clone(), self.secrets());
        match aside {
            Aside::Warning(mut warning) => {
                secrets.redact(&mut warning);
                editor.send([transcript.warning(&warning)]);
                None
            }
            // This was left over when its turn was cancelled.
            Aside::Approval(_, reply) if reply.is_closed() => None,
            Aside::Approval(mut request, reply) => {
                let mut choices = request.choices();
                let texts = [&mut request.detail, &mut request.reason].into_iter();
                let texts = texts.chain(choices.iter_mut().map(|(_, words)| words));
                texts.for_each(|text| secrets.redact_json(text));
                let (announcement, call) = transcript.of_approval(&request);
                editor.send(announcement);
                let cancellation = cancellation.clone();
                Some(relay(reply, async move {
                    let Some(decision) = editor.approve(call, choices).await else {
                        // An answer would let the turn go on before it sees the cancellation.
                        cancellation.cancel();
                        return std::future::pending().await;
                    };
                    Some(decision)
                }))
            }
            Aside::Form(mut question, reply) => {
                secrets.redact(&mut question.message);
                secrets.redact_value(&mut question.schema);
                Some(relay(reply, async move { editor.fill_in(question).await }))
            }
        }
    }
}

/// Passes the answer on. If the turn stops waiting, the question is dropped, which withdraws it.
fn relay<T: Send + 'static>(
    mut reply: oneshot::Sender<T>,
    asking: impl Future<Output = Option<T>> + Send + 'static,
) -> BoxFuture<'static, ()> {
    async move {
        tokio::select! {
            biased;
            () = reply.closed() => {}
            answer = asking => drop(answer.map(|answer| reply.send(answer))),
        }
    }
    .boxed()
}

/// The protocol's word for a turn that ended so. Without one, the prompt is answered with the error.
fn stop_reason(error: &TurnError, was_handed_back: bool) -> Option<StopReason> {
    match error {
        TurnError::StepLimit(_) => Some(StopReason::MaxTurnRequests),
        TurnError::Model { error, .. } => match error.kind {
            ModelErrorKind::Truncated | ModelErrorKind::CallTruncated => {
                Some(StopReason::MaxTokens)
            }
            // An editor takes this to mean that the prompt has left the history.
            ModelErrorKind::Filtered if was_handed_back => Some(StopReason::Refusal),
            _ => None,
        },
        _ => None,
    }
}
