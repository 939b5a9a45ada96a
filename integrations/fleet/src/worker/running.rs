//! Follows a turn while it runs: stores what it writes, and brings it what comes from outside.

use std::pin::pin;

use futures::{FutureExt, TryFutureExt};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep_until},
};
use turnstep::{CancellationToken, Event, Session, TurnControl, TurnError, TurnHandle, in_full};

use super::{
    Shared,
    feed::Feed,
    interruptions::{Interruptions, TICK},
    relay::Write,
    serve::Stopped,
};
use crate::workflow::Job;

pub(super) struct Running<'a> {
    shared: &'a Shared,
    pub(super) job: &'a Job,
    pub(super) feed: Feed,
    writes: UnboundedReceiver<Write>,
    interruptions: Interruptions<'a>,
    stop: &'a CancellationToken,
}

impl<'a> Running<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        job: &'a Job,
        feed: Feed,
        writes: UnboundedReceiver<Write>,
        stop: &'a CancellationToken,
    ) -> Self {
        let interruptions = Interruptions::new(&shared.store, &job.session, &job.key);
        Self { shared, job, feed, writes, interruptions, stop }
    }

    /// For a request that is itself a cancel.
    pub(super) fn cancel(&mut self, turn: &TurnControl) {
        turn.cancel();
        self.interruptions.cancelled = Some(self.job.key.clone());
    }

    /// After an error, dropping the turn cancels it, and none of its records is stored any more.
    pub(super) async fn follow<T: 'static>(
        mut self,
        mut turn: TurnHandle<T>,
        session: Session,
    ) -> Result<(), Stopped> {
        let last = self.until_its_last_event(&mut turn).await?;
        let outcome = turn.into_future().map(|it| it.map(drop)).await;
        // A cancelled turn does not wait for its last records.
        let writing = async {
            while let Some(write) = self.writes.recv().await {
                self.write(write).await?;
            }
            Ok::<_, Stopped>(())
        };
        tokio::try_join!(session.close().err_into(), writing)?;
        self.answer(outcome, last).await
    }

    async fn until_its_last_event<T>(
        &mut self,
        turn: &mut TurnHandle<T>,
    ) -> Result<Event, Stopped> {
        let (control, mut stopping) = (turn.control(), pin!(self.stop.cancelled().fuse()));
        let mut tick = pin!(sleep_until(Instant::now() + TICK));
        self.interruptions.deliver(&control, &mut self.feed).await?;
        loop {
            // An event comes before its record, so with this order it is stored no later.
            tokio::select! {
                biased;
                () = &mut stopping => control.suspend(),
                () = &mut tick => {
                    self.feed.flush().await?;
                    if self.interruptions.are_due(&self.shared.passed).await? {
                        self.interruptions.deliver(&control, &mut self.feed).await?;
                    }
                    tick.as_mut().reset(Instant::now() + TICK);
                }
                event = turn.next_event() => match event {
                    Some(event) if event.is_last() => return Ok(event),
                    Some(event) => self.feed.push(event),
                    None => return Err(Stopped::unfit(TurnError::Closed)),
                },
                Some(write) = self.writes.recv() => self.write(write).await?,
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
        let Job { session, key, .. } = self.job;
        let is_taken = self.feed.inputs.front() != Some(key) && self.feed.continues.is_none();
        let cancelled = self.interruptions.cancelled.take();
        let last = match outcome {
            Err(error @ TurnError::CannotContinue(_)) => return Err(Stopped::unfit(error)),
            Err(TurnError::Suspended) => {
                self.feed.flush().await?;
                return Err(Stopped::HandedOver);
            }
            Err(TurnError::NothingToContinue) if !is_taken && cancelled.as_ref() == Some(key) => {
                return Ok(self
                    .feed
                    .refuse(key, "the session has no turn to cancel".into())
                    .await?);
            }
            Err(error) if !is_taken => return Ok(self.feed.refuse(key, in_full(&error)).await?),
            // The journal has the turn's end, but its worker did not get to tell anybody.
            Err(TurnError::NothingToContinue | TurnError::Journal(_)) => {
                let ending = self.shared.store.recording(session).await?.ending();
                ending.ok_or_else(|| Stopped::unfit("its turn has neither ended nor gone on"))?
            }
            _ => last,
        };
        Ok(self.feed.end(last, cancelled.filter(|it| it != key)).await?)
    }
}
