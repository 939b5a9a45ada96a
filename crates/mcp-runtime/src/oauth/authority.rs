//! Obtains tokens from an authorization server, using `rmcp`.

use std::time::{SystemTime, UNIX_EPOCH};

use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadataResolution, CredentialStore,
    InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
};
use serde_json::json;
use url::Url;

use crate::{
    config::token_store::{Client, Grant},
    http_client::{install_tls_provider, is_loopback},
};

/// How many seconds before its expiry a token is refreshed. A short-lived token is refreshed after
/// half of its lifetime instead.
const REFRESH_MARGIN_SECS: u64 = 30;

impl Grant {
    pub(super) fn needs_refresh(&self) -> bool {
        self.refresh_token.is_some() && self.refresh_at.is_some_and(|at| at <= now())
    }

    /// Exchanges the refresh token for a new grant.
    pub(super) async fn refreshed(
        &self,
        url: &Url,
        configured: Option<&Client>,
    ) -> Result<Self, AuthError> {
        let mut authority = Authority::discover(url, self.found_by.clone()).await?;
        let client = configured.filter(|it| it.id == self.client.id).unwrap_or(&self.client);
        authority.configure_client(client, url.as_str())?;
        let token = json!({
            "token_type": "bearer",
            "access_token": self.access_token,
            "refresh_token": self.refresh_token,
        });
        let token = serde_json::from_value(token).ok();
        let credentials =
            StoredCredentials::new(client.id.clone(), token, self.scopes.clone(), None);
        authority.credentials.save(credentials.with_issuer(self.issuer.clone())).await?;
        authority.manager.refresh_token().await?;
        authority.grant(self.client.clone()).await
    }
}

/// The authorization server of an MCP server.
pub(super) struct Authority {
    pub(super) manager: AuthorizationManager,
    pub(super) resolution: AuthorizationMetadataResolution,
    found_by: Option<String>,
    /// `rmcp` gets a store in memory, so that only this crate writes the file, and only under its
    /// lock.
    credentials: InMemoryCredentialStore,
}

impl Authority {
    /// Finds the authorization server for the MCP server at `url`.
    pub(super) async fn discover(url: &Url, challenge: Option<String>) -> Result<Self, AuthError> {
        install_tls_provider();
        // `rmcp`'s own HTTP client stops a public server from directing requests to private
        // addresses.
        let mut manager = AuthorizationManager::new(url.clone()).await?;
        let resolution = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?;
        for endpoint in
            [&resolution.metadata.authorization_endpoint, &resolution.metadata.token_endpoint]
        {
            let url = Url::parse(endpoint)?;
            if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url)) {
                return Err(AuthError::MetadataError("an endpoint does not use HTTPS".to_owned()));
            }
        }
        let credentials = InMemoryCredentialStore::new();
        manager.set_metadata(resolution.metadata.clone());
        manager.set_credential_store(credentials.clone());
        Ok(Self { manager, resolution, found_by: challenge, credentials })
    }

    /// Returns the name under which `rmcp` records this authorization server in a grant.
    pub(super) fn issuer(&self) -> &str {
        self.resolution.metadata.issuer.as_ref().unwrap_or(&self.resolution.metadata.token_endpoint)
    }

    pub(super) fn configure_client(
        &mut self,
        client: &Client,
        redirect: &str,
    ) -> Result<(), AuthError> {
        let mut config = OAuthClientConfig::new(&client.id, redirect);
        config.client_secret.clone_from(&client.secret);
        self.manager.configure_client(config)
    }

    /// Returns the grant from the last code exchange or refresh.
    pub(super) async fn grant(self, client: Client) -> Result<Grant, AuthError> {
        let stored = self.credentials.load().await?.ok_or(AuthError::AuthorizationRequired)?;
        let token = json!(stored.token_response);
        let text = |field| token[field].as_str().map(str::to_owned);
        let lifetime = token["expires_in"].as_u64();
        Ok(Grant {
            access_token: text("access_token").ok_or(AuthError::AuthorizationRequired)?,
            refresh_token: text("refresh_token"),
            refresh_at: lifetime
                .map(|it| now().saturating_add(it - REFRESH_MARGIN_SECS.min(it / 2))),
            scopes: stored.granted_scopes,
            issuer: stored.issuer,
            client,
            found_by: self.found_by,
        })
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
