//! A second log beside a session's records, for what only the embedder reads.

use crate::{Store, StoreError, store::checked};

/// Something of your own, such as an event for a browser, that is
/// [stored with records](crate::PostgresJournal::append_with) and so cannot disagree with them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Note {
    /// What it can be [found](Store::find_note) by.
    pub label: Option<String>,
    /// Any bytes.
    pub body: Vec<u8>,
}

impl Store {
    /// Up to `limit` of a session's notes, from the one at this place. Places count from 0, with no gap.
    pub async fn notes(&self, id: &str, from: u64, limit: u32) -> Result<Vec<Note>, StoreError> {
        let read = "
            SELECT label, body FROM turnstep_sessions
            LEFT JOIN turnstep_notes ON session = id AND place >= $2 AND place < $3
            WHERE id = $1 ORDER BY place";
        let [from, to] = [from, from.saturating_add(limit.into())].map(signed);
        let rows = self.query(read, &[&checked(id)?, &from, &to]).await?;
        if rows.is_empty() {
            return Err(StoreError::NoSuchSession(id.to_owned()));
        }
        let mut notes = Vec::new();
        for row in rows {
            let (label, body) = (row.try_get(0)?, row.try_get::<_, Option<_>>(1)?);
            notes.extend(body.map(|body| Note { label, body }));
        }
        Ok(notes)
    }

    /// The place of the session's first note with this label.
    pub async fn find_note(&self, id: &str, label: &str) -> Result<Option<u64>, StoreError> {
        let find = "
            SELECT (SELECT place FROM turnstep_notes WHERE session = id AND label = $2 ORDER BY place LIMIT 1)
            FROM turnstep_sessions WHERE id = $1";
        let rows = self.query(find, &[&checked(id)?, &label]).await?;
        let row = rows.first().ok_or_else(|| StoreError::NoSuchSession(id.to_owned()))?;
        Ok(row.try_get::<_, Option<i64>>(0)?.map(|place| place as u64))
    }
}

fn signed(place: u64) -> i64 {
    place.try_into().unwrap_or(i64::MAX)
}
