//! The words of each request, which Temporal knows only by its key. Their order is the workflow's.

use std::time::SystemTime;

use turnstep_postgres::{Store, StoreError};

use crate::{FleetError, request::Request, workflow::Job};

/// The stored format. A change is a new step at the end, with a fixture of the version before it.
///
/// A request loses its `body` once it has been served, since only the journal masks secrets. One that
/// is `passed` is for the turn that is running, in that order. `notes` is how many its session had
/// when it was sent. The last three are for [`Inbox::claim`].
const STEPS: [&str; 1] = [r#"
    CREATE TABLE turnstep_fleet AS SELECT left(md5(gen_random_uuid()::text), 12) AS id;
    CREATE SEQUENCE turnstep_passes;
    CREATE TABLE turnstep_workflows (
        session text COLLATE "C" PRIMARY KEY REFERENCES turnstep_sessions ON DELETE CASCADE,
        queue text NOT NULL,
        tag text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 12)
    );
    CREATE TABLE turnstep_requests (
        session text COLLATE "C" REFERENCES turnstep_sessions ON DELETE CASCADE,
        key text COLLATE "C",
        digest bytea NOT NULL,
        body bytea,
        notes bigint NOT NULL,
        passed bigint,
        sent_at timestamptz NOT NULL DEFAULT now(),
        attempt_at timestamptz NOT NULL DEFAULT 'epoch',
        progress bigint NOT NULL DEFAULT 0,
        tries bigint NOT NULL DEFAULT 0,
        PRIMARY KEY (session, key)
    );
    CREATE INDEX ON turnstep_requests (session) WHERE body IS NOT NULL;
"#];

const LONGEST_KEY: usize = 200;
const LARGEST_REQUEST: usize = 64 << 20;
/// Only the last hour's count, so that those which never reached Temporal block no session for good.
const MOST_WAITING: i64 = 256;

#[derive(Clone, Copy)]
pub(crate) struct Inbox<'a>(pub(crate) &'a Store);

/// Where a session's requests go. The tag tells it from a deleted one with its id.
pub(crate) struct Route {
    pub(crate) queue: String,
    pub(crate) tag: String,
}

/// A request that has yet to be served.
pub(crate) struct Waiting {
    /// A client of a later release may have written it.
    pub(crate) request: serde_json::Result<Request>,
    /// Where its session's events had got to when it was sent.
    pub(crate) cursor: u64,
}

impl Inbox<'_> {
    /// Gives what tells this database from others.
    pub(crate) async fn prepare(store: &Store) -> Result<String, StoreError> {
        store.migrate("fleet", &STEPS).await?;
        let rows = store.query("SELECT id FROM turnstep_fleet", &[]).await?;
        let row =
            rows.first().ok_or_else(|| StoreError::Refused("turnstep_fleet is empty".into()))?;
        Ok(row.try_get(0)?)
    }

    /// A session keeps the queue of its first request, so no later one can give it to another agent.
    pub(crate) async fn route(self, id: &str, queue: &str) -> Result<Route, StoreError> {
        let route = "
            INSERT INTO turnstep_workflows AS it SELECT id, $2 FROM turnstep_sessions WHERE id = $1
            ON CONFLICT (session) DO UPDATE SET queue = it.queue RETURNING queue, tag";
        let rows = self.0.query(route, &[&id, &queue]).await?;
        let row = rows.first().ok_or_else(|| StoreError::NoSuchSession(id.to_owned()))?;
        Ok(Route { queue: row.try_get(0)?, tag: row.try_get(1)? })
    }

    /// Says whether the request has yet to be served.
    pub(crate) async fn put(
        self,
        id: &str,
        key: &str,
        request: &Request,
    ) -> Result<bool, FleetError> {
        let over = |limit: String| Err(FleetError::OverLimit(limit));
        let body =
            serde_json::to_vec(request).map_err(|it| FleetError::OverLimit(it.to_string()))?;
        if !(1..=LONGEST_KEY).contains(&key.len()) || key.contains(char::is_control) {
            return over(format!(
                "a key must have 1 to {LONGEST_KEY} bytes, and no control character"
            ));
        } else if body.len() > LARGEST_REQUEST {
            return over(format!("a request may have {} MiB", LARGEST_REQUEST >> 20));
        }
        match request {
            Request::Prompt(_) => self.0.create(id).await?,
            _ => _ = self.0.notes(id, 0, 0).await?,
        }
        // However many wait, a turn can still be cancelled.
        let most = if matches!(request, Request::Cancel) { 2 * MOST_WAITING } else { MOST_WAITING };
        let put = "
            INSERT INTO turnstep_requests AS it (session, key, digest, body, notes)
            SELECT id, $2, sha256($3), $3, notes FROM turnstep_sessions WHERE id = $1 AND ($4 > (
                SELECT count(*) FROM turnstep_requests
                WHERE session = $1 AND body IS NOT NULL AND sent_at > now() - interval '1 hour'
            ) OR EXISTS (SELECT FROM turnstep_requests WHERE session = $1 AND key = $2))
            ON CONFLICT (session, key) DO UPDATE SET sent_at = it.sent_at
            RETURNING digest = sha256($3), body IS NOT NULL";
        match self.0.query(put, &[&id, &key, &body, &most]).await?.first() {
            Some(row) if row.get(0) => Ok(row.get(1)),
            Some(_) => Err(FleetError::KeyReused(key.to_owned())),
            None => over(format!("{most} requests of this session are waiting already")),
        }
    }

    /// There is none once it has been served, or its session deleted.
    pub(crate) async fn get(self, id: &str, key: &str) -> Result<Option<Waiting>, StoreError> {
        let get = "
            SELECT body, notes FROM turnstep_requests WHERE session = $1 AND key = $2 AND body IS NOT NULL";
        let rows = self.0.query(get, &[&id, &key]).await?;
        Ok(rows.first().map(|row| Waiting {
            request: serde_json::from_slice(row.get(0)),
            cursor: row.get::<_, i64>(1) as u64,
        }))
    }

    /// Notes that Temporal's attempt from this time is at work, unless a later one has been. Gives how
    /// many in a row have begun at this `progress`.
    pub(crate) async fn claim(
        self,
        Job { session, key }: &Job,
        attempt_at: SystemTime,
        progress: i64,
    ) -> Result<Option<i64>, StoreError> {
        let claim = "
            UPDATE turnstep_requests SET attempt_at = $3, progress = $4,
                tries = CASE WHEN attempt_at = $3 THEN tries WHEN progress = $4 THEN tries + 1 ELSE 1 END
            WHERE session = $1 AND key = $2 AND attempt_at <= $3 RETURNING tries";
        let rows = self.0.query(claim, &[session, key, &attempt_at, &progress]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    /// Forgets a request that no worker has begun with, and says whether it could.
    pub(crate) async fn withdraw(self, id: &str, key: &str) -> Result<bool, StoreError> {
        let withdraw = "
            DELETE FROM turnstep_requests WHERE session = $1 AND key = $2
            AND body IS NOT NULL AND tries = 0 AND passed IS NULL RETURNING 1";
        Ok(!self.0.query(withdraw, &[&id, &key]).await?.is_empty())
    }

    pub(crate) async fn pass_on(self, Job { session, key }: &Job) -> Result<(), StoreError> {
        let pass = "
            UPDATE turnstep_requests SET passed = nextval('turnstep_passes')
            WHERE session = $1 AND key = $2 AND passed IS NULL";
        self.0.query(pass, &[session, key]).await.map(drop)
    }

    /// Each request that has been passed on to one of these sessions, in order.
    pub(crate) async fn passed(self, ids: &[String]) -> Result<Vec<Job>, StoreError> {
        let passed = "
            SELECT session, key FROM turnstep_requests
            WHERE session = ANY($1) AND body IS NOT NULL AND passed IS NOT NULL ORDER BY passed";
        let rows = self.0.query(passed, &[&ids]).await?;
        Ok(rows.iter().map(|row| Job { session: row.get(0), key: row.get(1) }).collect())
    }

    pub(crate) async fn finish(self, Job { session, key }: &Job) -> Result<(), StoreError> {
        let finish = "UPDATE turnstep_requests SET body = NULL WHERE session = $1 AND key = $2";
        self.0.query(finish, &[session, key]).await.map(drop)
    }
}
