//! Opens a connection to a server on Streamable HTTP.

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

/// How often in a row a cut stream may fail to resume before its request fails.
const MAX_RESUMES: usize = 4;

/// The first pause before a stream is resumed, unless the server names one. It then doubles.
const RESUME_DELAY: Duration = Duration::from_millis(200);

/// The headers that the protocol sets.
const RESERVED_HEADERS: [&str; 3] = ["accept", "last-event-id", "mcp-session-id"];

const LEGACY_SSE_HINT: &str = "if this is the older HTTP+SSE transport, which is not supported, \
                               give its Streamable HTTP URL, which often ends in /mcp";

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
    // It would send a call a second time, on a session whose tools nobody has listed.
    config.reinit_on_expired_session = false;
    // Under any limit, that many slow calls would hold up listings and every other session.
    config.max_concurrent_requests = usize::MAX;
    let mut resume_policy = ExponentialBackoff::default();
    (resume_policy.max_times, resume_policy.base_duration) = (Some(MAX_RESUMES), RESUME_DELAY);
    config.retry_config = Arc::new(resume_policy);

    let (freshness, abandoned) = (Arc::<Freshness>::default(), CancellationToken::new());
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

fn headers(http: &Http) -> Result<HashMap<HeaderName, HeaderValue>, StartError> {
    let bearer = http.bearer_token.as_ref().map(|token| format!("Bearer {token}"));
    let named = http.headers.iter().map(|(name, value)| (name.as_str(), value));
    let named = named.filter(|(name, _)| *name != AUTHORIZATION || http.rotating_token.is_none());
    let all = named.chain(bearer.iter().map(|value| (AUTHORIZATION.as_str(), value)));
    all.map(|(name, value)| match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        _ if RESERVED_HEADERS.contains(&name) => {
            Err(format!("its header `{name}` is the protocol's own"))
        }
        (Ok(name), Ok(mut value)) => {
            value.set_sensitive(true);
            Ok((name, value))
        }
        _ => Err(format!("its header `{name}` is not valid")),
    })
    .collect::<Result<_, _>>()
    .map_err(StartError::permanent)
}
