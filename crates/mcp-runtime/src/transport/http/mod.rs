//! Connects to a server over Streamable HTTP.

mod adapter;
mod post;
pub(super) mod request_error;
mod sse;

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use rmcp::transport::{
    StreamableHttpClientTransport, common::client_side_sse::ExponentialBackoff,
    streamable_http_client::StreamableHttpClientTransportConfig,
};
use tokio_util::sync::CancellationToken;

use self::adapter::ClientAdapter;
use super::{
    freshness::Freshness,
    handshake::{Connected, ProtocolEra, handshake, to_start_error},
};
use crate::{
    config::{Http, ServerConfig},
    error::{StartError, root_cause},
    http_client,
    sync::Tasks,
};

/// How many consecutive attempts to resume a broken stream may fail before its request does.
const MAX_RESUMES: usize = 4;

/// The first delay before a stream is resumed, unless the server specifies one. It doubles after
/// each attempt.
const RESUME_DELAY: Duration = Duration::from_millis(200);

/// The headers that the protocol sets, and that a config therefore may not.
const RESERVED_HEADERS: [&str; 3] = ["accept", "last-event-id", "mcp-session-id"];

const LEGACY_SSE_HINT: &str = "if this is the older HTTP+SSE transport, which is not supported, \
                               give its Streamable HTTP URL, which often ends in /mcp";

/// Creates the transport, and performs the handshake.
#[cfg_attr(not(feature = "oauth"), expect(unused_variables))]
pub(super) async fn connect(
    server: &ServerConfig,
    http: &Http,
    tasks: &Tasks,
    era: ProtocolEra,
) -> Result<Connected, StartError> {
    let url = http.url().map_err(StartError::permanent)?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    config.custom_headers = headers(http)?;
    // Otherwise `rmcp` would send a call a second time, in a session whose tools were never listed.
    config.reinit_on_expired_session = false;
    // With any limit, that many slow calls would block listings and every other session.
    config.max_concurrent_requests = usize::MAX;
    let mut resume_policy = ExponentialBackoff::default();
    resume_policy.max_times = Some(MAX_RESUMES);
    resume_policy.base_duration = RESUME_DELAY;
    config.retry_config = Arc::new(resume_policy);

    let freshness = Arc::<Freshness>::default();
    let abandoned = CancellationToken::new();
    let adapter = ClientAdapter {
        client: http_client::build(&url)
            .map_err(|error| StartError::permanent(root_cause(&error)))?,
        freshness: freshness.clone(),
        max_message_bytes: server.max_message_bytes,
        abandoned: abandoned.clone(),
        rotating_token: http.rotating_token.clone(),
        #[cfg(feature = "oauth")]
        tokens: crate::oauth::Tokens::new(http, tasks),
    };
    let transport = StreamableHttpClientTransport::with_client(adapter, config);
    let cancel_on_failure = abandoned.drop_guard();
    let connected = handshake(transport, era, freshness, None).await;
    let connected = connected.map_err(|error| {
        let mut error = to_start_error(server, &error);
        if error.reason.contains("HTTP 405") || url.path().trim_end_matches('/').ends_with("/sse") {
            error.reason = format!("{LEGACY_SSE_HINT}; {}", error.reason);
        }
        error
    })?;
    cancel_on_failure.disarm();
    Ok(connected)
}

/// Returns the headers for every request, including a fixed bearer token.
fn headers(http: &Http) -> Result<HashMap<HeaderName, HeaderValue>, StartError> {
    let mut configured = http.headers.clone();
    if http.rotating_token.is_some() {
        configured.remove(AUTHORIZATION.as_str());
    }
    if let Some(token) = &http.bearer_token {
        configured.insert(AUTHORIZATION.to_string(), format!("Bearer {token}"));
    }
    let mut headers = HashMap::new();
    for (name, value) in configured {
        let error = |problem| StartError::permanent(format!("its header `{name}` is {problem}"));
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(error("reserved by the protocol"));
        }
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(&name), HeaderValue::try_from(value))
        else {
            return Err(error("not valid"));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}
