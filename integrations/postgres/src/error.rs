use std::{error::Error, fmt, io};

use deadpool_postgres::PoolError;
use turn_loop::journal::JournalError;

type Cause = Box<dyn Error + Send + Sync>;

/// Why the store could not do something. `Debug` gives the message with its causes.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The URL cannot be used. It is not shown, since it may hold a password.
    #[error("the URL of PostgreSQL cannot be used")]
    BadUrl(#[source] Cause),
    /// The server stayed away for longer than the store's [patience](crate::Store::patience).
    #[error("PostgreSQL cannot be reached")]
    Unreachable(#[source] Cause),
    /// It said no, as to a wrong password, or its certificate was not accepted.
    #[error("PostgreSQL cannot be used")]
    Refused(#[source] Cause),
    /// A later release has written this part of the database.
    #[error("{0} in PostgreSQL must be read by a later release")]
    TooNew(String),
    /// There is no session with this id.
    #[error("there is no session `{0}`")]
    NoSuchSession(String),
    /// An id is empty, too long, or not printable.
    #[error("a session's id must have 1 to 200 bytes, and no control character")]
    BadId,
    /// One write would have this many bytes.
    #[error("{0} bytes are too many for one write, which may have 512 MiB")]
    TooLarge(usize),
    /// A record is missing, or is not one.
    #[error("record {place} of the session `{id}` is damaged: {reason}")]
    Damaged {
        /// The session.
        id: String,
        /// The record's place, from 0.
        place: usize,
        /// What is wrong with it.
        reason: String,
    },
}

impl StoreError {
    /// What its user could try, if there is something.
    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::BadUrl(_) => Some("write it as postgres://USER:PASSWORD@HOST:5432/DATABASE"),
            Self::Unreachable(_) => Some(
                "check the URL, or start the server: `pg_ctl -D DATA_FOLDER start`, or on Debian \
                 `apt install postgresql` and `service postgresql start`",
            ),
            _ => None,
        }
    }
}

impl fmt::Debug for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&turnstep_text::error_chain(self))?;
        self.hint().map_or(Ok(()), |hint| write!(f, "; {hint}"))
    }
}

impl From<StoreError> for JournalError {
    fn from(error: StoreError) -> Self {
        Self::store(error)
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        if may_pass(&error) { Self::Unreachable(error.into()) } else { Self::Refused(error.into()) }
    }
}

impl From<PoolError> for StoreError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            PoolError::Timeout(_) => Self::Unreachable(error.into()),
            _ => Self::Refused(error.into()),
        }
    }
}

fn may_pass(error: &tokio_postgres::Error) -> bool {
    // A lost connection, a rollback, a lack of resources, a shutdown and a failing disk; then a
    // primary that has become a standby, and a lock that was not had in time.
    const PASSING: [&str; 7] = ["08", "40", "53", "57P", "58", "25006", "55P03"];
    let of_the_network = error.source().and_then(|it| it.downcast_ref::<io::Error>());
    match error.code() {
        Some(state) => PASSING.iter().any(|class| state.code().starts_with(class)),
        // That is the kind of a certificate that is not accepted.
        None if of_the_network.is_some_and(|it| it.kind() == io::ErrorKind::InvalidData) => false,
        None => error.is_closed() || of_the_network.is_some(),
    }
}
