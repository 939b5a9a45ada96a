//! Servers that are reached over Streamable HTTP.

mod carrier;
pub(crate) mod client;
mod dial;
pub(crate) mod fault;

use std::{collections::BTreeMap, fmt};

use turn_core::Secrets;
use url::Url;

pub(crate) use self::dial::dial;
use crate::{ServerConfig, config::Transport};

/// A server that is reached over Streamable HTTP.
///
/// Nothing is checked here. A URL or a header that is not valid makes the server
/// [`Failed`](crate::ServerState::Failed), with the reason.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct Http {
    url: String,
    headers: BTreeMap<String, String>,
    bearer_token: Option<String>,
    #[cfg(feature = "oauth")]
    pub(crate) oauth: Box<crate::oauth::Settings>,
}

impl Http {
    /// The server whose MCP endpoint is `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            headers: BTreeMap::new(),
            bearer_token: None,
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
        Self { bearer_token: Some(token.into()), ..self }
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

    pub(crate) fn has_fixed_token(&self) -> bool {
        self.bearer_token.is_some() || self.headers.contains_key("authorization")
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
        secrets.into_iter().collect()
    }
}

impl From<Http> for ServerConfig {
    fn from(http: Http) -> Self {
        Self::new(Transport::Http(http))
    }
}

impl fmt::Debug for Http {
    // The URL and the headers may hold tokens.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}
