//! Brings the steers and cancels that the workflow has passed on to the turn that they are for.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use turnstep::TurnControl;
use turnstep_postgres::{Store, StoreError};

use super::feed::Feed;
use crate::{inbox::Inbox, request::Request};

/// How often a running turn looks for them, and stores what it has streamed.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// Lets all turns on a worker look with one query a tick.
#[derive(Default)]
pub(super) struct Passed(Mutex<Look>);

#[derive(Default)]
struct Look {
    at: Option<Instant>,
    /// The sessions that have asked since.
    asking: HashSet<String>,
    /// Each session and key, in order.
    found: Vec<(String, String)>,
}

impl Passed {
    /// Whether the last look found anything for this session that is not among the `seen`.
    async fn has_news(
        &self,
        store: &Store,
        id: &str,
        seen: &HashSet<String>,
    ) -> Result<bool, StoreError> {
        let due: Option<Vec<_>> = {
            let mut look = self.0.lock();
            look.asking.insert(id.to_owned());
            let is_due = look.at.is_none_or(|at| at.elapsed() >= TICK.mul_f64(0.9));
            is_due.then(|| {
                look.at = Some(Instant::now());
                look.asking.drain().collect()
            })
        };
        if let Some(ids) = due {
            let found = Inbox(store).passed(&ids).await?;
            self.0.lock().found = found;
        }
        Ok(self.0.lock().found.iter().any(|(session, key)| session == id && !seen.contains(key)))
    }
}

/// Those of one turn.
pub(super) struct Interruptions<'a> {
    store: &'a Store,
    id: &'a str,
    seen: HashSet<String>,
    /// The key of the request that has cancelled it. Later ones are left for the next turn.
    pub(super) cancelled: Option<String>,
}

impl<'a> Interruptions<'a> {
    /// For the turn that serves the request with this `key`.
    pub(super) fn new(store: &'a Store, id: &'a str, key: &str) -> Self {
        Self { store, id, seen: [key.to_owned()].into(), cancelled: None }
    }

    pub(super) async fn are_due(&self, passed: &Passed) -> Result<bool, StoreError> {
        Ok(self.cancelled.is_none() && passed.has_news(self.store, self.id, &self.seen).await?)
    }

    /// Gives the turn each that no turn has taken. One that comes too late is served by itself.
    pub(super) async fn deliver(
        &mut self,
        turn: &TurnControl,
        feed: &mut Feed,
    ) -> Result<(), StoreError> {
        let (inbox, id) = (Inbox(self.store), self.id);
        for (_, key) in inbox.passed(&[id.to_owned()]).await? {
            if self.cancelled.is_some()
                || !self.seen.insert(key.clone())
                || self.store.find_note(id, &key).await?.is_some()
            {
                continue;
            }
            match inbox.get(id, &key).await? {
                Some(Ok(Request::Steer(input))) => {
                    feed.inputs.extend(turn.steer(input).ok().and(Some(key)))
                }
                Some(Ok(Request::Cancel)) => {
                    turn.cancel();
                    self.cancelled = Some(key);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
