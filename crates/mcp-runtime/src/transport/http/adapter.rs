//! Sends `rmcp`'s HTTP requests, and adds what `rmcp` lacks.
//!
//! That is a token that can change, the cancellation of an abandoned handshake, and a new listing
//! after a stream was interrupted.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use http::{HeaderName, HeaderValue};
use rmcp::{
    model::ClientJsonRpcMessage,
    transport::streamable_http_client::{
        AuthRequiredError, StreamableHttpClient, StreamableHttpPostResponse,
        StreamableHttpResponseLimits,
    },
};
use sse_stream::Sse;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use turn_core::RotatingKey;

use super::{
    post,
    request_error::{NoToken, status},
    sse::Events,
};
use crate::{
    http_client::HttpError,
    transport::{freshness::Freshness, json},
};

/// The minimum delay before a stream is resumed. A delay of 0 would cause a busy loop.
const MIN_RETRY_MS: u64 = 100;

const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);

type Headers = HashMap<HeaderName, HeaderValue>;

/// The HTTP client of one connection.
#[derive(Clone)]
pub(super) struct ClientAdapter {
    pub(super) client: reqwest::Client,
    pub(super) freshness: Arc<Freshness>,
    /// The maximum size of a response, or of one event in a stream.
    pub(super) max_message_bytes: usize,
    /// Cancelled if the handshake is abandoned. `rmcp` would wait forever, even after its transport
    /// is dropped.
    pub(super) abandoned: CancellationToken,
    pub(super) rotating_token: Option<RotatingKey>,
    #[cfg(feature = "oauth")]
    pub(super) tokens: Option<Arc<crate::oauth::Tokens>>,
}

impl StreamableHttpClient for ClientAdapter {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let response = self.send(|token| self.post(&url, &message, &session, token, &headers));
        Ok(match response.await? {
            StreamableHttpPostResponse::Sse(events, session) => {
                StreamableHttpPostResponse::Sse(self.prepare_events(events), session)
            }
            other => other,
        })
    }

    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let events = self.send(|token| {
            let (last_event, headers) = (last_event.clone(), headers.clone());
            self.client.get_stream_with_max_sse_event_size(
                url.clone(),
                session.clone(),
                last_event,
                token,
                headers,
                self.max_message_bytes,
            )
        });
        let events = events.await;
        // A notification may have been missed while no stream was open. If this stream failed to
        // open, a listing also shows whether the session or the server is gone.
        if !matches!(events, Err(HttpError::ServerDoesNotSupportSse)) {
            self.freshness.invalidate();
        }
        Ok(self.prepare_events(events?))
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.send(|token| {
            self.client.delete_session(url.clone(), session.clone(), token, headers.clone())
        })
        .await
    }
}

impl ClientAdapter {
    /// Posts `message` once, with the given token.
    async fn post(
        &self,
        url: &Arc<str>,
        message: &ClientJsonRpcMessage,
        session: &Option<Arc<str>>,
        token: Option<String>,
        headers: &Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        if post::handles(message) {
            let mut request = self.client.post(&**url).json(message);
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            for (name, value) in headers {
                request = request.header(name, value);
            }
            return post::send(request, session.as_deref(), self.max_message_bytes).await;
        }
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_json_response_size = self.max_message_bytes;
        limits.max_sse_event_size = self.max_message_bytes;
        self.client
            .post_message_with_response_limits(
                url.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
            .await
    }

    /// Sends `request` with the current token. After a 401, it is sent once more if there is a
    /// newer token.
    async fn send<T, Sent: Future<Output = Result<T, HttpError>>>(
        &self,
        request: impl Fn(Option<String>) -> Sent,
    ) -> Result<T, HttpError> {
        let request = |token| {
            let response = self.abandoned.run_until_cancelled(request(token));
            async {
                response.await.ok_or(HttpError::TransportChannelClosed)?.map_err(with_challenge)
            }
        };
        #[cfg(feature = "oauth")]
        if let Some(tokens) = &self.tokens {
            return tokens.authorize(request).await;
        }
        let Some(key) = &self.rotating_token else { return request(None).await };
        let token = current_token(key).await?;
        let response = request(Some(token.clone())).await;
        // A 401 shows that the request did not run.
        if matches!(response, Err(HttpError::AuthRequired(_)))
            && let Some(newer) = current_token(key).await.ok().filter(|newer| *newer != token)
        {
            return request(Some(newer)).await;
        }
        response
    }

    /// Prepares each event's JSON for `rmcp`, and ends the stream if the handshake is abandoned.
    fn prepare_events(&self, events: Events) -> Events {
        let prepare = |mut event: Sse| {
            event.retry = event.retry.map(|delay| delay.max(MIN_RETRY_MS));
            event.data = event.data.as_deref().map(json::prepare);
            event
        };
        events.map_ok(prepare).take_until(self.abandoned.clone().cancelled_owned()).boxed()
    }
}

async fn current_token(key: &RotatingKey) -> Result<String, HttpError> {
    let token = timeout(TOKEN_TIMEOUT, key.get()).await;
    let token = token
        .unwrap_or_else(|_| Err(format!("the request for it timed out after {TOKEN_TIMEOUT:?}")));
    token.map_err(|why| HttpError::Io(io::Error::other(NoToken(why))))
}

/// Adds a challenge to a 401 that has none. Many servers omit it, but `rmcp` needs it to recognize
/// that status.
fn with_challenge(error: HttpError) -> HttpError {
    match status(&error) {
        Some(401) => HttpError::AuthRequired(AuthRequiredError::new("Bearer".to_owned())),
        _ => error,
    }
}
