//! Serves one request, from wherever an earlier worker left it.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use tokio::{sync::mpsc, task::spawn_blocking};
use turnstep::{
    CancellationToken, Continuation, Decision, Event, Session, Typed,
    journal::{Journal, JournalError, Record, Records, Terms},
};
use turnstep_postgres::StoreError;

use super::{Assignment, Shared, feed::Feed, relay::Relay, running::Running};
use crate::{Events, error::Cause, inbox::Inbox, request::Request, workflow::Job};

/// Why a request leaves this worker before it has been served.
#[derive(Debug, thiserror::Error)]
pub(super) enum Stopped {
    #[error("the turn was handed over")]
    HandedOver,
    #[error("the turn was taken over")]
    TakenOver,
    /// Another worker may do better, but trying for ever could pay for ever.
    #[error("this worker cannot serve the request")]
    Unfit(#[source] Cause),
}

impl Stopped {
    pub(super) fn unfit(error: impl Into<Cause>) -> Self {
        Self::Unfit(error.into())
    }
}

impl From<JournalError> for Stopped {
    fn from(error: JournalError) -> Self {
        if let JournalError::TakenOver = error { Self::TakenOver } else { Self::unfit(error) }
    }
}

impl From<StoreError> for Stopped {
    fn from(error: StoreError) -> Self {
        if let StoreError::NoSuchSession(_) = error { Self::TakenOver } else { Self::unfit(error) }
    }
}

/// What earlier workers have done with a request, as its events tell.
#[derive(Debug, Clone, Copy, Default)]
struct Progress {
    is_taken: bool,
    /// Whether a reply was shown in part.
    is_mid_reply: bool,
    is_done: bool,
}

impl Shared {
    pub(super) async fn serve(&self, job: &Job, stop: &CancellationToken) -> Result<(), Stopped> {
        let _turn =
            stop.run_until_cancelled(self.turns.acquire()).await.ok_or(Stopped::HandedOver)?;
        let inbox = Inbox(&self.store);
        let Some(request) = inbox.get(&job.session, &job.key).await? else { return Ok(()) };
        let serving = async {
            let Some((feed, progress)) = self.claim(job).await? else { return Ok(()) };
            self.run(job, request.map_err(Stopped::unfit)?, feed, progress, stop).await
        };
        let served = AssertUnwindSafe(serving).catch_unwind().await;
        match served.unwrap_or_else(|_| Err(Stopped::unfit("building the session panicked"))) {
            Err(Stopped::Unfit(why)) if job.is_last_offer => self.give_up(job, why).await?,
            served => served?,
        }
        Ok(inbox.finish(&job.session, &job.key).await?)
    }

    /// Becomes the session's one writer, unless the request has been served.
    async fn claim(&self, job: &Job) -> Result<Option<(Feed, Progress)>, Stopped> {
        let mut events = Events::of_request(&self.store, &job.session, &job.key);
        let mut progress = Progress::default();
        // A worker that wakes with an old request must not take the session from a later one.
        if progress.read_on(&mut events).await? {
            return Ok(None);
        }
        let feed = Feed::new(self.store.open(&job.session).await?);
        Ok((!progress.read_on(&mut events).await?).then_some((feed, progress)))
    }

    async fn run(
        &self,
        job: &Job,
        request: Request,
        mut feed: Feed,
        progress: Progress,
        stop: &CancellationToken,
    ) -> Result<(), Stopped> {
        let records = feed.journal.load_lazily().await?;
        let (records, terms) = match (&request, progress.is_taken) {
            (Request::Prompt(_), false) => (records, None),
            _ => spawn_blocking(|| with_last_terms(records)).await.map_err(Stopped::unfit)?,
        };
        let (linger, (writes, written)) = (feed.journal.linger(), mpsc::unbounded_channel());
        let builder = (self.build)(Assignment { id: job.session.clone(), terms });
        let builder = stop.run_until_cancelled(builder).await.ok_or(Stopped::HandedOver)?;
        let builder = builder.map_err(Stopped::Unfit)?.id(&job.session).approver(Decision::Pause);
        let session = builder.journal(Relay { loaded: Some(records), linger, writes }).build();
        let session = session.await.map_err(Stopped::unfit)?;
        if progress.is_mid_reply {
            feed.push(Event::Withdrawn);
        }
        let running = Running::new(self, job, feed, written, stop);
        start(request, progress.is_taken, session, running).await
    }

    /// A turn that has begun stays open, to be continued once the cause is mended.
    async fn give_up(&self, job: &Job, why: Cause) -> Result<(), Stopped> {
        let Some((mut feed, progress)) = self.claim(job).await? else { return Ok(()) };
        let error = format!("no worker could serve the request: {}", turnstep::in_full(&*why));
        if !progress.is_taken {
            return Ok(feed.refuse(&job.key, error).await?);
        }
        let message = "the turn stays open, and can be continued".to_owned();
        feed.push(Event::Warning { message });
        Ok(feed.end(Event::TurnFailed { error, usage: Default::default() }, None).await?)
    }
}

/// Starts the turn that a request calls for, and follows it to its end.
async fn start(
    request: Request,
    is_taken: bool,
    session: Session,
    mut running: Running<'_>,
) -> Result<(), Stopped> {
    let open = session.approvals().await.map_err(Stopped::unfit)?;
    let key = (!is_taken).then(|| running.job.key.clone());
    match request {
        Request::Prompt(_) | Request::Steer(_) => running.feed.inputs.extend(key),
        Request::Continue(_) | Request::Cancel => running.feed.continues = key,
    }
    let turn = match request {
        Request::Prompt(mut message) if !is_taken => {
            let typed = message.answer_schema.take().map(Typed::from_schema);
            let prompt = message.into_prompt().map_err(Stopped::Unfit)?;
            match typed {
                None => session.prompt(prompt),
                Some(Ok(typed)) => {
                    return running.follow(session.prompt(prompt.answer(typed)), session).await;
                }
                Some(Err(why)) => {
                    return Ok(running.feed.refuse(&running.job.key, why.to_string()).await?);
                }
            }
        }
        Request::Steer(input) if !is_taken && open.is_empty() => session.prompt(input),
        Request::Steer(input) if !is_taken => {
            let turn = session.continue_turn(Continuation::new());
            turn.control().steer(input).map_err(Stopped::unfit)?;
            turn
        }
        // A yes holds only in the process that was given it, so what is still open gets it again.
        Request::Continue(decisions) => session.continue_turn(
            decisions.into_continuation(|id| !is_taken || open.iter().any(|it| it.id == id)),
        ),
        Request::Cancel => {
            let turn = session.continue_turn(Continuation::new());
            running.cancel(&turn.control());
            turn
        }
        Request::Prompt(_) | Request::Steer(_) => session.continue_turn(Continuation::new()),
    };
    running.follow(turn, session).await
}

impl Progress {
    /// Says whether the request is done.
    async fn read_on(&mut self, events: &mut Events) -> Result<bool, StoreError> {
        while let Some(followed) = events.next_stored().await? {
            match followed.event {
                Event::Text { .. } | Event::Reasoning { .. } => self.is_mid_reply = true,
                Event::Replied { .. } | Event::Withdrawn => self.is_mid_reply = false,
                event => self.is_done = event.is_last(),
            }
        }
        self.is_taken = events.is_taken();
        Ok(self.is_done)
    }
}

fn with_last_terms(records: Box<dyn Records>) -> (Box<dyn Records>, Option<Arc<Terms>>) {
    let of_turns = records.read().filter_map(|record| match record {
        Ok(Record::Turn { terms, .. }) => Some(terms),
        _ => None,
    });
    let terms = of_turns.last().flatten();
    (records, terms)
}
