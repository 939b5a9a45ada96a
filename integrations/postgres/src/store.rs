use std::time::{Duration, SystemTime};

use deadpool_postgres::{Manager, Pool};
use turn_loop::journal::{FORMAT, Recording};

use crate::{PostgresJournal, StoreError, journal::Stored, tables, tls};

/// Many sessions share them, since each is held only for one statement.
const CONNECTIONS: usize = 10;
const LONGEST_ID: usize = 200;

/// The sessions in one database. Clones share its pool.
#[derive(Clone)]
pub struct Store {
    pub(crate) pool: Pool,
    pub(crate) patience: Duration,
}

/// A line of [`Store::list`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredSession {
    /// Its id.
    pub id: String,
    /// How many records it has.
    pub records: u64,
    /// When it was made.
    pub created_at: SystemTime,
    /// When it was last written to.
    pub updated_at: SystemTime,
}

impl Store {
    /// Connects with a pool of its own, and goes on as [`new`](Self::new). The URL's `sslmode` and
    /// `sslrootcert` mean what they do for `psql`; without the latter, the system's roots verify.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::BadUrl`] if `url` is not a valid PostgreSQL URL, if its `sslmode` is
    /// unknown, or if the root certificates that it needs cannot be loaded. Also returns the errors
    /// of [`new`](Self::new).
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        let (config, connector) = tls::read(url).map_err(StoreError::BadUrl)?;
        let pool = Pool::builder(Manager::new(config, connector)).max_size(CONNECTIONS).build();
        Self::new(pool.map_err(|error| StoreError::Refused(error.into()))?).await
    }

    /// Uses your pool, and makes or upgrades the `turnstep_*` tables in its current schema.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::Unreachable`] if the server cannot be reached; the first connection is
    /// not retried. Returns [`StoreError::Refused`] if the connection is rejected or the tables
    /// cannot be created, and [`StoreError::TooNew`] if a later release has upgraded them.
    pub async fn new(pool: Pool) -> Result<Self, StoreError> {
        let store = Self { pool, patience: Duration::ZERO };
        store.query("SELECT", &[]).await?;
        let store = store.patience(Duration::from_secs(60));
        store.migrate("journal", &tables::STEPS).await?;
        Ok(store)
    }

    /// Sets for how long a statement is tried again while the server is away. The default is a minute.
    /// A turn waits meanwhile, and then fails with the error; its records still go in first.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Opens a session to write to, or makes it. This takes a new epoch, so every earlier writer of
    /// it is [taken over](turn_loop::journal::JournalError::TakenOver).
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::BadId`] if `id` is empty, is longer than 200 bytes or contains a
    /// control character. Returns [`StoreError::TooNew`] if a later release has opened the session
    /// in a newer format. Also returns the errors of [`query`](Self::query) if PostgreSQL is
    /// unreachable or rejects the statement.
    pub async fn open(&self, id: &str) -> Result<PostgresJournal, StoreError> {
        let open = "
            INSERT INTO turnstep_sessions AS it (id, epoch, format)
            VALUES ($1, nextval('turnstep_epochs'), $2)
            ON CONFLICT (id) DO UPDATE SET epoch = excluded.epoch, format = $2
            WHERE it.format <= $2
            RETURNING epoch, records, notes";
        let rows = self.query(open, &[&checked(id)?, &(FORMAT as i64)]).await?;
        let row = rows.first().ok_or_else(|| too_new(id))?;
        let (epoch, records, notes) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        Ok(PostgresJournal { store: self.clone(), id: id.to_owned(), epoch, records, notes })
    }

    /// Makes an empty session, unless there is one with this id.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::BadId`] if `id` is empty, is longer than 200 bytes or contains a
    /// control character. Also returns the errors of [`query`](Self::query) if PostgreSQL is
    /// unreachable or rejects the statement.
    pub async fn create(&self, id: &str) -> Result<(), StoreError> {
        let create = "INSERT INTO turnstep_sessions (id) VALUES ($1) ON CONFLICT DO NOTHING";
        self.query(create, &[&checked(id)?]).await.map(drop)
    }

    /// Reads a session without disturbing its writer. [`Recording::export`] makes that a file.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::NoSuchSession`] if no session has this id, and [`StoreError::BadId`]
    /// if `id` is not a valid session id. Returns [`StoreError::TooNew`] if the session has a newer
    /// format, and [`StoreError::Damaged`] if a record is missing or cannot be decoded. Also
    /// returns the errors of [`query`](Self::query) if PostgreSQL is unreachable or rejects the
    /// statement.
    pub async fn recording(&self, id: &str) -> Result<Recording, StoreError> {
        let find = "SELECT records, format FROM turnstep_sessions WHERE id = $1";
        let rows = self.query(find, &[&checked(id)?]).await?;
        let row = rows.first().ok_or_else(|| StoreError::NoSuchSession(id.to_owned()))?;
        if row.try_get::<_, i64>(1)? > FORMAT as i64 {
            return Err(too_new(id));
        }
        Stored::fetch(self, id, row.try_get(0)?).await?.decoded().await.map(Recording::new)
    }

    /// Up to `limit` sessions in the order of their ids, from the first after `after`. Start with `""`.
    ///
    /// # Errors
    ///
    /// Returns the errors of [`query`](Self::query) if PostgreSQL is unreachable or rejects the
    /// statement.
    pub async fn list(&self, after: &str, limit: u32) -> Result<Vec<StoredSession>, StoreError> {
        let list = "
            SELECT id, records, created_at, updated_at FROM turnstep_sessions
            WHERE id > $1 ORDER BY id LIMIT $2";
        let rows = self.query(list, &[&after, &i64::from(limit)]).await?;
        let sessions = rows.iter().map(|row| {
            let (id, records) = (row.try_get(0)?, row.try_get::<_, i64>(1)? as u64);
            let (created_at, updated_at) = (row.try_get(2)?, row.try_get(3)?);
            Ok(StoredSession { id, records, created_at, updated_at })
        });
        sessions.collect()
    }

    /// Deletes a session with all that is kept of it, and says whether there was one. Its writer is
    /// then taken over.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::BadId`] if `id` is not a valid session id. Also returns the errors of
    /// [`query`](Self::query) if PostgreSQL is unreachable or rejects the statement.
    pub async fn delete(&self, id: &str) -> Result<bool, StoreError> {
        let delete = "DELETE FROM turnstep_sessions WHERE id = $1 RETURNING 1";
        Ok(!self.query(delete, &[&checked(id)?]).await?.is_empty())
    }
}

/// The pool's own `Debug` shows how it connects.
impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("patience", &self.patience).finish_non_exhaustive()
    }
}

pub(crate) fn checked(id: &str) -> Result<&str, StoreError> {
    let is_fit = (1..=LONGEST_ID).contains(&id.len()) && !id.contains(char::is_control);
    is_fit.then_some(id).ok_or(StoreError::BadId)
}

fn too_new(id: &str) -> StoreError {
    StoreError::TooNew(format!("the session `{id}`"))
}
