//! Runs one OAuth login with the authorization code grant.

use std::{collections::BTreeSet, fmt, time::Duration};

use rmcp::transport::auth::{AuthError, WWWAuthenticateParams};
use tokio::time::timeout;
use turn_core::Secrets;

use super::{authority::Authority, callback::Callback, error::LoginError};
use crate::{
    config::{
        Http,
        token_store::{Client, Entry, Record},
    },
    error::truncate_message,
};

/// One OAuth login to an HTTP server, from the URL for the user's browser to the stored token.
///
/// Dropping a login closes its callback port, and leaves any earlier login in place.
///
/// ```no_run
/// use mcp_runtime::{Http, Login, TokenStore};
///
/// # async fn run() -> Result<(), mcp_runtime::LoginError> {
/// let http = Http::new("https://mcp.example.com/mcp").token_store(TokenStore::new("tokens"));
/// let login = Login::start(&http).await?;
/// println!("Open {}", login.url());
/// login.finish().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Login {
    url: String,
    browser_timeout: Duration,
    callback: Callback,
    authority: Authority,
    client: Client,
    entry: Entry,
    secrets: Secrets,
}

impl Login {
    /// Finds the authorization server, registers a client if necessary, and listens on loopback for
    /// the browser. If the server has rejected a request for a missing scope, the login requests
    /// that scope in addition to those of the last login.
    ///
    /// # Errors
    ///
    /// - Returns [`LoginError::Config`] if the server is configured with its own token, has no
    ///   token store or has an invalid URL.
    /// - Returns [`LoginError::Listen`] if the callback port cannot be bound.
    /// - Returns [`LoginError::Discovery`] if no usable authorization server is found.
    /// - Returns [`LoginError::Registration`] if registering the client fails, or if the configured
    ///   client last logged in at a different authorization server.
    pub async fn start(http: &Http) -> Result<Self, LoginError> {
        if http.has_own_token() {
            return Err(LoginError::Config("it has a token of its own".to_owned()));
        }
        let entry = http.entry().map_err(LoginError::Config)?;
        let secrets = http.secrets();
        let discovery_error = |error| LoginError::Discovery(describe(&error, &secrets));
        // An unreadable file is not an error, because a new login replaces it.
        let record = entry.read().unwrap_or_default();
        let callback = Callback::listen(http.oauth.callback_port).await?;
        let authority = Authority::discover(&entry.url, record.challenge.clone()).await;
        let mut authority = authority.map_err(discovery_error)?;

        let scopes = scopes(http, &authority, &entry, &record).await;
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let mut client = match known_client(http, &authority, &record)? {
            Some(client) => client,
            None => register(&mut authority, callback.url(), &scopes, &secrets).await?,
        };
        authority.configure_client(&client, callback.url()).map_err(discovery_error)?;
        let url =
            authority.manager.get_authorization_url(&scopes).await.map_err(discovery_error)?;
        if http.oauth.client.is_some() {
            // A configured secret is not copied into the store.
            client.secret = None;
        }
        let browser_timeout = Duration::from_secs(300);
        Ok(Self { url, browser_timeout, callback, authority, client, entry, secrets })
    }

    /// Returns the URL that the user has to open in a browser on this machine.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Sets how long [`finish`](Self::finish) waits for the browser. The default is 5 minutes.
    pub fn timeout(self, browser_timeout: Duration) -> Self {
        Self { browser_timeout, ..self }
    }

    /// Waits for the browser, gets the token and stores it. Runtimes that share the store use it
    /// from their next request or attempt to connect.
    ///
    /// # Errors
    ///
    /// - Returns [`LoginError::TimedOut`] if the browser does not return within the
    ///   [timeout](Self::timeout).
    /// - Returns [`LoginError::Listen`] if the browser's connection cannot be accepted.
    /// - Returns [`LoginError::Denied`] if the user or the authorization server denies the login.
    /// - Returns [`LoginError::Exchange`] if the browser's answer is malformed, or its code cannot
    ///   be exchanged for a token.
    /// - Returns [`LoginError::Store`] if the token cannot be saved.
    pub async fn finish(self) -> Result<(), LoginError> {
        let Self { url, browser_timeout, callback, authority, client, entry, secrets } = self;
        let exchange_error = |error| LoginError::Exchange(describe(&error, &secrets));
        let answer = timeout(browser_timeout, callback.wait_for_response(&url)).await;
        let answer = answer.map_err(|_| LoginError::TimedOut)??;
        let (manager, issuer) = (&authority.manager, answer.issuer.as_deref());
        let exchange =
            manager.exchange_code_for_token_with_issuer(&answer.code, &answer.csrf_token, issuer);
        exchange.await.map_err(exchange_error)?;
        let grant = authority.grant(client).await.map_err(exchange_error)?;
        Ok(entry.lock().await?.write(&Record { grant: Some(grant), challenge: None }).await?)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

/// Returns the scopes to request.
async fn scopes(
    http: &Http,
    authority: &Authority,
    entry: &Entry,
    record: &Record,
) -> BTreeSet<String> {
    const OFFLINE: &str = "offline_access";

    let mut scopes = BTreeSet::from_iter(http.oauth.scopes.clone());
    if scopes.is_empty() {
        scopes.extend(authority.manager.select_initial_scopes(&[]).await);
    }
    let challenge =
        record.challenge.as_ref().map(|it| WWWAuthenticateParams::parse(it, &entry.url));
    if let Some(challenge) = challenge.filter(WWWAuthenticateParams::is_insufficient_scope) {
        scopes.extend(challenge.scope.iter().flat_map(|it| it.split_whitespace()).map(Into::into));
        scopes.extend(record.grant.iter().flat_map(|grant| grant.scopes.clone()));
    }
    // Some servers issue a refresh token only for this scope. It is never requested alone, because
    // it would then replace their default scopes.
    let mut supported = authority.resolution.metadata.scopes_supported.iter().flatten();
    if !scopes.is_empty() && supported.any(|scope| scope == OFFLINE) {
        scopes.insert(OFFLINE.to_owned());
    }
    scopes
}

/// Returns the client to log in as, or `None` if one has to be registered.
fn known_client(
    http: &Http,
    authority: &Authority,
    record: &Record,
) -> Result<Option<Client>, LoginError> {
    if let Some(client) = &http.oauth.client {
        let earlier = record.grant.as_ref().filter(|grant| grant.client.id == client.id);
        if earlier.is_some_and(|grant| grant.issuer.as_deref() != Some(authority.issuer())) {
            let reason = "the configured client belongs to the authorization server of the last \
                          login, and the server now names another; log out first to accept that";
            return Err(LoginError::Registration(reason.to_owned()));
        }
        return Ok(Some(client.clone()));
    }
    let fields = &authority.resolution.metadata.additional_fields;
    let supports_metadata_urls =
        fields.get("client_id_metadata_document_supported") == Some(&true.into());
    let url = http.oauth.client_metadata_url.clone().filter(|_| supports_metadata_urls);
    Ok(url.map(|id| Client { id, secret: None }))
}

async fn register(
    authority: &mut Authority,
    redirect: &str,
    scopes: &[&str],
    secrets: &Secrets,
) -> Result<Client, LoginError> {
    match authority.manager.register_client("turnstep", redirect, scopes).await {
        Ok(config) => Ok(Client { id: config.client_id, secret: config.client_secret }),
        Err(error) if authority.resolution.source.is_discovered() => {
            Err(LoginError::Registration(describe(&error, secrets)))
        }
        // The registration endpoint was a guess, because the server publishes no metadata.
        Err(_) => Err(LoginError::Discovery("the server publishes no OAuth metadata".to_owned())),
    }
}

/// Returns the message of `error`, with `secrets` masked.
fn describe(error: &AuthError, secrets: &Secrets) -> String {
    let mut text = match error {
        AuthError::DiscoveryRequestFailed { source, .. } => {
            crate::error::root_cause(source.as_ref())
        }
        _ => error.to_string(),
    };
    secrets.redact(&mut text);
    truncate_message(&text)
}
