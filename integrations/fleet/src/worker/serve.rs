//! Serves one request, from wherever an earlier worker left it.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};
use turnstep::{
    CancellationToken, Decision, Event,
    journal::{Journal, JournalError, RecordView, Records, TurnSettings},
};
use turnstep_postgres::StoreError;

use super::{
    Assignment, Shared,
    feed::{Feed, failed, is_an_outcome},
    interruptions::Interruptions,
    relay::Relay,
    running::Running,
};
use crate::{Events, error::Cause, events::note, inbox::Inbox, request::Request, workflow::Job};

/// How many tries in a row that get no reply or result may end with an error, and how many in any way.
/// A session may be what kills its workers, and each try may pay for a request.
const MOST_FAILURES: i64 = 5;
const MOST_TRIES: i64 = 10;
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);

/// Why a request leaves this worker before it has been served.
#[derive(Debug, thiserror::Error)]
pub(super) enum Stopped {
    #[error("the turn was handed over")]
    HandedOver,
    #[error("the session was taken over, or deleted")]
    TakenOver,
    /// Another worker may do better.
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

/// One try at a request.
pub(super) struct Attempt<'a> {
    pub(super) shared: &'a Shared,
    pub(super) job: &'a Job,
    /// When Temporal made it, which puts it in order with the others.
    pub(super) at: SystemTime,
    pub(super) stop: &'a CancellationToken,
}

/// A session whose one writer this worker has become.
struct Claim {
    feed: Feed,
    tries: i64,
}

impl Attempt<'_> {
    pub(super) async fn serve(&self) -> Result<(), Stopped> {
        // Only while the SDK's worker is being replaced can there be more attempts than room.
        let _turn = self.shared.turns.try_acquire().map_err(|_| Stopped::HandedOver)?;
        let inbox = Inbox(&self.shared.store);
        let Some(waiting) = inbox.get(&self.job.session, &self.job.key).await? else {
            return Ok(());
        };
        if let Some(Claim { feed, tries }) = self.claim().await? {
            let running = AssertUnwindSafe(async {
                if tries > MOST_TRIES {
                    return Err(Stopped::unfit(format!(
                        "{MOST_TRIES} workers in a row got nowhere with it"
                    )));
                }
                self.run(waiting.request.map_err(Stopped::unfit)?, feed).await
            });
            let panicked = |_| Err(Stopped::unfit("building the session panicked"));
            match running.catch_unwind().await.unwrap_or_else(panicked) {
                Err(Stopped::Unfit(why)) if tries >= MOST_FAILURES => self.give_up(why).await?,
                Err(unfit @ Stopped::Unfit(_)) => {
                    return sleep(AFTER_A_FAILURE).map(|()| Err(unfit)).await;
                }
                served => served?,
            }
        }
        Ok(inbox.finish(self.job).await?)
    }

    /// There is none if the request has been served. A worker that wakes with an old attempt must not
    /// take the session from a later one, so this looks before it opens that, and again after.
    async fn claim(&self) -> Result<Option<Claim>, Stopped> {
        let (store, Job { session, key }) = (&self.shared.store, self.job);
        let (mut events, mut progress) =
            (Events::of_request(store, session, key), Progress::default());
        if progress.read_on(&mut events).await? {
            return Ok(None);
        } else if self.stop.is_cancelled() {
            return Err(Stopped::HandedOver);
        }
        let claim = |outcomes| Inbox(store).claim(self.job, self.at, outcomes);
        claim(progress.outcomes).await?.ok_or(Stopped::TakenOver)?;
        let journal = store.open(session).await?;
        if progress.read_on(&mut events).await? {
            return Ok(None);
        }
        let tries = claim(progress.outcomes).await?.ok_or(Stopped::TakenOver)?;
        let mut feed = Feed::new(journal, events.is_taken());
        // Text that has reached the journal stays, unless the turn itself withdraws it.
        if progress.is_mid_reply && !self.has_recorded_text().await {
            feed.push(Event::Withdrawn);
        }
        Ok(Some(Claim { feed, tries }))
    }

    /// Whether the journal has text for its last Step.
    ///
    /// Returns `false` if the journal cannot be read. An error here would stop `give_up`, which
    /// claims the request in order to tell its sender that it has failed.
    async fn has_recorded_text(&self) -> bool {
        let Ok(recording) = self.shared.store.recording(&self.job.session).await else {
            return false;
        };
        let last_step = spawn_blocking(move || recording.timeline().pop()?.steps.pop()).await;
        last_step.ok().flatten().is_some_and(|step| !step.text.is_empty())
    }

    async fn run(&self, request: Request, mut feed: Feed) -> Result<(), Stopped> {
        let &Self { shared, job, stop, .. } = self;
        if feed.is_taken {
            tracing::info!("taking up a turn that has begun");
        } else {
            self.end_what_was_abandoned(&mut feed).await?;
        }
        let records = feed.journal.load_lazily().await?;
        let (records, terms) = match (&request, feed.is_taken) {
            (Request::Prompt(_), false) => (records, None),
            _ => spawn_blocking(|| with_last_settings(records)).await.map_err(Stopped::unfit)?,
        };
        let (linger, (relay, writes)) = (feed.journal.linger(), mpsc::unbounded_channel());
        let builder = (shared.build)(Assignment { id: job.session.clone(), terms });
        let builder = stop.run_until_cancelled(builder).await.ok_or(Stopped::HandedOver)?;
        let builder = builder.map_err(Stopped::Unfit)?.id(&job.session).approver(Decision::Pause);
        let reader = feed.journal.reader();
        let session =
            builder.journal(Relay { loaded: Some(records), reader, linger, writes: relay }).build();
        let session = session.await.map_err(Stopped::unfit)?;
        let (store, interruptions) = (&shared.store, Interruptions::new(shared, job));
        Running { store, job, stop, session, writes, feed, interruptions }.start(request).await
    }

    /// If a workflow was terminated or lost, its request has no last event, and must not get this one's.
    async fn end_what_was_abandoned(&self, feed: &mut Feed) -> Result<(), Stopped> {
        let newest = feed.journal.note_count().saturating_sub(1);
        let mut events = Events::of_session(&self.shared.store, &self.job.session, newest);
        if events.next_stored().await?.is_some_and(|it| !it.event.is_last()) {
            let last = failed("the request was dropped from Temporal");
            feed.journal.append_with(&[], &[note(None, Some(&last))]).await?;
        }
        Ok(())
    }

    /// A turn that has begun stays open, to be continued once the cause is mended.
    async fn give_up(&self, why: Cause) -> Result<(), Stopped> {
        let Some(Claim { mut feed, .. }) = self.claim().await? else { return Ok(()) };
        let error =
            format!("no worker could serve the request: {}", turnstep_text::error_chain(&*why));
        if !feed.is_taken {
            return Ok(feed.refuse(&self.job.key, &error).await?);
        }
        feed.push(Event::Warning {
            message: "the turn stays open, and can be continued".to_owned(),
        });
        Ok(feed.end(failed(&error), None).await?)
    }
}

/// What earlier workers have done with a request, as its events tell.
#[derive(Default)]
struct Progress {
    /// How many replies and results there have been.
    outcomes: i64,
    /// Whether a reply was shown in part.
    is_mid_reply: bool,
}

impl Progress {
    /// Says whether the request is done.
    async fn read_on(&mut self, events: &mut Events) -> Result<bool, StoreError> {
        while let Some(followed) = events.next_stored().await? {
            self.outcomes += i64::from(is_an_outcome(&followed.event));
            match followed.event {
                Event::Text { .. } | Event::Reasoning { .. } => self.is_mid_reply = true,
                Event::Replied { .. } | Event::Withdrawn => self.is_mid_reply = false,
                event if event.is_last() => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }
}

fn with_last_settings(records: Box<dyn Records>) -> (Box<dyn Records>, Option<Arc<TurnSettings>>) {
    let of_turns = records.read().flatten().filter_map(|record| match record.view() {
        RecordView::TurnStarted { settings, .. } => Some(settings.cloned()),
        _ => None,
    });
    let settings = of_turns.last().flatten();
    (records, settings)
}
