use std::{error::Error, fmt};

use turnstep_postgres::StoreError;

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

/// Why the fleet could not be used. `Debug` gives the message with its causes and its hint.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum FleetError {
    /// The variable that names the database is not set.
    #[error("PostgreSQL cannot be found: TURNSTEP_POSTGRES_URL is not set")]
    NoDatabase,
    /// PostgreSQL failed, or has no such session.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Temporal cannot be reached, or said no. A request that was being sent may still have arrived, so
    /// send it again with the same key.
    #[error("Temporal cannot be used")]
    Temporal(#[source] Cause),
    /// The session has had another request with this key.
    #[error("the key `{0}` has been used for another request")]
    KeyReused(String),
    /// The request breaks this limit, and was not sent.
    #[error("{0}")]
    OverLimit(String),
}

impl FleetError {
    /// What its user could try, if there is something.
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::NoDatabase => Some(
                "set it to postgres://USER:PASSWORD@HOST:5432/DATABASE; to make a server, run \
                 `initdb DATA_FOLDER` and `pg_ctl -D DATA_FOLDER start`",
            ),
            Self::Store(error) => error.hint(),
            Self::Temporal(_) => Some(
                "check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE, or start the server: \
                 `temporal server start-dev --db-filename temporal.db`",
            ),
            _ => None,
        }
    }

    /// The SDK's errors repeat their causes as `Debug`, so only the first cause is kept.
    pub(crate) fn temporal(doing: impl fmt::Display, error: &(dyn Error + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |it| (*it).source()).last().unwrap_or(error);
        Self::Temporal(format!("{doing}: {root}").into())
    }
}

impl fmt::Debug for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&turnstep_text::error_chain(self))?;
        self.hint().map_or(Ok(()), |hint| write!(f, "; {hint}"))
    }
}
