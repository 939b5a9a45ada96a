//! Builds the HTTP client for one connection.

use std::time::Duration;

use reqwest::{
    Certificate, Client, StatusCode,
    redirect::{Action, Attempt, Policy},
};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use url::{Host, Url};
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

pub(crate) type HttpError = StreamableHttpError<reqwest::Error>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// The maximum number of idle connections that are kept after a burst of calls.
const MAX_IDLE: usize = 32;

/// Builds a client for the server at `url`. It never retries a request.
pub(crate) fn build(url: &Url) -> reqwest::Result<Client> {
    install_tls_provider();
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("turnstep/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE)
            .redirect(Policy::custom(redirect))
            .retry(reqwest::retry::never());
        if is_loopback(url) { builder.no_proxy() } else { builder }
    };
    let bundled = TLS_SERVER_ROOT_CERTS.iter().filter_map(|it| Certificate::from_der(it).ok());
    match url.scheme() {
        // Loading the system's roots would take longer than the rest of the start.
        "http" => builder().tls_certs_only([]).build(),
        // A minimal container has no root certificates, so the bundled ones are the fallback.
        _ => builder().build().or_else(|_| builder().tls_certs_only(bundled).build()),
    }
}

/// Installs a TLS provider for the process, because `reqwest` panics without one.
pub(crate) fn install_tls_provider() {
    // This fails only if the program has already installed a provider, and any provider will do.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        }
        None => false,
    }
}

/// Follows a redirect only if it stays within the origin and keeps the request's body. Another
/// origin must not see the headers.
fn redirect(attempt: Attempt<'_>) -> Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body && stays && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
