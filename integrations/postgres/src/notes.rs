//! A second log beside a session's records, for what only the embedder reads.

use crate::{Store, StoreError, store::checked};

/// Something of your own, such as an event for a browser, that is
/// [stored with records](crate::PostgresJournal::append_with) and so cannot disagree with them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Note {
    /// What it can be [found](Store::find_note) by, of at most 2,000 bytes and with no NUL.
    pub label: Option<String>,
    /// Any bytes.
    pub body: Vec<u8>,
}

impl Store {
    /// Up to `limit` of a session's notes, from the one at this place. Places count from 0, with no gap.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::NoSuchSession`] if no session has this id, and [`StoreError::BadId`]
    /// if `id` is not a valid session id. Also returns the errors of [`query`](Self::query) if
    /// PostgreSQL is unreachable or rejects the statement.
    pub async fn notes(&self, id: &str, from: u64, limit: u32) -> Result<Vec<Note>, StoreError> {
        let read = "
            SELECT notes_end, it.notes, labels FROM turnstep_sessions LEFT JOIN LATERAL (
                SELECT notes_end, notes, labels FROM turnstep_appends
                WHERE session = id AND notes_end > $2 AND cardinality(notes) > 0
                ORDER BY notes_end LIMIT $3
            ) AS it ON true
            WHERE id = $1 ORDER BY notes_end";
        let from = i64::try_from(from).unwrap_or(i64::MAX);
        let rows = self.query(read, &[&checked(id)?, &from, &i64::from(limit)]).await?;
        if rows.is_empty() {
            return Err(StoreError::NoSuchSession(id.to_owned()));
        }
        let mut notes = Vec::new();
        for row in rows {
            let Some(end) = row.try_get::<_, Option<i64>>(0)? else { break };
            let (bodies, labels): (Vec<_>, Vec<_>) = (row.try_get(1)?, row.try_get(2)?);
            let earlier = bodies.len().saturating_sub((end - from) as usize);
            let all = bodies.into_iter().zip(labels).map(|(body, label)| Note { label, body });
            notes.extend(all.skip(earlier));
        }
        notes.truncate(limit as usize);
        Ok(notes)
    }

    /// The place of the session's first note with this label.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::NoSuchSession`] if no session has this id, and [`StoreError::BadId`]
    /// if `id` is not a valid session id. Also returns the errors of [`query`](Self::query) if
    /// PostgreSQL is unreachable or rejects the statement.
    pub async fn find_note(&self, id: &str, label: &str) -> Result<Option<u64>, StoreError> {
        let find = "
            SELECT (SELECT place FROM turnstep_labels WHERE session = id AND label = $2)
            FROM turnstep_sessions WHERE id = $1";
        let rows = self.query(find, &[&checked(id)?, &label]).await?;
        let row = rows.first().ok_or_else(|| StoreError::NoSuchSession(id.to_owned()))?;
        Ok(row.try_get::<_, Option<i64>>(0)?.map(|place| place as u64))
    }
}
