//! Brings the steers and cancels that the workflow has passed on to the turn that they are for.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use turnstep::TurnControl;
use turnstep_postgres::Store;

use super::{Shared, feed::Feed, serve::Stopped};
use crate::{
    Events,
    inbox::{Inbox, Waiting},
    request::Request,
    workflow::Job,
};

const POLL: Duration = Duration::from_millis(100);

/// For each session that runs on this worker, the key that was last passed on to it.
#[derive(Default)]
pub(super) struct Passed(Mutex<HashMap<String, watch::Sender<String>>>);

impl Passed {
    /// Looks for all of them with one query.
    pub(super) async fn poll(&self, store: &Store) -> Infallible {
        loop {
            sleep(POLL).await;
            self.0.lock().retain(|_, turns| !turns.is_closed());
            let ids: Vec<_> = self.0.lock().keys().cloned().collect();
            if ids.is_empty() {
                continue;
            }
            let passed = Inbox(store).passed(&ids).await.into_iter().flatten();
            for (session, key) in passed.map(|it| (it.session, it.key)).collect::<HashMap<_, _>>() {
                if let Some(turns) = self.0.lock().get(&session).filter(|it| *it.borrow() != key) {
                    turns.send_replace(key);
                }
            }
        }
    }
}

/// Those of one turn.
pub(super) struct Interruptions<'a> {
    store: &'a Store,
    id: &'a str,
    pub(super) news: watch::Receiver<String>,
    seen: HashSet<String>,
    /// Whether the turn begins here.
    pub(super) is_new: bool,
    /// The key of the request that has cancelled it. Later steers are left for the next turn.
    pub(super) cancelled: Option<String>,
}

impl<'a> Interruptions<'a> {
    pub(super) fn new(Shared { store, passed, .. }: &'a Shared, job: &'a Job) -> Self {
        let news = passed.0.lock().entry(job.session.clone()).or_default().subscribe();
        let seen = [job.key.clone()].into();
        Self { store, id: &job.session, news, seen, is_new: false, cancelled: None }
    }

    /// Gives the turn each that no turn has taken. One that comes too late is served by itself.
    pub(super) async fn deliver(
        &mut self,
        turn: &TurnControl,
        feed: &mut Feed,
    ) -> Result<(), Stopped> {
        let (inbox, id) = (Inbox(self.store), self.id);
        for Job { key, .. } in inbox.passed(&[id.to_owned()]).await? {
            if self.cancelled.is_some()
                || !self.seen.insert(key.clone())
                || self.store.find_note(id, &key).await?.is_some()
            {
                continue;
            }
            let Some(Waiting { request, cursor }) = inbox.get(id, &key).await? else { continue };
            let since = Events::of_session(self.store, id, cursor);
            match request {
                Ok(Request::Steer(input)) => {
                    feed.inputs.extend(turn.steer(input).ok().and(Some(key)))
                }
                // It was sent while an earlier turn ran, and has just missed that.
                Ok(Request::Cancel) if self.is_new && since.has_an_ending().await? => {
                    feed.refuse(&key, "the turn had ended before it could be cancelled").await?;
                }
                Ok(Request::Cancel) => {
                    turn.cancel();
                    self.cancelled = Some(key);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
