use std::{collections::BTreeMap, fmt};

use turn_core::{RotatingKey, Secrets};
use url::Url;

#[cfg(feature = "oauth")]
use super::token_store::{Client, Entry, TokenStore};

/// A server that is reached over Streamable HTTP.
///
/// Nothing is checked here. A URL or a header that is not valid makes the server
/// [`Failed`](crate::ServerState::Failed), with the reason.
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
    /// The server whose MCP endpoint is `url`.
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

    /// Sends this header with every request. `Authorization` takes the place of a login.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into().to_ascii_lowercase(), value.into());
        self
    }

    /// Sends this token with every request, in the place of a login or an `Authorization` header.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        Self { bearer_token: Some(token.into()), rotating_token: None, ..self }
    }

    /// The same with a token that rotates. It is asked for before every request, and after a 401
    /// that request is sent once more if there is a newer one.
    pub fn rotating_token(self, token: RotatingKey) -> Self {
        Self { bearer_token: None, rotating_token: Some(token), ..self }
    }

    /// The error does not show the URL, which may hold a token.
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
            // Of `Bearer X`, a server may well echo only X.
            secrets.extend(value.split_once(' ').map(|(_, token)| token.trim().to_owned()));
        }
        if let Ok(url) = self.url() {
            secrets.extend(url.query().into_iter().chain(url.password()).map(str::to_owned));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        #[cfg(feature = "oauth")]
        secrets.extend(self.oauth_secrets());
        let rotating = self.rotating_token.iter().map(RotatingKey::secrets);
        rotating.fold(secrets.into_iter().collect(), |all: Secrets, more| all.and(&more))
    }
}

#[cfg(feature = "oauth")]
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

    /// Its place in the token store.
    pub(crate) fn entry(&self) -> Result<Entry, String> {
        Ok(self.oauth.store.as_ref().ok_or("it has no token store")?.entry(self.url()?))
    }

    fn oauth_secrets(&self) -> impl Iterator<Item = String> {
        let grant = self.entry().ok().and_then(|entry| entry.read().ok()?.grant);
        let stored = grant.map(|it| [Some(it.access_token), it.refresh_token, it.client.secret]);
        let configured = self.oauth.client.as_ref().and_then(|client| client.secret.clone());
        stored.into_iter().flatten().flatten().chain(configured)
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
    // The URL and the headers may hold tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}
