//! The settings of a server that is reached over HTTP.

use std::{collections::BTreeMap, fmt};

use turn_core::{RotatingKey, Secrets};
use url::Url;

#[cfg(feature = "oauth")]
use super::token_store::{Client, Entry, TokenStore};

/// A server that is reached over Streamable HTTP.
///
/// The settings are not validated here. An invalid URL or header puts the server in the
/// [`Failed`](crate::ServerState::Failed) state, with the reason.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Http {
    url: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) bearer_token: Option<String>,
    pub(crate) rotating_token: Option<RotatingKey>,
    #[cfg(feature = "oauth")]
    pub(crate) oauth: Box<OAuth>,
}

impl Http {
    /// Defines the server whose MCP endpoint is `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            headers: BTreeMap::new(),
            bearer_token: None,
            rotating_token: None,
            #[cfg(feature = "oauth")]
            oauth: Box::default(),
        }
    }

    /// Sends this header with every request. An `Authorization` header disables OAuth logins.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into().to_ascii_lowercase(), value.into());
        self
    }

    /// Sends this token with every request, instead of a login's token or an `Authorization`
    /// header.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        Self { bearer_token: Some(token.into()), rotating_token: None, ..self }
    }

    /// Like [`bearer_token`](Self::bearer_token), but fetches the token before every request. After
    /// a 401, the request is sent once more if the token has changed.
    pub fn rotating_token(self, token: RotatingKey) -> Self {
        Self { bearer_token: None, rotating_token: Some(token), ..self }
    }

    /// Parses the URL. The error does not quote it, because it may contain a token.
    pub(crate) fn url(&self) -> Result<Url, String> {
        let url =
            Url::parse(&self.url).map_err(|error| format!("its URL is not valid: {error}"))?;
        match url.scheme() {
            "http" | "https" => Ok(url),
            _ => Err("its URL does not start with http:// or https://".to_owned()),
        }
    }

    pub(crate) fn has_own_token(&self) -> bool {
        self.bearer_token.is_some()
            || self.rotating_token.is_some()
            || self.headers.contains_key("authorization")
    }

    pub(crate) fn secrets(&self) -> Secrets {
        let mut secrets = Vec::new();
        for value in self.headers.values().chain(&self.bearer_token) {
            secrets.push(value.clone());
            // A server may echo only the `X` of `Bearer X`.
            secrets.extend(value.split_once(' ').map(|(_, token)| token.trim().to_owned()));
        }
        if let Ok(url) = self.url() {
            secrets.extend(url.query().into_iter().chain(url.password()).map(str::to_owned));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        #[cfg(feature = "oauth")]
        secrets.extend(self.oauth_secrets());
        let secrets: Secrets = secrets.into_iter().collect();
        match &self.rotating_token {
            Some(token) => secrets.and(&token.secrets()),
            None => secrets,
        }
    }
}

#[cfg(feature = "oauth")]
impl Http {
    /// Sets where this server's login is stored. A login is not possible without a store.
    pub fn token_store(mut self, store: TokenStore) -> Self {
        self.oauth.store = Some(store);
        self
    }

    /// Sets the scopes that a login requests. By default, it requests those that the server names.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.oauth.scopes = scopes.into_iter().map(Into::into).collect();
        self
    }

    /// Logs in as a client that was registered beforehand. By default, a login registers a new
    /// client.
    pub fn oauth_client(mut self, id: impl Into<String>, secret: Option<String>) -> Self {
        self.oauth.client = Some(Client { id: id.into(), secret });
        self
    }

    /// Logs in as the client that this HTTPS document describes, if the server supports that.
    pub fn client_metadata_url(mut self, url: impl Into<String>) -> Self {
        self.oauth.client_metadata_url = Some(url.into());
        self
    }

    /// Sets the port in the login's redirect URL, `http://127.0.0.1:PORT/callback`. By default, any
    /// free port is used.
    pub fn callback_port(mut self, port: u16) -> Self {
        self.oauth.callback_port = port;
        self
    }

    /// Returns this server's entry in the token store.
    pub(crate) fn entry(&self) -> Result<Entry, String> {
        Ok(self.oauth.store.as_ref().ok_or("it has no token store")?.entry(self.url()?))
    }

    fn oauth_secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        if let Some(grant) = self.entry().ok().and_then(|entry| entry.read().ok()?.grant) {
            secrets.push(grant.access_token);
            secrets.extend(grant.refresh_token);
            secrets.extend(grant.client.secret);
        }
        secrets.extend(self.oauth.client.as_ref().and_then(|client| client.secret.clone()));
        secrets
    }
}

#[cfg(feature = "oauth")]
#[derive(Clone, Default, PartialEq)]
pub(crate) struct OAuth {
    pub(crate) store: Option<TokenStore>,
    pub(crate) scopes: Vec<String>,
    pub(crate) client: Option<Client>,
    pub(crate) client_metadata_url: Option<String>,
    pub(crate) callback_port: u16,
}

impl fmt::Debug for Http {
    // The URL and the headers are omitted, because they may contain tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}
