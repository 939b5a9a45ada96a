//! Starts the turn that a request calls for, and follows it: stores what it writes, and brings it what
//! comes from outside.

use std::{pin::pin, time::Duration};

use futures::{FutureExt, TryFutureExt};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::unconstrained,
    time::{Instant, sleep},
};
use turnstep::{CancellationToken, Continuation, Event, Session, TurnError, TurnHandle, Typed};
use turnstep_postgres::Store;

use super::{feed::Feed, interruptions::Interruptions, relay::Write, serve::Stopped};
use crate::{request::Request, workflow::Job};

/// How long streamed text waits to be stored.
const FLUSH: Duration = Duration::from_millis(100);

pub(super) struct Running<'a> {
    pub(super) store: &'a Store,
    pub(super) job: &'a Job,
    pub(super) stop: &'a CancellationToken,
    pub(super) session: Session,
    pub(super) writes: UnboundedReceiver<Write>,
    pub(super) feed: Feed,
    pub(super) interruptions: Interruptions<'a>,
}

impl Running<'_> {
    /// If the request has been taken before, its turn is continued.
    pub(super) async fn start(mut self, request: Request) -> Result<(), Stopped> {
        let open = self.session.approvals().await.map_err(Stopped::unfit)?;
        let (is_new, key) = (!self.feed.is_taken, &self.job.key);
        match request {
            Request::Prompt(_) | Request::Steer(_) if is_new => {
                self.feed.inputs.push_back(key.clone())
            }
            _ => self.feed.continues = is_new.then(|| key.clone()),
        }
        let go_on = || self.session.continue_turn(Continuation::new());
        let turn = match request {
            Request::Prompt(mut message) if is_new => {
                self.interruptions.is_new = true;
                let typed = message.answer_schema.take().map(Typed::from_schema);
                let prompt = message.into_prompt().map_err(Stopped::Unfit)?;
                match typed {
                    None => self.session.prompt(prompt),
                    Some(Err(why)) => return Ok(self.feed.refuse(key, &why.to_string()).await?),
                    Some(Ok(typed)) => {
                        let turn = self.session.prompt(prompt.answer(typed));
                        return self.follow(turn).await;
                    }
                }
            }
            Request::Steer(input) if is_new && open.is_empty() => {
                self.interruptions.is_new = true;
                self.session.prompt(input)
            }
            Request::Steer(input) if is_new => {
                let turn = go_on();
                // If that is too late, the turn could not go on, and will say why.
                let _ = turn.control().steer(input);
                turn
            }
            // A yes holds only in the process that was given it, so what is still open gets it again.
            Request::Continue(mut decisions) => {
                if !is_new {
                    decisions.retain_for(&open);
                }
                self.session.continue_turn(decisions.into_continuation())
            }
            Request::Cancel => {
                let turn = go_on();
                turn.control().cancel();
                self.interruptions.cancelled = Some(key.clone());
                turn
            }
            Request::Prompt(_) | Request::Steer(_) => go_on(),
        };
        self.follow(turn).await
    }

    /// After an error, dropping the turn cancels it, and none of its records is stored any more.
    async fn follow<T: 'static>(mut self, mut turn: TurnHandle<T>) -> Result<(), Stopped> {
        let last = self.until_its_last_event(&mut turn).await?;
        let outcome = turn.into_future().map_ok(drop).await;
        // A cancelled turn does not wait for its last records.
        let closing = self.session.clone().close().err_into();
        let writing = async {
            while let Some(write) = self.writes.recv().await {
                self.write(write).await?;
            }
            Ok::<_, Stopped>(())
        };
        tokio::try_join!(closing, writing)?;
        self.answer(outcome, last).await
    }

    async fn until_its_last_event<T>(
        &mut self,
        turn: &mut TurnHandle<T>,
    ) -> Result<Event, Stopped> {
        let (control, mut stopping) = (turn.control(), pin!(self.stop.cancelled().fuse()));
        let mut flush = pin!(sleep(FLUSH));
        self.interruptions.deliver(&control, &mut self.feed).await?;
        loop {
            if let Some(last) = self.feed.last.take() {
                return Ok(last);
            }
            tokio::select! {
                biased;
                () = &mut stopping => control.suspend(),
                Ok(()) = self.interruptions.news.changed() => {
                    self.interruptions.deliver(&control, &mut self.feed).await?;
                }
                Some(write) = self.writes.recv() => {
                    // An event is sent before its record is written.
                    while let Some(Some(event)) = unconstrained(turn.next_event()).now_or_never() {
                        self.feed.push(event);
                    }
                    self.write(write).await?;
                }
                () = &mut flush => {
                    self.feed.write(&[]).await?;
                    flush.as_mut().reset(Instant::now() + FLUSH);
                }
                event = turn.next_event() => {
                    self.feed.push(event.ok_or_else(|| Stopped::unfit(TurnError::Closed))?);
                }
            }
        }
    }

    async fn write(&mut self, (records, tell): Write) -> Result<(), Stopped> {
        self.feed.write(&records).await?;
        let _ = tell.send(());
        Ok(())
    }

    /// Stores the event that the request's followers wait for, unless another worker is to go on.
    async fn answer(mut self, outcome: Result<(), TurnError>, last: Event) -> Result<(), Stopped> {
        let (Job { session, key }, is_taken) = (self.job, self.feed.is_taken);
        let cancelled = self.interruptions.cancelled.take();
        let last = match (outcome, last) {
            (Err(error @ TurnError::CannotContinue(_)), _) => return Err(Stopped::unfit(error)),
            (Err(TurnError::Suspended), _) => {
                self.feed.write(&[]).await?;
                return Err(Stopped::HandedOver);
            }
            (Err(TurnError::NothingToContinue), _)
                if !is_taken && cancelled.as_ref() == Some(key) =>
            {
                return Ok(self.feed.refuse(key, "the session has no turn to cancel").await?);
            }
            (_, Event::TurnFailed { error, .. }) if !is_taken => {
                return Ok(self.feed.refuse(key, &error).await?);
            }
            // The journal has the turn's end, but its worker did not get to tell anybody.
            (Err(TurnError::NothingToContinue | TurnError::Journal(_)), _) => {
                let ending = self.store.recording(session).await?.ending();
                ending.ok_or_else(|| Stopped::unfit("its turn has neither ended nor gone on"))?
            }
            _ if !is_taken => return Err(Stopped::unfit("its turn ended without it")),
            (_, last) => last,
        };
        Ok(self.feed.end(last, cancelled.filter(|it| it != key)).await?)
    }
}
