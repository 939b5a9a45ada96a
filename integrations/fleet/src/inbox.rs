//! The words of each request, which Temporal knows only by its key. Their order is the workflow's.

use turnstep_postgres::{Store, StoreError};

use crate::{FleetError, request::Request};

/// The stored format. A change is a new step at the end, with a fixture of the version before it.
///
/// A request loses its `body` once it has been served, since only the journal masks secrets. One
/// that is `passed` is for the turn that is running, in that order.
const STEPS: [&str; 1] = ["
    CREATE TABLE turnstep_fleet AS SELECT left(md5(gen_random_uuid()::text), 12) AS id;
    CREATE SEQUENCE turnstep_passes;
    CREATE TABLE turnstep_requests (
        session text COLLATE \"C\" REFERENCES turnstep_sessions ON DELETE CASCADE,
        key text COLLATE \"C\",
        digest bytea NOT NULL,
        body bytea,
        passed bigint,
        sent_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (session, key)
    );
    CREATE INDEX ON turnstep_requests (session) WHERE body IS NOT NULL;
"];

const LONGEST_KEY: usize = 200;
const LARGEST_REQUEST: usize = 64 << 20;
/// Only the last hour's count, so that those which never reached Temporal block no session for good.
const MOST_WAITING: i64 = 256;

#[derive(Clone, Copy)]
pub(crate) struct Inbox<'a>(pub(crate) &'a Store);

impl Inbox<'_> {
    /// Gives what tells this database from others.
    pub(crate) async fn prepare(store: &Store) -> Result<String, StoreError> {
        store.migrate("fleet", &STEPS).await?;
        let rows = store.query("SELECT id FROM turnstep_fleet", &[]).await?;
        let row =
            rows.first().ok_or_else(|| StoreError::Refused("turnstep_fleet is empty".into()))?;
        Ok(row.try_get(0)?)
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
            INSERT INTO turnstep_requests AS it (session, key, digest, body)
            SELECT $1, $2, sha256($3), $3
            WHERE $4 > (
                SELECT count(*) FROM turnstep_requests
                WHERE session = $1 AND body IS NOT NULL AND sent_at > now() - interval '1 hour'
            ) OR EXISTS (SELECT FROM turnstep_requests WHERE session = $1 AND key = $2)
            ON CONFLICT (session, key) DO UPDATE SET sent_at = it.sent_at
            RETURNING digest = sha256($3), body IS NOT NULL";
        match self.0.query(put, &[&id, &key, &body, &most]).await?.first() {
            Some(row) if row.get(0) => Ok(row.get(1)),
            Some(_) => Err(FleetError::KeyReused(key.to_owned())),
            None => over(format!("{most} requests of this session are waiting already")),
        }
    }

    /// There is none once it has been served, or its session deleted.
    pub(crate) async fn get(
        self,
        id: &str,
        key: &str,
    ) -> Result<Option<serde_json::Result<Request>>, StoreError> {
        let get = "SELECT body FROM turnstep_requests WHERE session = $1 AND key = $2 AND body IS NOT NULL";
        let rows = self.0.query(get, &[&id, &key]).await?;
        Ok(rows.first().map(|row| serde_json::from_slice(row.get(0))))
    }

    pub(crate) async fn pass_on(self, id: &str, key: &str) -> Result<(), StoreError> {
        let pass = "
            UPDATE turnstep_requests SET passed = nextval('turnstep_passes')
            WHERE session = $1 AND key = $2 AND passed IS NULL";
        self.0.query(pass, &[&id, &key]).await.map(drop)
    }

    /// Each request that has been passed on to one of these sessions, as the session and its key.
    pub(crate) async fn passed(self, ids: &[String]) -> Result<Vec<(String, String)>, StoreError> {
        let passed = "
            SELECT session, key FROM turnstep_requests
            WHERE session = ANY($1) AND body IS NOT NULL AND passed IS NOT NULL ORDER BY passed";
        let rows = self.0.query(passed, &[&ids]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub(crate) async fn finish(self, id: &str, key: &str) -> Result<(), StoreError> {
        let finish = "UPDATE turnstep_requests SET body = NULL WHERE session = $1 AND key = $2";
        self.0.query(finish, &[&id, &key]).await.map(drop)
    }
}
