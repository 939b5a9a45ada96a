//! The stored format. A change is a new step at the end, with a fixture of the version before it.

use crate::{Store, StoreError, statements::Work};

/// Records are JSON as `bytea`, since `jsonb` takes no NUL and `text` depends on the encoding.
/// Epochs come from one sequence, so a session that is deleted and made again repeats none.
///
/// An append is one row, and a trigger does the work of a foreign key. A row for each record, each
/// with its key checked, would make it take two thirds longer than a bare commit.
pub(crate) const STEPS: [&str; 1] = [r#"
    CREATE SEQUENCE turnstep_epochs;
    CREATE TABLE turnstep_sessions (
        id text COLLATE "C" PRIMARY KEY,
        epoch bigint NOT NULL DEFAULT 0,
        format bigint NOT NULL DEFAULT 0,
        records bigint NOT NULL DEFAULT 0,
        notes bigint NOT NULL DEFAULT 0,
        created_at timestamptz NOT NULL DEFAULT now(),
        updated_at timestamptz NOT NULL DEFAULT now()
    ) WITH (fillfactor = 70);
    CREATE TABLE turnstep_appends (
        session text COLLATE "C",
        notes_end bigint,
        records_end bigint,
        records bytea[] NOT NULL,
        notes bytea[] NOT NULL,
        labels text[] NOT NULL,
        PRIMARY KEY (session, notes_end, records_end)
    );
    CREATE TABLE turnstep_labels (
        session text COLLATE "C" REFERENCES turnstep_sessions ON DELETE CASCADE,
        label text COLLATE "C",
        place bigint NOT NULL,
        PRIMARY KEY (session, label)
    );
    CREATE FUNCTION turnstep_delete_appends() RETURNS trigger SET search_path FROM CURRENT AS
        'BEGIN DELETE FROM turnstep_appends WHERE session = OLD.id; RETURN NULL; END' LANGUAGE plpgsql;
    CREATE TRIGGER delete_appends AFTER DELETE ON turnstep_sessions
        FOR EACH ROW EXECUTE FUNCTION turnstep_delete_appends();
"#];

/// The key of the advisory lock: "turnstep" in ASCII.
const LOCK: i64 = i64::from_be_bytes(*b"turnstep");

impl Store {
    /// Brings tables of your own up to date, safely when several processes do so at once. Each of
    /// `steps` is DDL that runs once, in order, and `part` is a word that names them. If all have
    /// run, this needs no right to make tables.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::TooNew`] if the database has run more steps for `part` than `steps`
    /// contains. Returns [`StoreError::Refused`] if PostgreSQL rejects a step or the connection,
    /// and [`StoreError::Unreachable`] if it stays unreachable for longer than the store's
    /// [patience](Self::patience). The steps before a failed one remain applied.
    pub async fn migrate(
        &self,
        part: &'static str,
        steps: &[&'static str],
    ) -> Result<(), StoreError> {
        let done = self.version_of(part).await?;
        if done > steps.len() {
            return Err(StoreError::TooNew(format!("version {done} of the tables for `{part}`")));
        }
        for (version, step) in (1..).zip(steps).skip(done) {
            let script = format!(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                 SELECT pg_advisory_xact_lock({LOCK});
                 CREATE TABLE IF NOT EXISTS turnstep_versions (part text, version int, PRIMARY KEY (part, version));
                 DO $step$ BEGIN
                     INSERT INTO turnstep_versions VALUES ($part${part}$part$, {version}) ON CONFLICT DO NOTHING;
                     IF FOUND THEN {step} END IF;
                 END $step$"
            );
            self.patiently(Work::Script(&script)).await?;
        }
        Ok(())
    }

    async fn version_of(&self, part: &str) -> Result<usize, StoreError> {
        let table = "SELECT WHERE to_regclass('turnstep_versions') IS NOT NULL";
        if self.query(table, &[]).await?.is_empty() {
            return Ok(0);
        }
        Ok(self.query("SELECT FROM turnstep_versions WHERE part = $1", &[&part]).await?.len())
    }
}
