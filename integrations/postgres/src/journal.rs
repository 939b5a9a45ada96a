use std::{sync::Arc, time::Duration};

use tokio::task::spawn_blocking;
use tokio_postgres::types::ToSql;
use turn_core::async_trait;
use turn_loop::journal::{Journal, JournalError, Record, RecordReader, Records};

use crate::{Note, Store, StoreError};

/// Long enough for a reply's record to meet its call's, and a result's to meet the next Step's.
const LINGER: Duration = Duration::from_millis(5);
const MOST_AT_ONCE: usize = 64;
/// The server takes no message of 1 GiB, and would only drop the connection.
const LARGEST_WRITE: usize = 512 << 20;

/// The update locks the session's row, so an append and a new epoch have one order. It also needs the
/// counts that the writer knows of, so a repeat adds nothing, and a server that has lost commits, as a
/// standby may have after a failover, takes nothing that would leave a gap.
macro_rules! append {
    ($more:literal) => {
        concat!(
            "WITH ours AS (
                UPDATE turnstep_sessions SET
                    records = records + cardinality($5::bytea[]),
                    notes = notes + cardinality($6::bytea[]),
                    updated_at = now()
                WHERE id = $1 AND epoch = $2 AND records = $3 AND notes = $4
                RETURNING id, notes, records
            )",
            $more,
            "INSERT INTO turnstep_appends SELECT *, $5, $6, $7::text[] FROM ours RETURNING 1"
        )
    };
}

const APPEND: &str = append!(" ");
const APPEND_WITH_LABELS: &str = append!(
    ", labelled AS (
        INSERT INTO turnstep_labels
        SELECT id, label, $4 + nth - 1 FROM ours, unnest($7::text[]) WITH ORDINALITY AS it (label, nth)
        WHERE label IS NOT NULL ORDER BY nth ON CONFLICT DO NOTHING
    )"
);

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
    /// How many notes the session has.
    pub fn note_count(&self) -> u64 {
        self.notes as u64
    }

    /// Adds all of `records` and `notes` in one statement, or none. After an error they may be there
    /// or not, so the next call must begin with the same ones.
    ///
    /// # Errors
    ///
    /// Returns [`JournalError::TakenOver`] if another writer has opened the session since, if the
    /// session was deleted, or if the server has lost earlier appends, as it may in a failover.
    ///
    /// Returns [`JournalError::Store`] if a record cannot be serialized, if the records and notes
    /// together exceed 512 MiB ([`StoreError::TooLarge`]), or if [`Store::query`] fails because
    /// PostgreSQL is unreachable or rejects the statement.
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
        // An earlier try, whose acknowledgment was lost, may have stored all of them or the first.
        let (mut stored, all) = ((0, 0), (records.len(), notes.len()));
        while stored != all {
            let Self { store, id, epoch, .. } = &*self;
            let counts = (self.records + stored.0 as i64, self.notes + stored.1 as i64);
            let rest = (&records[stored.0..], &bodies[stored.1..], &labels[stored.1..]);
            let append =
                if rest.2.iter().any(Option::is_some) { APPEND_WITH_LABELS } else { APPEND };
            let values: [&(dyn ToSql + Sync); _] =
                [id, epoch, &counts.0, &counts.1, &rest.0, &rest.1, &rest.2];
            if !store.query(append, &values).await?.is_empty() {
                break;
            }
            let is_ours = |it: &(usize, usize)| *it > stored && it.0 <= all.0 && it.1 <= all.1;
            stored = self.unacknowledged().await?.filter(is_ours).ok_or(JournalError::TakenOver)?;
        }
        self.records += all.0 as i64;
        self.notes += all.1 as i64;
        Ok(())
    }

    /// How many more records and notes there are than it knows of, if it is still the writer.
    async fn unacknowledged(&self) -> Result<Option<(usize, usize)>, StoreError> {
        let more = "
            SELECT records - $3, notes - $4 FROM turnstep_sessions
            WHERE id = $1 AND epoch = $2 AND records >= $3 AND notes >= $4";
        let rows =
            self.store.query(more, &[&self.id, &self.epoch, &self.records, &self.notes]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some((row.try_get::<_, i64>(0)? as usize, row.try_get::<_, i64>(1)? as usize)))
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

    fn reader(&self) -> Option<Arc<dyn RecordReader>> {
        Some(Arc::new(Reader { store: self.store.clone(), id: self.id.clone() }))
    }
}

struct Reader {
    store: Store,
    id: String,
}

#[async_trait]
impl RecordReader for Reader {
    async fn read(&self, index: u64) -> Result<Option<Record>, JournalError> {
        // A row holds the records of one append, and PostgreSQL counts an array's elements from 1.
        let query = "
            SELECT records[$2 - (records_end - cardinality(records)) + 1] FROM (
                SELECT records, records_end FROM turnstep_appends
                WHERE session = $1 AND records_end > $2 ORDER BY notes_end, records_end LIMIT 1
            ) AS append";
        let index = i64::try_from(index).unwrap_or(i64::MAX);
        let Some(row) = self.store.query(query, &[&self.id, &index]).await?.pop() else {
            return Ok(None);
        };
        let decode = move || {
            let json = row.try_get(0).map_err(JournalError::store)?;
            Record::from_json(json).map(Some).map_err(JournalError::store)
        };
        spawn_blocking(decode).await.map_err(JournalError::store)?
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
            SELECT notes_end, records_end, records FROM turnstep_appends
            WHERE session = $1 AND (notes_end, records_end) > ($2, $3) AND cardinality(records) > 0
            ORDER BY notes_end, records_end LIMIT 200";
        let (mut stored, mut ends) =
            (Self { id: id.to_owned(), records: Vec::new() }, (0i64, 0i64));
        while ends.1 < count {
            let rows = store.query(page, &[&id, &ends.0, &ends.1]).await?;
            let missing = |stored: &Self| stored.damaged(stored.records.len(), "it is missing");
            if rows.is_empty() {
                return Err(missing(&stored));
            }
            for row in rows {
                let records: Vec<Vec<u8>> = row.try_get(2)?;
                ends = (row.try_get(0)?, row.try_get(1)?);
                if ends.1 != (stored.records.len() + records.len()) as i64 {
                    return Err(missing(&stored));
                }
                stored.records.extend(records);
            }
        }
        stored.records.truncate(count as usize);
        Ok(stored)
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
