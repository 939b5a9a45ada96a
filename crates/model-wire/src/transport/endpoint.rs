//! Posts requests to one URL.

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
/// A question about the server itself gets this long, and an answer of this size.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER: usize = 4 << 20;

/// The URL that requests are posted to, with the headers and connections for it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    client: Client,
    url: Url,
    /// What a server's own paths follow: the base URL's path without `/v1`.
    root: String,
    headers: HeaderMap,
    secrets: Secrets,
}

impl Endpoint {
    /// `path` is the end of `url` that follows the base URL. Any header that is marked as sensitive
    /// is masked like a key.
    pub(crate) fn new(url: Url, path: &str, headers: HeaderMap) -> Result<Self, ProviderError> {
        let secrets = secrets(&url, &headers);
        let base = url.path().strip_suffix(path).unwrap_or_default();
        let root = base.strip_suffix("/v1").unwrap_or(base).to_owned();
        Ok(Self { client: client(&url)?, url, root, headers, secrets })
    }

    /// The same server, at one of its own paths.
    pub(crate) fn at(&self, path: &str) -> Self {
        let mut other = self.clone();
        other.url.set_path(&format!("{}{path}", self.root));
        other
    }

    /// The same, with one more entry in the list that a header holds.
    pub(crate) fn adding(&self, (name, entry): (&'static str, &'static str)) -> Self {
        let mut other = self.clone();
        let given = self.headers.get(name).map(HeaderValue::as_bytes);
        let list = given.into_iter().chain([entry.as_bytes()]).collect::<Vec<_>>().join(&b',');
        other
            .headers
            .extend(HeaderValue::from_bytes(&list).map(|it| (HeaderName::from_static(name), it)));
        other
    }

    /// The same, with a key that has just been given, and `more` to mask.
    pub(crate) fn with_key(&self, header: KeyHeader, key: &str, more: &Secrets) -> Self {
        let mut other = self.clone();
        other.headers.extend(header.with(key));
        other.secrets = more.and(&[key].into_iter().collect());
        other
    }

    pub(crate) fn has_the_headers_of(&self, other: &Self) -> bool {
        self.headers == other.headers
    }

    /// Returns the port, if the server is on this machine.
    pub(crate) fn local_port(&self) -> Option<u16> {
        self.url.port().filter(|_| is_local(&self.url))
    }

    /// Returns the host's domain name, unless the host is an address.
    pub(crate) fn domain(&self) -> Option<&str> {
        self.url.domain()
    }

    /// No hosted provider is on this machine, or goes without TLS.
    pub(crate) fn is_self_hosted(&self) -> bool {
        self.url.scheme() == "http" || is_local(&self.url)
    }

    /// Gets or posts JSON at one of the server's own paths. This gives `null` if it has no such
    /// path, and `None` if it is too busy to say. It fails only if there is no connection.
    pub(crate) async fn ask(
        &self,
        path: &str,
        body: Option<Value>,
    ) -> Result<Option<Value>, ModelError> {
        let Self { client, url, mut headers, .. } = self.at(path);
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let request = match body {
            Some(body) => client.post(url).body(body.to_string()),
            None => client.get(url),
        };
        let mut response = match request.headers(headers).timeout(QUESTION_TIMEOUT).send().await {
            Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 502..=504) => {
                return Ok(None);
            }
            Ok(response) if !response.status().is_success() => return Ok(Some(Value::Null)),
            Ok(response) => response,
            Err(error) if error.is_connect() => return Err(self.unanswered(error)),
            Err(_) => return Ok(None),
        };
        let mut bytes = Vec::new();
        while let (..MAX_ANSWER, Ok(Some(chunk))) = (bytes.len(), response.chunk().await) {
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

    /// Posts `request` and gives the answer's head.
    ///
    /// Redirects are followed here, because the client can neither send a body in chunks twice nor
    /// know which of our headers hold keys.
    pub(crate) async fn post(&self, request: &Request) -> Result<Response, ModelError> {
        let mut url = self.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.post_to(url, request).await?;
            let Some(target) = redirect(&response) else { return Ok(response) };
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
        post.send().await.map_err(|error| self.unanswered(error))
    }

    fn unanswered(&self, error: reqwest::Error) -> ModelError {
        failure::unanswered(error, is_local(&self.url))
    }
}

/// The host and port, without the credentials and the query, which may hold keys.
pub(crate) fn host(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

fn redirect(response: &Response) -> Option<Url> {
    let location = response.headers().get(header::LOCATION);
    let location = location.filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

fn secrets(url: &Url, headers: &HeaderMap) -> Secrets {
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

fn client(url: &Url) -> Result<Client, ProviderError> {
    // This fails only if the program has chosen a provider already, and that one serves as well.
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
        // Loading the system's roots would take longer than the rest of the start.
        "http" => builder().tls_certs_only([]).build(),
        // A slim container has no roots of its own.
        _ => builder().build().or_else(|_| builder().tls_certs_only(bundled).build()),
    };
    client.map_err(|error| ProviderError::Client(failure::root_cause(error)))
}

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
