//! Runs a statement until the server has answered it.
//!
//! Each is its own transaction, so a worker that freezes holds no lock.

use std::time::Duration;

use deadpool_postgres::Object;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::{Row, types::ToSql};

use crate::{Store, StoreError};

/// The wait for an answer. It doubles each time that it runs out, so a large statement gets through.
const FIRST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Statement(&'a str, &'a [&'a (dyn ToSql + Sync)]),
    /// Several statements, which the server gets at once and runs as one transaction.
    Script(&'a str),
}

impl Store {
    /// Runs one statement, as on [tables of your own](Self::migrate), with the store's patience. It may
    /// run more than once, so it must be safe to repeat.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::Unreachable`] if a temporary failure, such as a lost connection or a
    /// timeout, lasts longer than the store's [patience](Self::patience). The statement may still
    /// have run in that case. Returns [`StoreError::Refused`] without a retry for any other
    /// failure, such as invalid SQL, a wrong password or a rejected certificate.
    pub async fn query(
        &self,
        statement: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, StoreError> {
        self.patiently(Work::Statement(statement, values)).await
    }

    pub(crate) async fn patiently(&self, work: Work<'_>) -> Result<Vec<Row>, StoreError> {
        let (began, mut wait, mut pause) = (Instant::now(), FIRST_WAIT, FIRST_PAUSE);
        loop {
            let mut lent = None;
            let outcome =
                timeout(wait, async { Ok(work.on(lent.insert(self.pool.get().await?)).await?) });
            let error = match outcome.await {
                Ok(Err(error @ StoreError::Unreachable(_))) => error,
                Ok(outcome) => return outcome,
                Err(_) => {
                    let silence = format!("it gave no answer in {} s", wait.as_secs());
                    wait = LONGEST_WAIT.min(2 * wait);
                    StoreError::Unreachable(silence.into())
                }
            };
            // The connection may be dead, or lead to a server that is no longer the primary.
            drop(lent.map(Object::take));
            if began.elapsed() >= self.patience {
                return Err(error);
            } else if pause == FIRST_PAUSE {
                tracing::warn!("waiting, since {}", turnstep_text::error_chain(&error));
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

impl Work<'_> {
    async fn on(self, client: &Object) -> Result<Vec<Row>, tokio_postgres::Error> {
        match self {
            Self::Statement(text, values) => {
                client.query(&client.prepare_cached(text).await?, values).await
            }
            Self::Script(text) => client.batch_execute(text).await.map(|()| Vec::new()),
        }
    }
}
