//! A session's events, as they are kept among its notes.
//!
//! A note with no label is an event. One with a label is the mark of the request with that key: its
//! events are those from there to the next that ends a turn. If it was refused, the mark has its only
//! event, which is then no part of the session's.

use std::{collections::VecDeque, time::Duration};

use serde::Serialize;
use tokio::time::sleep;
use turnstep::Event;
use turnstep_postgres::{Note, Store, StoreError};

use crate::FleetError;

const PAGE: u32 = 200;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Reads events from PostgreSQL, as they come. Dropping it changes nothing.
#[derive(Debug)]
pub struct Events {
    store: Store,
    id: String,
    /// The request whose events these are, unless they are the whole session's.
    key: Option<String>,
    /// The next note to read. A request has none until it has been taken.
    place: Option<u64>,
    read: VecDeque<Followed>,
    /// Whether the last page was the newest.
    has_caught_up: bool,
    has_ended: bool,
}

/// An event, and how to go on after it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Followed {
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
    /// [Following](crate::FleetSession::follow) from this gives every later event, and no earlier one.
    pub cursor: u64,
}

impl Events {
    /// Waits for the next. A request has none after the one that [ends or pauses](Event::is_last) its
    /// turn. Neither an error nor dropping the future loses any, so it can be called again.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Store`] if the session does not exist, if its id is not valid, or if
    /// PostgreSQL is unreachable or rejects the query.
    pub async fn next(&mut self) -> Result<Option<Followed>, FleetError> {
        let mut pause = SHORTEST_PAUSE;
        while self.read.is_empty() && !self.has_ended {
            // With no pause, a quick turn would have it ask for every event by itself.
            if self.has_caught_up {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause.mul_f64(1.5));
            }
            self.read_a_page().await?;
        }
        Ok(self.read.pop_front())
    }

    /// Waits for the next event that ends or pauses a turn. A request gives its own, even if that has been read.
    ///
    /// # Errors
    ///
    /// Returns [`FleetError::Store`] if the events cannot be read, as [`next`](Self::next) does. A
    /// turn that fails is reported as an event, not as an error.
    pub async fn ending(mut self) -> Result<Event, FleetError> {
        loop {
            match self.next().await? {
                Some(Followed { event, .. }) if event.is_last() => return Ok(event),
                Some(_) => {}
                None => {
                    self = Self::of_request(&self.store, &self.id, &self.key.unwrap_or_default())
                }
            }
        }
    }

    pub(crate) fn of_session(store: &Store, id: &str, cursor: u64) -> Self {
        let (store, id, place) = (store.clone(), id.to_owned(), Some(cursor));
        Self {
            store,
            id,
            key: None,
            place,
            read: VecDeque::new(),
            has_caught_up: false,
            has_ended: false,
        }
    }

    pub(crate) fn of_request(store: &Store, id: &str, key: &str) -> Self {
        Self { key: Some(key.to_owned()), place: None, ..Self::of_session(store, id, 0) }
    }

    /// Whether its request has had an effect, as far as it has read.
    pub(crate) fn is_taken(&self) -> bool {
        self.place.is_some()
    }

    /// Whether one of those that are there already ends or pauses a turn.
    pub(crate) async fn has_an_ending(mut self) -> Result<bool, StoreError> {
        while let Some(followed) = self.next_stored().await? {
            if followed.event.is_last() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The next, if it is there already.
    pub(crate) async fn next_stored(&mut self) -> Result<Option<Followed>, StoreError> {
        while self.read.is_empty() && !self.has_ended {
            self.read_a_page().await?;
            if self.has_caught_up {
                break;
            }
        }
        Ok(self.read.pop_front())
    }

    async fn read_a_page(&mut self) -> Result<(), StoreError> {
        if let (None, Some(key)) = (self.place, &self.key) {
            self.place = self.store.find_note(&self.id, key).await?;
        }
        self.has_caught_up = true;
        let Some(place) = self.place else { return Ok(()) };
        let notes = self.store.notes(&self.id, place, PAGE).await?;
        (self.place, self.has_caught_up) =
            (Some(place + notes.len() as u64), notes.len() < PAGE as usize);
        for (cursor, Note { label, body }) in (place + 1..).zip(notes) {
            if !self.has_ended && !body.is_empty() && (label.is_none() || label == self.key) {
                let event = serde_json::from_slice(&body).unwrap_or_else(unknown);
                self.has_ended = self.key.is_some() && event.is_last();
                self.read.push_back(Followed { event, cursor });
            }
        }
        Ok(())
    }
}

/// A worker may run a later release than its client.
fn unknown(error: serde_json::Error) -> Event {
    Event::Warning { message: format!("an event cannot be read by this release: {error}") }
}

/// The note for an event, a mark, or a refusal.
pub(crate) fn note(key: Option<String>, event: Option<&Event>) -> Note {
    let body = event.and_then(|it| serde_json::to_vec(it).ok()).unwrap_or_default();
    Note { label: key, body }
}
