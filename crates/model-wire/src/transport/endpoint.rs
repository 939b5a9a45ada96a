//! Sends HTTP requests to one provider's URL, and follows its redirects.

use std::{convert::Infallible, time::Duration};

use reqwest::{
    Certificate, Client, Response,
    header::{self, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde_json::Value;
use turn_core::{ModelError, Request, Secrets};
use url::{Host, Position, Url};
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::headers::{KeyHeader, names_a_key};
use crate::{error::ProviderError, failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 4;
/// The time limit for a probe, which is a request for facts about the server itself.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// The number of bytes after which the rest of a probe's response is not read.
const MAX_PROBE_BYTES: usize = 4 << 20;

/// The URL that requests are posted to, with the headers and connections for it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    client: Client,
    url: Url,
    /// The prefix of the server's own paths. It is the base URL's path without `/v1`.
    root: String,
    headers: HeaderMap,
    secrets: Secrets,
}

impl Endpoint {
    /// Creates an endpoint. `path` is the end of `url` that follows the base URL. Any header that
    /// is marked as sensitive is masked like a key.
    pub(crate) fn new(url: Url, path: &str, headers: HeaderMap) -> Result<Self, ProviderError> {
        let secrets = collect_secrets(&url, &headers);
        let base = url.path().strip_suffix(path).unwrap_or_default();
        let root = base.strip_suffix("/v1").unwrap_or(base).to_owned();
        Ok(Self { client: build_client(&url)?, url, root, headers, secrets })
    }

    /// Returns a copy of this endpoint that uses one of the server's own paths.
    pub(crate) fn with_path(&self, path: &str) -> Self {
        let mut copy = self.clone();
        copy.url.set_path(&format!("{}{path}", self.root));
        copy
    }

    /// Returns a copy of this endpoint that adds `entry` to the comma-separated header `name`.
    pub(crate) fn with_header_entry(&self, (name, entry): (&'static str, &'static str)) -> Self {
        let mut copy = self.clone();
        let mut list = Vec::new();
        if let Some(existing) = self.headers.get(name) {
            list.extend_from_slice(existing.as_bytes());
            list.push(b',');
        }
        list.extend_from_slice(entry.as_bytes());
        if let Ok(value) = HeaderValue::from_bytes(&list) {
            copy.headers.insert(HeaderName::from_static(name), value);
        }
        copy
    }

    /// Returns a copy of this endpoint that sends a newly issued `key`. The copy masks that key and
    /// `other_secrets`.
    pub(crate) fn with_key(&self, header: KeyHeader, key: &str, other_secrets: &Secrets) -> Self {
        let mut copy = self.clone();
        copy.headers.extend(header.with(key));
        copy.secrets = other_secrets.and(&[key].into_iter().collect());
        copy
    }

    pub(crate) fn has_same_headers(&self, other: &Self) -> bool {
        self.headers == other.headers
    }

    /// Returns the port, if the server is on this machine.
    pub(crate) fn local_port(&self) -> Option<u16> {
        self.url.port().filter(|_| is_local(&self.url))
    }

    /// Returns the host without its port.
    pub(crate) fn hostname(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Returns whether the server is on this machine or does not use TLS. Neither is true of a
    /// hosted provider.
    pub(crate) fn is_self_hosted(&self) -> bool {
        self.url.scheme() == "http" || is_local(&self.url)
    }

    /// Requests JSON from one of the server's own paths, with POST if there is a `body` and GET if
    /// not.
    ///
    /// Returns `null` if the server has no such path, and `None` if it cannot answer at the moment.
    /// Fails only if no connection can be made.
    pub(crate) async fn probe(
        &self,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<Value>, ModelError> {
        let Self { client, url, mut headers, .. } = self.with_path(path);
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let request = match body {
            Some(body) => client.post(url).body(body.to_string()),
            None => client.get(url),
        };
        let mut response = match request.headers(headers).timeout(PROBE_TIMEOUT).send().await {
            Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) => {
                return Ok(None);
            }
            Ok(response) if !response.status().is_success() => return Ok(Some(Value::Null)),
            Ok(response) => response,
            Err(error) if error.is_connect() => return Err(self.no_response(error)),
            Err(_) => return Ok(None),
        };
        let mut bytes = Vec::new();
        while let Ok(Some(chunk)) = response.chunk().await {
            if bytes.len() >= MAX_PROBE_BYTES {
                break;
            }
            bytes.extend(chunk);
        }
        Ok(Some(serde_json::from_slice(&bytes).unwrap_or_default()))
    }

    pub(crate) fn host(&self) -> &str {
        host(&self.url)
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Posts `request` and returns the response as soon as its headers have arrived.
    ///
    /// Redirects are followed here, because the client can neither send a body in chunks twice nor
    /// know which of our headers hold keys.
    pub(crate) async fn post(&self, request: &Request) -> Result<Response, ModelError> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.post_to(url, request).await?;
            let Some(target) = redirect_target(&response) else { return Ok(response) };
            let keeps_body = matches!(response.status().as_u16(), 307 | 308);
            if !keeps_body || target.origin() != self.url.origin() {
                let target = format!("{}://{}{}", target.scheme(), host(&target), target.path());
                let message = format!("redirects to {target}; if that is right, set the base URL");
                return Err(failure::bad_address(message));
            }
            url = target;
        }
        Err(failure::bad_address("redirects in a loop"))
    }

    async fn post_to(&self, url: Url, request: &Request) -> Result<Response, ModelError> {
        let chunks: Vec<_> = request.chunks().iter().cloned().map(Ok::<_, Infallible>).collect();
        let post = self
            .client
            .post(url)
            .headers(self.headers.clone())
            .header(header::CONTENT_LENGTH, request.size())
            .body(reqwest::Body::wrap_stream(futures::stream::iter(chunks)));
        post.send().await.map_err(|error| self.no_response(error))
    }

    fn no_response(&self, error: reqwest::Error) -> ModelError {
        failure::no_response(error, is_local(&self.url))
    }
}

/// Returns the host and port. The credentials and the query are omitted, because they may hold
/// keys.
pub(crate) fn host(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Returns the URL that `response` redirects to, if it is a redirect.
fn redirect_target(response: &Response) -> Option<Url> {
    let location = response.headers().get(header::LOCATION);
    let location = location.filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

/// Returns the values to mask: the URL's password, the sensitive headers and any keys in the query.
fn collect_secrets(url: &Url, headers: &HeaderMap) -> Secrets {
    let mut secrets: Vec<String> = url.password().into_iter().map(Into::into).collect();
    for value in headers.values().filter(|value| value.is_sensitive()) {
        // A provider echoes the key without its scheme.
        let value = String::from_utf8_lossy(value.as_bytes());
        let key = value.strip_prefix("Bearer ").unwrap_or(&value);
        secrets.push(key.into());
        secrets.extend(key.split_once(' ').map(|(_, key)| key.into()));
    }
    let keys = url.query_pairs().filter(|(name, _)| names_a_key(name));
    secrets.extend(keys.map(|(_, value)| value.into_owned()));
    secrets.into_iter().collect()
}

fn build_client(url: &Url) -> Result<Client, ProviderError> {
    // This fails only if the program has already installed a crypto provider, which works as well.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = || {
        let builder = Client::builder()
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            .retry(reqwest::retry::never());
        if is_local(url) { builder.no_proxy() } else { builder }
    };
    let bundled = TLS_SERVER_ROOT_CERTS.iter().filter_map(|it| Certificate::from_der(it).ok());
    let client = match url.scheme() {
        // Loading the system's root certificates would take longer than the rest of startup.
        "http" => builder().tls_certs_only([]).build(),
        // A slim container has no root certificates, so the bundled ones are the fallback.
        _ => builder().build().or_else(|_| builder().tls_certs_only(bundled).build()),
    };
    client.map_err(|error| ProviderError::Client(failure::root_cause(error)))
}

/// Returns whether `url` points to this machine.
fn is_local(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => {
            return name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
        }
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
}
