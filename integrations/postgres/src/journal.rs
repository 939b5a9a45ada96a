use std::time::Duration;

use tokio::task::spawn_blocking;
use turn_core::async_trait;
use turn_loop::journal::{Journal, JournalError, Record, Records};

use crate::{Note, Store, StoreError};

/// Long enough for a reply's record to meet its call's, and a result's to meet the next Step's.
const LINGER: Duration = Duration::from_millis(5);
const MOST_AT_ONCE: usize = 64;
/// The server takes no message of 1 GiB, and would only drop the connection.
const LARGEST_WRITE: usize = 512 << 20;
const PAGE: i64 = 500;

/// The update locks the session's row, so an append and a new epoch have one order. Rows are keyed by
/// their places, so a repeat adds nothing. And a server that has lost commits, as a standby may have
/// after a failover, takes nothing that would leave a gap.
const APPEND: &str = "
    WITH ours AS (
        UPDATE turnstep_sessions
        SET records = greatest(records, $3::bigint + cardinality($4::bytea[])),
            notes = greatest(notes, $5::bigint + cardinality($7::bytea[])),
            updated_at = now()
        WHERE id = $1 AND epoch = $2 AND records >= $3 AND notes >= $5
        RETURNING id
    ), records AS (
        INSERT INTO turnstep_records
        SELECT id, $3 + nth - 1, record FROM ours, unnest($4) WITH ORDINALITY AS new (record, nth)
        ON CONFLICT DO NOTHING
    ), notes AS (
        INSERT INTO turnstep_notes
        SELECT id, $5 + nth - 1, label, body
        FROM ours, unnest($6::text[], $7) WITH ORDINALITY AS new (label, body, nth)
        ON CONFLICT DO NOTHING
    )
    SELECT FROM ours";

/// One session's journal, from [`Store::open`]. Each append is one committed statement.
#[derive(Debug)]
pub struct PostgresJournal {
    pub(crate) store: Store,
    pub(crate) id: String,
    pub(crate) epoch: i64,
    /// How many of each there are.
    pub(crate) records: i64,
    pub(crate) notes: i64,
}

impl PostgresJournal {
    /// Adds all of `records` and `notes` in one statement, or none. After an error they may be there
    /// or not, so the next call must begin with the same ones.
    pub async fn append_with(
        &mut self,
        records: &[Record],
        notes: &[Note],
    ) -> Result<(), JournalError> {
        let records: Result<Vec<_>, _> = records.iter().map(serde_json::to_vec).collect();
        let records = records.map_err(JournalError::store)?;
        let (labels, bodies): (Vec<_>, Vec<_>) =
            notes.iter().map(|note| (note.label.as_deref(), &note.body)).unzip();
        let size = records.iter().chain(bodies.iter().copied()).map(Vec::len).sum();
        if size > LARGEST_WRITE {
            return Err(StoreError::TooLarge(size).into());
        }
        let Self { store, id, epoch, .. } = &*self;
        let ours = store
            .query(APPEND, &[id, epoch, &self.records, &records, &self.notes, &labels, &bodies])
            .await?;
        if ours.is_empty() {
            return Err(JournalError::TakenOver);
        }
        self.records += records.len() as i64;
        self.notes += notes.len() as i64;
        Ok(())
    }
}

#[async_trait]
impl Journal for PostgresJournal {
    async fn load(&mut self) -> Result<Vec<Record>, JournalError> {
        Ok(Stored::fetch(&self.store, &self.id, self.records).await?.decoded().await?)
    }

    async fn load_lazily(&mut self) -> Result<Box<dyn Records>, JournalError> {
        Ok(Box::new(Stored::fetch(&self.store, &self.id, self.records).await?))
    }

    async fn append(&mut self, record: &Record) -> Result<(), JournalError> {
        self.append_with(std::slice::from_ref(record), &[]).await
    }

    async fn append_some(&mut self, records: &[Record]) -> Result<usize, JournalError> {
        let records = &records[..records.len().min(MOST_AT_ONCE)];
        self.append_with(records, &[]).await.map(|()| records.len())
    }

    fn linger(&self) -> Duration {
        LINGER
    }
}

/// A session's records, as their JSON.
pub(crate) struct Stored {
    id: String,
    records: Vec<Vec<u8>>,
}

impl Stored {
    pub(crate) async fn fetch(store: &Store, id: &str, count: i64) -> Result<Self, StoreError> {
        let page = "
            SELECT place, record FROM turnstep_records
            WHERE session = $1 AND place >= $2 AND place < $3 ORDER BY place";
        let mut stored = Self { id: id.to_owned(), records: Vec::new() };
        for start in (0..count).step_by(PAGE as usize) {
            for row in store.query(page, &[&id, &start, &count.min(start + PAGE)]).await? {
                if row.try_get::<_, i64>(0)? == stored.records.len() as i64 {
                    stored.records.push(row.try_get(1)?);
                }
            }
        }
        match stored.records.len() {
            found if found as i64 == count => Ok(stored),
            found => Err(stored.damaged(found, "it is missing")),
        }
    }

    pub(crate) async fn decoded(self) -> Result<Vec<Record>, StoreError> {
        let decoding = spawn_blocking(move || self.decode().collect());
        decoding.await.map_err(|error| StoreError::Refused(error.into()))?
    }

    fn decode(&self) -> impl Iterator<Item = Result<Record, StoreError>> {
        let records = self.records.iter().enumerate();
        records.map(|(place, json)| Record::from_json(json).map_err(|why| self.damaged(place, why)))
    }

    fn damaged(&self, place: usize, reason: impl ToString) -> StoreError {
        StoreError::Damaged { id: self.id.clone(), place, reason: reason.to_string() }
    }
}

impl Records for Stored {
    fn read(&self) -> Box<dyn Iterator<Item = Result<Record, JournalError>> + '_> {
        Box::new(self.decode().map(|record| Ok(record?)))
    }
}
