//! Logins to HTTP servers, and the tokens that they give.

mod callback;
mod error;
mod grant;
mod login;
mod store;
mod tokens;

use self::store::Entry;
pub(crate) use self::tokens::Tokens;
pub use self::{error::LoginError, login::Login, store::TokenStore};
use crate::Http;

impl Http {
    /// Sets where this server's login is kept. Without a store, there can be none.
    pub fn token_store(mut self, store: TokenStore) -> Self {
        self.oauth.store = Some(store);
        self
    }

    /// Sets the scopes that a login asks for. By default they are those that the server names.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.oauth.scopes = scopes.into_iter().map(Into::into).collect();
        self
    }

    /// Logs in as a client that was registered beforehand. By default a login registers one.
    pub fn oauth_client(mut self, id: impl Into<String>, secret: Option<String>) -> Self {
        self.oauth.client = Some(Client { id: id.into(), secret });
        self
    }

    /// Logs in as the client that this HTTPS document describes, where the server supports that.
    pub fn client_metadata_url(mut self, url: impl Into<String>) -> Self {
        self.oauth.client_metadata_url = Some(url.into());
        self
    }

    /// Fixes the port in the login's redirect URL, `http://127.0.0.1:PORT/callback`. By default it
    /// is any free one.
    pub fn callback_port(mut self, port: u16) -> Self {
        self.oauth.callback_port = port;
        self
    }

    /// Whether the server has turned a request away, for want of a login or of a scope, since the
    /// last login. The next [`Login`] asks for what was wanted, in whichever process it runs.
    pub fn wants_login(&self) -> bool {
        self.entry().is_ok_and(|entry| entry.read().is_ok_and(|it| it.challenge.is_some()))
    }

    /// Forgets this server's login, and says whether there was one. Runtimes that share the store
    /// stop sending its token at once. The token is not revoked at the server.
    pub async fn logout(&self) -> Result<bool, LoginError> {
        Ok(self.entry()?.remove().await?)
    }

    pub(crate) fn oauth_secrets(&self) -> impl Iterator<Item = String> {
        let grant = self.entry().ok().and_then(|entry| entry.read().ok()?.grant);
        let stored = grant.map(|it| [Some(it.access_token), it.refresh_token, it.client.secret]);
        let configured = self.oauth.client.as_ref().and_then(|client| client.secret.clone());
        stored.into_iter().flatten().flatten().chain(configured)
    }

    fn entry(&self) -> Result<Entry, LoginError> {
        let unusable = |reason: &str| LoginError::Config(reason.to_owned());
        let store = self.oauth.store.as_ref().ok_or_else(|| unusable("it has no token store"))?;
        Ok(store.entry(self.url().map_err(LoginError::Config)?))
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings {
    store: Option<TokenStore>,
    scopes: Vec<String>,
    client: Option<Client>,
    client_metadata_url: Option<String>,
    callback_port: u16,
}

/// Who we are to an authorization server.
#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
struct Client {
    id: String,
    secret: Option<String>,
}
