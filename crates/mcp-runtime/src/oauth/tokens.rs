//! Adds a login's access token to a connection's requests, and refreshes it.

use std::{io, sync::Arc, time::Duration};

use rmcp::transport::auth::AuthError;
use tokio::time::{sleep, timeout};

use crate::{
    config::{
        Http,
        token_store::{Client, Entry},
    },
    http_client::HttpError,
    sync::Tasks,
};

/// How long a refresh may take. Other processes wait for it meanwhile.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a shutdown waits for a refresh in progress.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The source of access tokens for one connection.
pub(crate) struct Tokens {
    entry: Entry,
    client: Option<Client>,
    tasks: Tasks,
}

impl Tokens {
    /// Returns `None` if the server's definition does not allow a login.
    pub(crate) fn new(http: &Http, tasks: &Tasks) -> Option<Arc<Self>> {
        let entry = http.entry().ok().filter(|_| !http.has_own_token())?;
        Some(Arc::new(Self { entry, client: http.oauth.client.clone(), tasks: tasks.clone() }))
    }

    /// Sends `request` with the stored token. A 401 shows that the request did not run, so it is
    /// then sent once more if a newer token is available.
    pub(crate) async fn authorize<T, Sent: Future<Output = Result<T, HttpError>>>(
        self: &Arc<Self>,
        request: impl Fn(Option<String>) -> Sent,
    ) -> Result<T, HttpError> {
        // The file is read for each request, so that another process's login or logout takes
        // effect.
        let grant = self.entry.read().ok().and_then(|record| record.grant);
        let mut token = match grant {
            // If the refresh fails, the old token may still have some seconds left.
            Some(grant) if grant.needs_refresh() => {
                self.replace(&grant.access_token).await.unwrap_or(Some(grant.access_token))
            }
            grant => grant.map(|grant| grant.access_token),
        };
        let mut error = match request(token.clone()).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        if let (HttpError::AuthRequired(_), Some(rejected)) = (&error, &token)
            && let Some(next) = self.replace(rejected).await?
        {
            token = Some(next);
            match request(token.clone()).await {
                Ok(response) => return Ok(response),
                Err(again) => error = again,
            }
        }
        if let Some(challenge) = error.auth_challenge() {
            // A failure is harmless, because a login can also ask the server for its metadata.
            let _ = self.save_challenge(challenge, token).await;
        }
        Err(error)
    }

    /// Returns the replacement for `old_token`, or `None` if a new login is needed.
    async fn replace(self: &Arc<Self>, old_token: &str) -> Result<Option<String>, AuthError> {
        let (tokens, old_token) = (self.clone(), old_token.to_owned());
        // A refresh token may work only once, so the response must be saved even if the caller is
        // cancelled.
        let refresh = self.tasks.tracker.spawn(async move {
            let shutdown_deadline = async {
                tokens.tasks.shutdown.cancelled().await;
                sleep(SHUTDOWN_GRACE).await;
            };
            tokio::select! {
                token = tokens.refresh(&old_token) => Some(token),
                () = shutdown_deadline => None,
            }
        });
        refresh.await.ok().flatten().unwrap_or_else(|| Err(failed("it was interrupted")))
    }

    async fn refresh(&self, old_token: &str) -> Result<Option<String>, AuthError> {
        let store_error = |error: io::Error| AuthError::CredentialStoreError(error.to_string());
        let locked = self.entry.lock().await.map_err(store_error)?;
        let mut record = self.entry.read().map_err(store_error)?;
        let grant = match record.grant {
            // Another task or process has already refreshed the token.
            Some(grant) if grant.access_token != old_token => return Ok(Some(grant.access_token)),
            Some(grant) if grant.refresh_token.is_some() => grant,
            _ => return Ok(None),
        };
        let next = timeout(REFRESH_TIMEOUT, grant.refreshed(&self.entry.url, self.client.as_ref()));
        record.grant = match next.await.map_err(|_| failed("it timed out"))? {
            Ok(next) => Some(next),
            Err(AuthError::TokenRefreshRejected(_)) => None,
            // The server now names another issuer. The grant is kept, in case that is temporary.
            Err(AuthError::AuthorizationRequired) => return Ok(None),
            Err(error) => return Err(error),
        };
        locked.write(&record).await.map_err(store_error)?;
        Ok(record.grant.map(|grant| grant.access_token))
    }

    /// Saves the server's challenge for the next login, unless a login has replaced the token that
    /// was `sent`.
    async fn save_challenge(&self, challenge: &str, sent: Option<String>) -> io::Result<()> {
        if self.entry.read()?.challenge.as_deref() == Some(challenge) {
            return Ok(());
        }
        let locked = self.entry.lock().await?;
        let mut record = self.entry.read()?;
        if record.grant.as_ref().is_some_and(|grant| Some(&grant.access_token) != sent.as_ref()) {
            return Ok(());
        }
        record.challenge = Some(challenge.to_owned());
        locked.write(&record).await
    }
}

fn failed(reason: &str) -> AuthError {
    AuthError::TokenRefreshFailed(reason.to_owned())
}
